"""The adapter for a scikit-learn, XGBoost or LightGBM model. It imports pandas only when it builds one."""

import os
from pathlib import Path
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.builder.sources.tabular.estimators import is_estimator
from tritonbuild.builder.sources.tabular.files import is_saved_estimator, load_estimator
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import require_installed


def is_tabular(source: Any) -> bool:
    has_own_code = callable(getattr(source, "invoke", None))
    return (is_estimator(source) and not has_own_code) or is_saved_estimator(source)


class TabularAdapter(Adapter):
    def __init__(self, source: Any) -> None:
        loaded, self._warnings = (
            load_estimator(Path(source)) if isinstance(source, str | os.PathLike) else (None, [])
        )
        super().__init__(source, loaded)
        if not is_estimator(self.source):
            raise BuildError(
                f"{source} contains an object of type {type(self.source).__name__}, which is not a scikit-learn, "
                "XGBoost or LightGBM model. Write an InferenceSpec that loads the file, build it as 'file.py:Spec', "
                "and include the file with `tb.build(files=...)`."
            )

    def build(self, job: Job) -> list[Artifact]:
        require_installed(["pandas", "sklearn", "skl2onnx"], "tabular")
        from tritonbuild.builder.sources.tabular.build import build_estimator

        *steps, built = build_estimator(self.source, self.description, job)
        return [*steps, built.reporting(warnings=(*self._warnings, *built.report.warnings))]
