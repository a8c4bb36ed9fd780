"""The entry point that Triton loads for a step. See `steps`."""

from __future__ import annotations

import importlib
import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

RUNTIME = "_tritonbuild_tasks"
WHEELS_FOLDER = "wheels"


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        folder = Path(__file__).parent
        # Ours go before any that the image has, since the answers were proven with these versions.
        machine = platform.machine()
        for name in (machine, "{}-py{}.{}".format(machine, *sys.version_info)):
            sys.path.insert(0, str(folder / WHEELS_FOLDER / name))
        sys.dont_write_bytecode = True
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # The cores are the network's.
        self._triton = importlib.import_module(f"{RUNTIME}.common.triton")
        self._parse = importlib.import_module(f"{RUNTIME}.common.parameters").parse_parameters
        try:
            self._step = importlib.import_module(f"{RUNTIME}.common.steps").open_step(folder, args)
        except ImportError as error:
            shipped = ", ".join(sorted(path.name for path in folder.glob(f"{WHEELS_FOLDER}/*")))
            raise self._triton.pb_utils.TritonModelException(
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
            sent = triton.raw_parameters(request)
            parameters = {} if sent == "{}" else self._parse(json.loads(sent))
            return triton.response(self._step(triton.tensors_of(request.inputs()), parameters))
        except Exception as error:
            return triton.failure(triton.report(error))
