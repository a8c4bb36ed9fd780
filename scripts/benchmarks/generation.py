"""Compares distilgpt2 served by Triton with `transformers.generate` running in this process."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import transformers

import tritonbuild as tb
from benchmarks.measure import Result, median_latencies, rate

_MODEL, _TOKENS = "distilbert/distilgpt2", 64
_PROMPT = "The harbour was quiet that morning, and the only sound came from"
_LENGTH = {"min_new_tokens": _TOKENS, "max_new_tokens": _TOKENS}


def run(scratch: Path) -> Iterator[Result]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL)

    def in_process() -> str:
        inputs = tokenizer(_PROMPT, return_tensors="pt")
        return tokenizer.decode(model.generate(**inputs, **_LENGTH, pad_token_id=0)[0, -_TOKENS:])

    for precision in ("fp32", "int8"):
        tb.build(f"hf:{_MODEL}", scratch, name=precision, precision=precision, load_check=False)
    with tb.serve(scratch) as server:
        calls = [
            partial(server.client(name).predict, _PROMPT, parameters=_LENGTH) for name in ("fp32", "int8")
        ]
        assert calls[0]() == in_process()
        baseline, *served = median_latencies([in_process, *calls], rounds=5, each=2, rest=0.3)
        for name, seconds, goal in zip(("FP32", "INT8"), served, (2, 3.5), strict=True):
            detail = f"{_TOKENS / seconds:.0f} vs. {_TOKENS / baseline:.0f} tokens per second"
            yield Result(
                f"generation: {name} speed vs. transformers", baseline / seconds, "x", detail, at_least=goal
            )
        rates = [(rate(calls[0], 8, 2), rate(calls[0], 1, 3)) for _ in range(3)]
        many, one = (_TOKENS * statistics.median(column) for column in zip(*rates, strict=True))
        detail = f"{many:.0f} vs. {one:.0f} tokens per second"
        yield Result("generation: throughput of 8 clients vs. 1, FP32", many / one, "x", detail, at_least=2.5)
