"""The adapter for a TorchScript module or file."""

from typing import Any

from tritonbuild.builder.sources.pytorch.adapter import ModuleAdapter


def is_torchscript(source: Any) -> bool:
    return False


class TorchScriptAdapter(ModuleAdapter):
    pass
