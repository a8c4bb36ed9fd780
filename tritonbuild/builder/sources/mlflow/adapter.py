"""The adapter for an MLflow model. It imports MLflow only when it builds one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.host.imports import require_installed

_SCHEMES = ("models:/", "runs:/")


def is_mlflow(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return str(source).startswith(_SCHEMES) or Path(source, "MLmodel").is_file()


class MlflowAdapter(Adapter):
    def __init__(self, source: Any, adapter_for: Callable[[Any], Adapter]) -> None:
        super().__init__(source)
        self._adapter_for = adapter_for
        self.description = str(source) if str(source).startswith(_SCHEMES) else Path(source).resolve().name

    def build(self, job: Job) -> list[Artifact]:
        require_installed(["mlflow", "pandas"], "mlflow")
        from tritonbuild.builder.sources.mlflow.build import build_logged

        return build_logged(str(self.source), self.description, self._adapter_for, job)
