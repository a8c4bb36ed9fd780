"""The adapter for a scripted or traced TorchScript module, or a file from `torch.jit.save`."""

import io
import os
import sys
import warnings
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import has_suffix
from tritonbuild.builder.sources.pytorch.adapter import ModuleAdapter
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe, require

_SUFFIXES = (".pt", ".pth", ".ts", ".jit", ".torchscript", ".bin", ".zip")


def is_torchscript(source: Any) -> bool:
    """`torch.save` and `torch.jit.save` both write zip files with the same suffixes. Only the contents differ."""
    if not has_suffix(source, *_SUFFIXES) or not Path(source).is_file():
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(source, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    try:
        with zipfile.ZipFile(source) as archive:
            return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    except zipfile.BadZipFile as error:
        with Path(source).open("rb") as stream:
            if stream.read(2) != b"PK":
                return False
        raise BuildError(
            f"{source} is damaged or incomplete: it starts as a zip file, but its list of contents is missing. "
            "Copy or save it again."
        ) from error


class TorchScriptAdapter(ModuleAdapter):
    def __init__(self, source: Any) -> None:
        torch = require("torch", "torch")
        if isinstance(source, str | os.PathLike):
            super().__init__(source, _load(source))
        else:
            # A function or a frozen module has no training mode. It can be exported after it is saved and loaded.
            reloaded = None if hasattr(source, "training") else _load(io.BytesIO(source.save_to_buffer()))
            super().__init__(source, reloaded)
            is_function = isinstance(source, torch.jit.ScriptFunction)
            self.description = source.name if is_function else source.original_name
        self.has_own_axes = False  # TorchScript does not store the shapes of its inputs.
        if not self.source._c._has_method("forward"):
            methods = ", ".join(self.source._c._method_names()) or "none"
            raise BuildError(
                f"The TorchScript module {self.description} has no `forward` method. Its methods are: {methods}. "
                "Write a torch module whose `forward` calls the one to serve, and build that."
            )

    def network(self, examples: Any, stack: ExitStack) -> Network:
        from tritonbuild.builder.sources.pytorch.module import open_module

        return stack.enter_context(open_module(self.source, examples, self.is_from_hub, self.description))

    def code(self, job: Job) -> Code:
        code = super().code(job)
        return replace(code, payload={**code.payload, "object": _Picklable(code.payload["object"])})


class _Picklable:
    """Takes the place of a TorchScript module, which cannot be pickled, in the payload of a Python model.

    The server only calls `to(device)` on it. After unpickling, that is `torch.jit.load` on the saved module, which
    also puts the constants of a traced or frozen module on the device.
    """

    def __init__(self, module: Any) -> None:
        self._module = module

    def to(self, device: str) -> Any:
        return self._module.to(device)

    def __reduce__(self) -> tuple[Any, ...]:
        import torch

        saved = _without_debug_records(self._module.save_to_buffer())
        return SimpleNamespace, (), {"to": partial(torch.jit.load, saved)}


def _load(file: Any) -> Any:
    import torch

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that TorchScript is deprecated.
            return torch.jit.load(file, map_location="cpu")
    except Exception as error:
        raise BuildError(
            f"torch cannot load {file} as TorchScript: {' '.join(describe(error).split())[:400]}. If it uses custom "
            "operators, such as torchvision's, import their package and load it with `torch.jit.load` in a Python "
            "file. Otherwise, save it again with the installed version of torch."
        ) from error


def _without_debug_records(data: bytes) -> io.BytesIO:
    """Remove the source locations, which contain absolute paths, and the id that depends on them."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result, "w") as copy:
        for name in source.namelist():
            if not name.endswith((".debug_pkl", "/serialization_id")):
                copy.writestr(zipfile.ZipInfo(name), source.read(name))
    result.seek(0)
    return result
