"""What a fitted model says about itself: its steps, its columns, and whether it treats each row separately."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")


class NotExportable(Exception):
    """The model has no ONNX graph that is known to give its answers. The message is a clause that says why."""


@dataclass(frozen=True)
class ColumnUse:
    """How a model reads one column. The default is as a number.

    Attributes:
        categories: The values that the model knows, other than missing values, if it reads categories.
        dtype: The pandas dtype that the column needs. "object" is for a column that the model ignores.
    """

    dtype: str = "float64"
    categories: tuple[Any, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.dtype == "str" or any(isinstance(value, str) for value in self.categories)


def is_estimator(source: Any) -> bool:
    """Whether this is one of the libraries' models. Transformers count too, so that they get a fitting error."""
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(source).__mro__)


def is_a(model: Any, *names: str) -> bool:
    """Whether the model is exactly one of these classes of the libraries. A subclass could behave differently."""
    return library_of(model) in _LIBRARIES and type(model).__name__ in names


def is_encoder(step: Any) -> bool:
    return is_a(step, *_ENCODERS)


def library_of(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def steps_of(model: Any) -> list[Any]:
    """Return the steps that run one after another, without the pipelines and parameter searches around them."""
    if is_a(model, "Pipeline"):
        return [own for _, step in model.steps for own in steps_of(step)]
    if is_a(model, "GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"):
        return steps_of(model.best_estimator_)
    does_nothing = is_a(model, "FunctionTransformer") and model.func is None
    return [] if model is None or isinstance(model, str) or does_nothing else [model]


def branches_of(transformer: Any) -> Iterator[tuple[list[Any], list[int]]]:
    """Yield the steps of each branch of a ColumnTransformer, with the positions of the columns that they read."""
    for name, branch, _ in transformer.transformers_:
        positions = [int(index) for index in transformer._transformer_to_input_indices[name]]
        if positions and not (isinstance(branch, str) and branch == "drop"):
            yield steps_of(branch), positions


def column_names(model: Any) -> list[str] | None:
    """Return the names of the columns that the model was trained on, or None if it was trained on an array."""
    first = next(iter(steps_of(model)), model)
    if library_of(first) == "lightgbm":
        names = getattr(first, "booster_", first).feature_name()
        return None if names == [f"Column_{index}" for index in range(len(names))] else names
    found = first.feature_names if is_a(first, "Booster") else getattr(first, "feature_names_in_", None)
    found = getattr(model, "feature_names_in_", None) if found is None else found
    return None if found is None else list(map(str, found))


def column_count(model: Any) -> int | None:
    first = next(iter(steps_of(model)), model)
    if is_a(first, "Booster"):
        return first.num_feature() if library_of(first) == "lightgbm" else first.num_features()
    return getattr(first, "n_features_in_", None)


def column_uses(model: Any) -> dict[int, ColumnUse] | None:
    """Return how the model reads its columns, by position, or None if its first step is code that does not say."""
    count, steps = column_count(model), steps_of(model)
    if count is None or library_of(steps[0]) not in _LIBRARIES or is_a(steps[0], "FunctionTransformer"):
        return None
    return {**dict.fromkeys(range(count), ColumnUse("object")), **_uses(steps, list(range(count)))}


def _uses(steps: list[Any], positions: list[int]) -> dict[int, ColumnUse]:
    step: Any = next((own for own in steps if not is_a(own, "SimpleImputer")), None)
    if is_a(step, "ColumnTransformer"):
        found: dict[int, ColumnUse] = {}
        for branch, own in branches_of(step):
            uses = _uses(branch, [positions[index] for index in own])
            found = {**uses, **found, **{index: use for index, use in uses.items() if use.categories}}
        return found
    if is_encoder(step):
        lists = [known_values(values) for values in step.categories_]
        return {index: ColumnUse(_dtype_for(own), own) for index, own in zip(positions, lists, strict=False)}
    if is_a(step, "CountVectorizer", "TfidfVectorizer", "HashingVectorizer"):
        return dict.fromkeys(positions, ColumnUse("str"))
    native = {positions[index]: ColumnUse("category", own) for index, own in _native_categories(step).items()}
    return {**dict.fromkeys(positions, ColumnUse()), **native}


def _dtype_for(categories: tuple[Any, ...]) -> str:
    kinds = set(map(type, categories))
    if kinds == {str}:
        return "str"
    if kinds == {bool}:
        return "bool"
    return "float64" if kinds <= {int, float} else "object"


def known_values(categories: Any) -> tuple[Any, ...]:
    """Return the categories as plain Python values, without the missing ones."""
    import pandas as pd

    return tuple(v.item() if isinstance(v, np.generic) else v for v in categories if not pd.isna(v))


def _native_categories(model: Any) -> dict[int, tuple[Any, ...]]:
    """Return the categories of each column that a boosted model was given as a pandas categorical."""
    if library_of(model) == "lightgbm":
        booster = getattr(model, "booster_", model)
        known = booster.pandas_categorical or []
        positions = (
            booster.params.get("categorical_column") or booster.params.get("categorical_feature") or []
        )
        return dict(zip(positions, map(tuple, known), strict=True)) if len(known) == len(positions) else {}
    if library_of(model) == "xgboost":
        booster = model if is_a(model, "Booster") else model.get_booster()
        if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
            return {}  # Before release 3.1, XGBoost does not store the categories.
        columns = booster.get_categories(export_to_arrow=True).to_arrow()
        lists = {index: values for index, (_, values) in enumerate(columns) if values is not None}
        try:
            return {index: tuple(values.to_pylist()) for index, values in lists.items()}
        except UnicodeDecodeError:  # XGBoost 3.2 cuts short the categories that are not ASCII.
            return {}
    if getattr(model, "is_categorical_", None) is not None:  # A HistGradientBoosting model.
        lists = model._preprocessor.named_transformers_["encoder"].categories_
        return dict(
            zip(np.flatnonzero(model.is_categorical_).tolist(), map(known_values, lists), strict=True)
        )
    return {}


def unknown_code(model: Any) -> str | None:
    """Return the name of a part of the model that might let one row affect another, or None if there is none."""
    if isinstance(model, list | tuple):
        return next(filter(None, map(unknown_code, model)), None)
    if is_a(model, "FunctionTransformer"):
        is_elementwise = model.func is None or isinstance(model.func, np.ufunc)
        return (
            None
            if is_elementwise
            else f"the function {getattr(model.func, '__name__', 'of a FunctionTransformer')}"
        )
    if is_a(model, "Booster") or not (hasattr(model, "predict") or hasattr(model, "transform")):
        return None
    # A dummy model can answer at random, and IterativeImputer can draw its values at random.
    is_random = is_a(model, "DummyClassifier") or getattr(model, "sample_posterior", False)
    if library_of(model) not in _LIBRARIES or is_random:
        return type(model).__name__
    return unknown_code(list(model.get_params(deep=False).values()))
