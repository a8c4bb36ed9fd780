"""The entry point that Triton loads for a step of a Hugging Face task."""

from __future__ import annotations

import importlib
import json
import os
import platform
import sys
import traceback
from pathlib import Path
from typing import Any

RUNTIME = "_tritonbuild_tasks"
WHEELS_FOLDER = "wheels"


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        import triton_python_backend_utils

        self._triton = triton_python_backend_utils
        folder = Path(__file__).parent
        # Ours go before any that the image has, since the answers were proven with these versions.
        machine = platform.machine()
        for name in (machine, "{}-py{}.{}".format(machine, *sys.version_info)):
            sys.path.insert(0, str(folder / WHEELS_FOLDER / name))
        sys.dont_write_bytecode = True
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # The cores are the network's.
        self._tasks = importlib.import_module(f"{RUNTIME}.tasks")
        self._parse = importlib.import_module(f"{RUNTIME}.python.parameters").parse_parameters
        try:
            self._step = self._tasks.open_step(folder, args)
        except ImportError as error:
            shipped = ", ".join(sorted(path.name for path in folder.glob(f"{WHEELS_FOLDER}/*")))
            raise self._triton.TritonModelException(
                f"{error}. This is Python {platform.python_version()} on {machine}, and the model has packages "
                f"for {shipped}. Build it with this server's release as the target"
            ) from None

    def execute(self, requests: list[Any]) -> list[Any] | None:
        if hasattr(self._step, "execute"):
            return self._step.execute(requests)
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        triton = self._triton
        try:
            # Early releases give a request no parameters.
            sent = request.parameters() if hasattr(request, "parameters") else "{}"
            parameters = {} if sent == "{}" else self._parse(json.loads(sent))
            outputs = self._step(
                {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}, parameters
            )
            return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])
        except Exception as error:
            if not isinstance(error, self._tasks.BadRequest):
                triton.Logger.log_error(traceback.format_exc())
            return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(str(error)))
