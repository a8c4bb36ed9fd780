"""The settings of a build, checked before any slow work starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from tritonbuild.builder.proof.compare import Tolerances
from tritonbuild.errors import BuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.targets import Target

Device: TypeAlias = str | Sequence[int]

DEFAULT_MAX_BATCH_SIZE = 32


@dataclass(frozen=True)
class InstanceGroup:
    """`count` copies of a model on a device: "auto", "cpu", "gpu" or a list of GPU ids.

    On GPUs the count is for each GPU. "auto" takes the GPUs where the server has any.
    """

    count: int = 1
    device: Device = "auto"

    def __post_init__(self) -> None:
        check_whole("An instance count", self.count, 1)
        if isinstance(self.device, list | tuple) and self.device:
            for gpu in self.device:
                check_whole("A GPU id", gpu, 0)
            object.__setattr__(self, "device", tuple(dict.fromkeys(self.device)))
        elif self.device not in ("auto", "cpu", "gpu"):
            raise BuildError(
                f"device must be 'auto', 'cpu', 'gpu' or a list of GPU ids, not {self.device!r}."
            )


@dataclass(frozen=True)
class Options:
    """What `build` was asked for. See `build` for each.

    Attributes:
        stage: The build's staging area.
        is_step: Whether this is a step of a pipeline, with the settings of the whole as its defaults.
    """

    repository: Path
    stage: Path
    name: str
    version: int | None
    examples: Any
    dynamic: Mapping[str, Any]
    format: str | None
    device: Device
    instances: int | Sequence[InstanceGroup] | None
    max_batch_size: int | None
    target: Target | None
    env: Any
    files: Any
    config: Mapping[str, Any] | str | None
    tolerance: Tolerances
    ranges: Mapping[str, tuple[float, float]]
    warmup: bool | None
    load_check: bool
    overwrite: bool
    is_step: bool = False

    @cached_property
    def groups(self) -> tuple[InstanceGroup, ...]:
        return _instance_groups(self.instances, self.device)

    @cached_property
    def extra_config(self) -> ModelConfig:
        return _extra_config(self.config)


def checked(options: Options) -> Options:
    """The options, with the batch size to prove taken from `config` if it is set there."""
    _check_name(options.name)
    if options.version is not None:
        check_whole("version", options.version, 1)
    if options.format not in (None, "onnx", "python"):
        raise BuildError(f"format must be 'onnx' or 'python', not {options.format!r}.")
    _instance_groups(options.instances, options.device)
    _extra_config(options.config)
    return replace(options, max_batch_size=_batch_limit(options.max_batch_size, options.config))


def step_options(pipeline: Options, step: str, own: Mapping[str, Any], first: bool) -> Options:
    """A step's options. `first` says that it takes the pipeline's inputs, which `dynamic` and `ranges` are about."""
    about_inputs: dict[str, Any] = {} if first else {"dynamic": {}, "ranges": {}}
    whole_only = {
        "config": None,
        "format": None,
        "tolerance": None,
        "max_batch_size": pipeline.max_batch_size or None,
    }
    changes: dict[str, Any] = {**about_inputs, **whole_only, **own}
    return checked(replace(pipeline, name=f"{pipeline.name}_{step}", is_step=True, **changes))


def _check_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", name):
        raise BuildError(
            "A model's name is a folder and a part of URLs, so it takes up to 128 letters, digits, '_', "
            f"'-' and '.', and starts with neither of the last two. Got {name!r}."
        )
    return name


def check_whole(what: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**31:
        raise BuildError(f"{what} must be a whole number, {least} or more. Got {value!r}.")


def _instance_groups(
    instances: int | Sequence[InstanceGroup] | None, device: Device
) -> tuple[InstanceGroup, ...]:
    if instances is None or isinstance(instances, int):
        return (InstanceGroup(1 if instances is None else instances, device),)
    groups = (instances,) if isinstance(instances, InstanceGroup) else instances
    if (
        not isinstance(groups, list | tuple)
        or not groups
        or not all(isinstance(g, InstanceGroup) for g in groups)
    ):
        raise BuildError(f"instances must be a count or a list of InstanceGroup, not {instances!r}.")
    return tuple(InstanceGroup(g.count, device) if g.device == "auto" else g for g in groups)


def _extra_config(config: Mapping[str, Any] | str | None) -> ModelConfig:
    if isinstance(config, Mapping):
        return configs.from_dict(config, "`config`")
    if config is None or isinstance(config, str):
        return configs.parse(config or "", "`config`")
    raise BuildError(f"config must be a dict or pbtxt text, not {type(config).__name__}.")


def _batch_limit(argument: int | None, config: Mapping[str, Any] | str | None) -> int | None:
    """The batch size to prove. One that is set through `config` needs the same proof."""
    # A parsed config cannot tell 0 from unset.
    if isinstance(config, str):
        named = re.search(r"^[^#\"'\n]*\bmax_batch_size\b", config, re.MULTILINE) is not None
    else:
        named = config is not None and ("max_batch_size" in config or "maxBatchSize" in config)
    limit = _extra_config(config).max_batch_size if named else argument
    if argument is not None and limit != argument:
        raise BuildError(f"max_batch_size is {argument} as an argument and {limit} in config. Keep one.")
    if limit is not None:
        check_whole("max_batch_size", limit, 0)
    return limit
