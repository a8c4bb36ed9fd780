"""Compares distilgpt2 served by Triton with `transformers.generate` running in this process."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import transformers

import tritonbuild as tb
from benchmarks.measure import Result, median_latencies, rate, seconds

_MODEL, _TOKENS = "distilbert/distilgpt2", 64
_PROMPT = "The harbour was quiet that morning, and the only sound came from"


def run(scratch: Path) -> Iterator[Result]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL)

    def in_process() -> str:
        inputs = tokenizer(_PROMPT, return_tensors="pt")
        return tokenizer.decode(model.generate(**inputs, **_exactly(_TOKENS), pad_token_id=0)[0, -_TOKENS:])

    for precision in ("fp32", "int8"):
        tb.build(f"hf:{_MODEL}", scratch, name=precision, precision=precision, load_check=False)
    with tb.serve(scratch) as server:
        calls = [
            partial(server.client(name).predict, _PROMPT, parameters=_exactly(_TOKENS))
            for name in ("fp32", "int8")
        ]
        assert calls[0]() == in_process()
        baseline, *served = median_latencies([in_process, *calls], rounds=5, each=2, rest=0.3)
        for name, latency, goal in zip(("FP32", "INT8"), served, (2, 3.5), strict=True):
            detail = f"{_TOKENS / latency:.0f} vs. {_TOKENS / baseline:.0f} tokens per second"
            yield Result(
                f"generation: {name} speed vs. transformers", baseline / latency, "x", detail, at_least=goal
            )
        rates = [(rate(calls[0], 8, 2), rate(calls[0], 1, 3)) for _ in range(3)]
        many, one = (_TOKENS * statistics.median(column) for column in zip(*rates, strict=True))
        detail = f"{many:.0f} vs. {one:.0f} tokens per second"
        yield Result("generation: throughput of 8 clients vs. 1, FP32", many / one, "x", detail, at_least=2.5)
        client = server.client("fp32")
        methods = {
            "predict": lambda tokens: client.predict(_PROMPT, parameters=_exactly(tokens)),
            "stream": lambda tokens: list(client.stream(_PROMPT, parameters=_exactly(tokens))),
        }
        for name, generate in methods.items():
            alone, during = _short_latencies(generate)
            detail = f"{1000 * during:.0f} vs. {1000 * alone:.0f} ms"
            yield Result(
                f"generation: 8 tokens during 400 vs. alone, {name}", during / alone, "x", detail, at_most=3
            )


def _short_latencies(generate: Callable[[int], object]) -> tuple[float, float]:
    """Return the median latency of a short request when it is alone, and during a long one."""
    short = partial(generate, 8)
    alone, during = [seconds(short) for _ in range(5)], []
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(generate, 400)
        time.sleep(2 * alone[-1])
        while not long.done():
            during.append(seconds(short))
            time.sleep(4 * alone[-1])
        long.result()
    alone += [seconds(short) for _ in range(5)]
    return statistics.median(alone), statistics.median(during)


def _exactly(tokens: int) -> dict[str, int]:
    return {"min_new_tokens": tokens, "max_new_tokens": tokens}
