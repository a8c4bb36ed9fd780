"""The entry point that Triton loads for a step. The `steps` module describes what a step is."""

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
        # Packages bundled with the model take precedence over those in the image, because the parity check ran with
        # the bundled versions.
        machine = platform.machine()
        for name in (machine, "{}-py{}.{}".format(machine, *sys.version_info)):
            sys.path.insert(0, str(folder / WHEELS_FOLDER / name))
        sys.dont_write_bytecode = True
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Leave the CPU cores to the network.
        self._triton = importlib.import_module(f"{RUNTIME}.common.triton")
        self._parse = importlib.import_module(f"{RUNTIME}.common.parameters").parse_parameters
        try:
            self._step = importlib.import_module(f"{RUNTIME}.common.steps").open_step(folder, args)
        except ImportError as error:
            bundled = ", ".join(sorted(path.name for path in folder.glob(f"{WHEELS_FOLDER}/*")))
            raise self._triton.pb_utils.TritonModelException(
                f"The model cannot import a package that it requires ({error}). The server runs Python "
                f"{platform.python_version()} on {machine}, and the model bundles packages for "
                f"{bundled or 'no platform'}. Build the model for this server's Triton release with "
                "`tb.build(target=...)`"
            ) from None

    def execute(self, requests: list[Any]) -> list[Any] | None:
        if hasattr(self._step, "execute"):
            return self._step.execute(requests)
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        triton = self._triton
        try:
            sent = triton.raw_parameters(request)
            parameters = {} if sent == "{}" else self._parse(json.loads(sent))
            return triton.response(self._step(triton.tensors_of(request.inputs()), parameters))
        except Exception as error:
            return triton.failure(triton.report(error))
