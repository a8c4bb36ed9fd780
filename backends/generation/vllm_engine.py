"""A model of Triton's vLLM backend in the same server, which batches by itself."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from ..common import BadRequest
from ..common.parameters import CALLS_KEY
from ..common.triton import config_parameter, streamed
from .parameters import Decoding
from .rows import Row


class Engine:
    batches_itself = True

    def __init__(self, settings: dict[str, Any], weights: Path, device: str, threads: int) -> None:
        self._model = config_parameter(settings["triton"], CALLS_KEY)

    def check(self, decoding: Decoding) -> None:
        lacking = {
            "num_beams": decoding.num_beams > 1,
            "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
            "bad words": decoding.bad_words_ids,
            "logprobs": decoding.logprobs,
        }
        for name in filter(lacking.get, lacking):
            raise BadRequest(f"{name} is not supported through Triton's vLLM backend")

    def generate(self, rows: list[Row]) -> None:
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
        }
        tensors = [pb_utils.Tensor(name, array) for name, array in inputs.items()]
        call = pb_utils.InferenceRequest(
            model_name=self._model, inputs=tensors, requested_output_names=["text_output"]
        )
        with streamed(call) as responses:
            for response in responses:
                if response.has_error():
                    raise RuntimeError(response.error().message())
                for tensor in response.output_tensors():
                    row.write(tensor.as_numpy().flat[0].decode())
                if row.is_abandoned() and hasattr(responses, "cancel"):  # Only later releases can.
                    responses.cancel()
                    break
        row.end()
