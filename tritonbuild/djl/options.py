"""Validates the options of `DJLModel`, which use the SageMaker SDK's names, and maps them to DJL's keys."""

import difflib
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import DeployError

PARTITIONS = "option.tensor_parallel_degree"
# For each option, its DJL key and the values that it accepts: a type, or the minimum of an integer.
_KEYS: dict[str, tuple[str, type | int]] = {
    "task": ("option.task", str),
    "data_type": ("option.dtype", str),
    "number_of_partitions": (PARTITIONS, 1),
    "tensor_parallel_degree": (PARTITIONS, 1),
    "min_workers": ("minWorkers", 0),
    "max_workers": ("maxWorkers", 1),
    "job_queue_size": ("job_queue_size", 0),
    "parallel_loading": ("option.parallel_loading", bool),
    "model_loading_timeout": ("option.model_loading_timeout", 0),
    "prediction_timeout": ("option.predict_timeout", 0),
    "max_tokens": ("option.max_tokens", 1),
    "low_cpu_mem_usage": ("option.low_cpu_mem_usage", bool),
    "enable_cuda_graph": ("option.enable_cuda_graph", bool),
    "triangular_masking": ("option.triangular_masking", bool),
    "return_tuple": ("option.return_tuple", bool),
    "device_id": ("option.device_id", -1),
    "device_map": ("option.device_map", str),
    "load_in_8bit": ("option.load_in_8bit", bool),
    "pipeline_parallel_degree": ("option.pipeline_parallel_degree", 1),
}
_OWN = (
    "djl_version",
    "engine",
    "entry_point",
    "source_dir",
    "dependencies",
    "image_uri",
    "container_log_level",
)
_LOG_LEVELS = {
    logging.NOTSET: "off",
    logging.DEBUG: "debug",
    logging.INFO: "info",
    logging.WARNING: "warn",
    logging.ERROR: "error",
    logging.CRITICAL: "fatal",
}


@dataclass(frozen=True)
class Options:
    """The validated options. `properties` contains only the DJL properties that were set explicitly."""

    properties: dict[str, str]
    djl_version: str | None
    engine: str | None
    entry_point: str | None
    source_dir: Path | None
    dependencies: tuple[Path, ...]
    image_uri: str | None
    log_level: str | None


def read_options(options: Mapping[str, Any]) -> Options:
    """Validate the options. A value of None means that the option is not set."""
    given = {name: value for name, value in options.items() if value is not None}
    properties: dict[str, str] = {}
    for name in (name for name in given if name not in _OWN):
        key, text = _property(name, given[name])
        if properties.setdefault(key, text) != text:
            raise DeployError(
                f"The argument `{name}` sets {key} to {text}, but another argument sets it to {properties[key]}. "
                "Remove one of them."
            )
    paths = given.get("dependencies", ())
    texts = {name: str(given[name]) if name in given else None for name in _OWN}
    return Options(
        properties,
        texts["djl_version"],
        texts["engine"],
        texts["entry_point"],
        Path(given["source_dir"]).absolute() if "source_dir" in given else None,
        tuple(Path(path).absolute() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)),
        texts["image_uri"],
        _log_level(given["container_log_level"]) if "container_log_level" in given else None,
    )


def _property(name: str, value: Any) -> tuple[str, str]:
    if name.startswith("option.") and isinstance(value, str | int | float):
        return name, _text(value)
    if name.startswith("option."):
        raise DeployError(
            f"The property {name} must be a string, a number or a boolean, but it is {value!r}."
        )
    if name not in _KEYS:
        close = difflib.get_close_matches(name, [*_KEYS, *_OWN], 1)
        prefixed = f"To set a DJL property directly, use its full key, as in 'option.{name}'."
        hint = f"Did you mean '{close[0]}'?" if close else prefixed
        raise DeployError(f"'{name}' is not an option of DJLModel. {hint}")
    key, takes = _KEYS[name]
    if isinstance(takes, type) and not isinstance(value, takes):
        expected = "True or False" if takes is bool else "a string"
        raise DeployError(f"The argument `{name}` must be {expected}, but it is {value!r}.")
    is_every_gpu = (key, value) == (PARTITIONS, "max")
    if isinstance(takes, int) and not is_every_gpu and (type(value) is not int or value < takes):
        alternative = ' or "max"' if key == PARTITIONS else ""
        raise DeployError(
            f"The argument `{name}` must be an integer of at least {takes}{alternative}, but it is {value!r}."
        )
    return key, _text(value)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _log_level(level: Any) -> str:
    name = _LOG_LEVELS.get(level) if isinstance(level, int) else str(level).lower().replace("warning", "warn")
    if name not in _LOG_LEVELS.values():
        raise DeployError(
            "The argument `container_log_level` must be a level of Python's logging module or one of "
            f"{', '.join(_LOG_LEVELS.values())}, but it is {level!r}."
        )
    return str(name)
