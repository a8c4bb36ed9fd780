"""The text generation engine that calls a vLLM backend model in the same Triton server. vLLM does the batching."""

from __future__ import annotations

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from ..common import BadRequest
from ..common.parameters import CALLS_KEY
from ..common.triton import config_parameter, streamed, tensors_of
from .parameters import Decoding
from .rows import Row

_OUTPUTS = ["text_output", "finish_reason", "num_output_tokens"]


class Engine:
    batches_itself = True

    def __init__(
        self, settings: dict[str, Any], weights: Path, device: str, threads: int, batches: int
    ) -> None:
        self._model = config_parameter(settings["triton"], CALLS_KEY)

    def check(self, decoding: Decoding) -> None:
        # The advice names values, because a parameter that is left out falls back to the model's default.
        unsupported = [
            (decoding.num_beams > 1, "beam search", "Set 'num_beams' to 1"),
            (decoding.no_repeat_ngram_size, "blocking repeated n-grams", "Set 'no_repeat_ngram_size' to 0"),
            (decoding.bad_words_ids, "bad words", "Set 'bad_words' and 'bad_words_ids' to []"),
            (decoding.logprobs, "log probabilities", "Set 'logprobs' to false"),
        ]
        for is_used, feature, advice in unsupported:
            if is_used:
                raise BadRequest(
                    f"This model runs on Triton's vLLM backend, where {feature} cannot be used. {advice}"
                )

    def batch_key(self, row: Row) -> object:
        return None

    def generate(self, rows: list[Row], pause: Callable[[], None]) -> None:
        with ThreadPoolExecutor(len(rows)) as pool:
            list(pool.map(self._generate, rows))

    def _generate(self, row: Row) -> None:
        decoding = row.decoding
        sampling = {
            "max_tokens": row.limit,
            "min_tokens": decoding.min_new_tokens,
            "temperature": decoding.temperature if decoding.do_sample else 0,
            "top_k": decoding.top_k or -1,
            "top_p": decoding.top_p,
            "repetition_penalty": decoding.repetition_penalty,
            "stop": list(row.stops),
            "include_stop_str_in_output": True,
            **({} if decoding.seed is None else {"seed": decoding.seed}),
        }
        inputs = {
            "text_input": np.array([row.prompt.encode()], object),
            "sampling_parameters": np.array([json.dumps(sampling).encode()], object),
            "stream": np.array([True]),
            "exclude_input_in_output": np.array([True]),
            "return_finish_reason": np.array([True]),
            "return_num_output_tokens": np.array([True]),
        }
        tensors = [pb_utils.Tensor(name, array) for name, array in inputs.items()]
        call = pb_utils.InferenceRequest(
            model_name=self._model, inputs=tensors, requested_output_names=_OUTPUTS
        )
        with streamed(call) as responses:
            for response in responses:
                if response.has_error():
                    raise _failure(response.error().message(), sampling)
                if outputs := tensors_of(response.output_tensors()):
                    text, reason, count = (outputs[name].flat[0] for name in _OUTPUTS)
                    row.generated += int(count)
                    row.write(text.decode())
                    # This follows the text, since another row's chunk may report it at once. The backend writes
                    # "None" until the text is finished.
                    row.finish_reason = None if reason == b"None" else reason.decode()
                # The embedded Triton, which the tests use, cannot cancel a stream.
                if row.is_abandoned() and hasattr(responses, "cancel"):
                    responses.cancel()
                    break
        row.end()


def _failure(message: str, sampling: dict[str, Any]) -> Exception:
    # If vLLM rejects a sampling parameter, the backend logs the reason and then fails on the missing result.
    if "NoneType" in message and "lora_name" in message:
        return BadRequest(
            f"vLLM rejected one of the sampling parameters {json.dumps(sampling)}. Some versions limit 'temperature' "
            "and 'repetition_penalty' to 2. The server's log has the reason"
        )
    return RuntimeError(message)
