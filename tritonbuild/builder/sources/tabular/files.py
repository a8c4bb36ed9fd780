"""Recognizes and loads saved scikit-learn, XGBoost and LightGBM models."""

import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

from tritonbuild.builder.sources.base import has_suffix
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe, require

_PICKLES = (".joblib", ".pkl", ".pickle", ".sav")
# These two libraries have no fixed file suffix, so their files are recognized by their first bytes.
_XGBOOST = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"learner"|\{L\0{7}\x07learner')
_LIGHTGBM = re.compile(rb"(\xef\xbb\xbf)?tree\r?\nversion=")


def is_saved_estimator(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or not Path(source).is_file():
        return False
    head = _head(Path(source))
    return has_suffix(source, *_PICKLES) or bool(_XGBOOST.match(head) or _LIGHTGBM.match(head))


def load_estimator(path: Path) -> tuple[Any, list[str]]:
    """Return the object in the file, and warnings for the report."""
    head = _head(path)
    load = _xgboost if _XGBOOST.match(head) else _lightgbm if _LIGHTGBM.match(head) else _pickle
    require("joblib", "tabular")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            loaded = load(path)
        except (ImportError, AttributeError) as error:
            raise BuildError(
                f"{path} cannot be loaded, because it needs code that is not available: {describe(error)}. Install "
                "the packages, in the versions that saved it. If it uses classes or functions of your own, load it "
                "in a Python file that defines them, and build it as 'file.py:model'."
            ) from error
        except Exception as error:
            raise BuildError(
                f"{path} cannot be loaded: {describe(error).splitlines()[0]}. Check that the file is complete, and "
                "that the library is at least as new as the one that saved it."
            ) from error
    others = {getattr(warning.message, "original_sklearn_version", None) for warning in caught} - {None}
    return loaded, [
        f"{path.name} was saved by scikit-learn {version}, but another version is installed, which may give "
        f"different answers. Install scikit-learn {version} and build the model again"
        for version in others
    ]


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(64)


def _pickle(path: Path) -> Any:
    import joblib

    return joblib.load(path)


def _xgboost(path: Path) -> Any:
    """Load a booster, or the scikit-learn class that saved the file."""
    import xgboost

    data = bytearray(path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip())
    booster = xgboost.Booster(model_file=data)
    saved_by = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if saved_by not in ("classifier", "regressor"):
        return booster
    model = xgboost.XGBClassifier() if saved_by == "classifier" else xgboost.XGBRegressor()
    model.load_model(data)
    return model


def _lightgbm(path: Path) -> Any:
    import lightgbm

    text = path.read_text("utf-8-sig")
    if "\nend of trees" not in text:  # LightGBM ends the whole process if a tree is cut short.
        raise ValueError("the file ends before the last tree")
    return lightgbm.Booster(model_str=text)
