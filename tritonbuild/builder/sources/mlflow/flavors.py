"""Opens an MLflow model in the framework that it was trained in, for the flavors that tritonbuild can build."""

import importlib
from collections.abc import Callable
from typing import Any

from tritonbuild.builder.sources.mlflow.logged import Logged
from tritonbuild.builder.sources.tabular.estimators import is_estimator
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe
from tritonbuild.host.quiet import quiet_logging


def _loaded(logged: Logged, flavor: str) -> Any:
    return importlib.import_module(f"mlflow.{flavor}").load_model(str(logged.folder))


def _estimator(logged: Logged, flavor: str) -> Any:
    """A model that was logged to call a method such as `transform` is left to pyfunc."""
    method = logged.model.flavors.get("python_function", {}).get("predict_fn", "predict")
    model = _loaded(logged, flavor) if method in ("predict", "predict_proba") else None
    return model if is_estimator(model) and hasattr(model, "predict") else None


def _torch(logged: Logged, flavor: str) -> Any:
    """Recent releases of MLflow save an exported program by default, and earlier ones pickle the module."""
    data = logged.folder / logged.model.flavors[flavor]["model_data"]
    return next(data.glob("*.pt2"), None) or _loaded(logged, flavor)


def _transformers(logged: Logged, flavor: str) -> Any:
    """MLflow keeps the weights and the tokenizer in separate folders, or only names the model on the Hub."""
    settings = logged.model.flavors[flavor]
    if "peft_adaptor" in settings:
        return None
    if "model_binary" not in settings:
        return f"hf:{settings['source_model_name']}@{settings['source_model_revision']}"
    (merged := logged.scratch / logged.folder.name).mkdir(exist_ok=True)
    files = [*logged.folder.glob("components/*/*"), *(logged.folder / settings["model_binary"]).iterdir()]
    for name, file in {file.name: file for file in files}.items():
        (merged / name).symlink_to(file)
    return merged


_FLAVORS: dict[str, Callable[[Logged, str], Any]] = {
    "sklearn": _estimator,
    "xgboost": _estimator,
    "lightgbm": _estimator,
    "onnx": lambda logged, flavor: logged.folder / logged.model.flavors[flavor]["data"],
    "pytorch": _torch,
    "keras": _loaded,
    "tensorflow": _loaded,
    "sentence_transformers": lambda logged, flavor: logged.folder / "model.sentence_transformer",
    "transformers": _transformers,
}


def native_source(logged: Logged, description: str) -> tuple[str, Any] | None:
    """Return a flavor's name and the source model that it holds, or None if only pyfunc can run the model."""
    for flavor in _FLAVORS.keys() & logged.model.flavors.keys():
        try:
            with quiet_logging():
                source = _FLAVORS[flavor](logged, flavor)
        except Exception as error:
            raise BuildError(
                f"MLflow cannot load the {flavor} flavor of {description}: {describe(error).rstrip('.')}. Install the "
                "packages that the model's requirements.txt lists."
            ) from error
        if source is not None:
            return flavor, source
    return None
