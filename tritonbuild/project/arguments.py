"""Turns a model's keys into a call of `build`. Paths are relative to the current folder."""

import json
import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tritonbuild.builder.api import build
from tritonbuild.builder.settings import InstanceGroup
from tritonbuild.builder.sources.pipeline.steps import Pipeline, Step
from tritonbuild.errors import NotApplicable
from tritonbuild.host.files import read_text_file
from tritonbuild.parity.policy import Tolerance, Tolerances
from tritonbuild.project.examples import build_with_examples
from tritonbuild.project.file import Model
from tritonbuild.project.paths import as_list, is_config_file, is_example_file
from tritonbuild.project.schema import LIMITS
from tritonbuild.repository.reader import Repository

logger = logging.getLogger(__name__)


def build_model(model: Model, repository: Path, overrides: Mapping[str, Any]) -> Repository:
    """Build a model. A shared default that has no meaning for this kind of model is left out."""
    keys = {
        key: value for key, value in model.options.items() if key not in ("steps", "outputs", "depends_on")
    }
    if model.steps:
        steps = (Step(**_arguments(step)) for step in model.steps)
        keys["source"] = Pipeline(*steps, outputs=model.own.get("outputs"))
    while True:
        call = partial(build, path=repository, name=model.name, **{**_arguments(keys), **overrides})
        examples = as_list(keys.get("examples", []))
        try:
            if not any(is_example_file(example, Path()) for example in examples):
                return call()
            texts = [own if is_example_file(own, Path()) else json.dumps(own) for own in examples]
            return build_with_examples(texts, call)
        except NotApplicable as error:
            if error.argument not in model.defaults or error.argument not in keys:
                raise
            logger.info(
                "Leaving out the default for '%s', which does not apply to this model", error.argument
            )
            del keys[error.argument]


def as_tolerance(table: Mapping[str, Any]) -> Tolerances:
    if table.keys() <= LIMITS.keys():
        return Tolerance(**table)
    return {output: Tolerance(**limits) for output, limits in table.items()}


def _by_axis(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has only text as keys, so the numbers of axes are converted."""
    return {
        name: {int(axis): own for axis, own in value.items()} if isinstance(value, dict) else value
        for name, value in table.items()
    }


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "dynamic": _by_axis,
    "bounds": _by_axis,
    "tolerance": as_tolerance,
    "ranges": lambda table: {name: tuple(limits) for name, limits in table.items()},
    "instances": lambda value: [InstanceGroup(**own) for own in value] if isinstance(value, list) else value,
    "config": lambda value: read_text_file(Path(value)) if is_config_file(value) else value,
    "env": lambda value: "auto" if value is True else value,
}


def _arguments(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _CONVERSIONS[key](value) if key in _CONVERSIONS else value for key, value in keys.items()}
