"""The spec that runs an MLflow model through MLflow's generic `pyfunc` interface."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from ..common.steps import reject_unknown

FOLDER = "mlflow"

# A served model must not contact anyone. MLflow reads this when it is imported, which is after this module.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")


class Pyfunc:
    """`load_model` is MLflow's function. Storing it makes the pickle name MLflow as a package that it needs."""

    def __init__(self, load_model: Any) -> None:
        self._load_model = load_model

    def load(self, model_dir: str) -> Any:
        # MLflow imports the model's code from its folder, where Python would run cached bytecode. That is not signed.
        folder = Path(model_dir, FOLDER)
        sys.dont_write_bytecode = True
        for cache in folder.rglob("__pycache__"):
            raise RuntimeError(
                f"The model has unsigned bytecode in {cache.relative_to(model_dir)}. Remove that folder"
            )
        return self._load_model(str(folder), suppress_warnings=True)

    def invoke(self, value: Any, model: Any, parameters: dict[str, Any]) -> Any:
        from mlflow.exceptions import MlflowException

        declared = model.metadata.get_params_schema()
        known = [parameter.name for parameter in declared or ()]
        reject_unknown(parameters, known)  # MLflow would ignore them.
        is_text = getattr(value, "dtype", None) == "O" and getattr(value, "ndim", 0) == 1
        try:
            return model.predict(value.tolist() if is_text else value, params=parameters or None)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            raise ValueError(error.message) from error  # The request is at fault.
