"""The settings of a build, checked before any slow work starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from tritonbuild.errors import BuildError
from tritonbuild.host.cores import cores_of
from tritonbuild.parity.policy import Tolerance, Tolerances
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.targets import Target

Device: TypeAlias = str | Sequence[int]
Bounds: TypeAlias = Mapping[str, Sequence[int] | Mapping[int, Sequence[int]]]

PRECISIONS = ("fp32", "fp16", "int8", "int8-dynamic", "int8-static")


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
        trusts_inputs: Whether a step of ours makes all its inputs, so that it needs no guards against bad ones.
    """

    repository: Path
    stage: Path
    name: str
    version: int | None
    examples: Any
    dynamic: Mapping[str, Any]
    task: str | None
    machine: int | str | None
    engine: str | None
    tensor_parallel: int | None
    format: str | None
    precision: str
    accelerator: str | None
    bounds: Bounds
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
    trusts_inputs: bool = False

    @cached_property
    def groups(self) -> tuple[InstanceGroup, ...]:
        return _instance_groups(
            self.instances, "gpu" if self.uses_tensorrt and self.device == "auto" else self.device
        )

    @property
    def uses_tensorrt(self) -> bool:
        return "tensorrt" in (self.format, self.accelerator)

    @property
    def insists_on_gpu(self) -> bool:
        return any(group.device not in ("auto", "cpu") for group in self.groups)

    @cached_property
    def extra_config(self) -> ModelConfig:
        return _extra_config(self.config)


def checked(options: Options) -> Options:
    """The options, with the batch size to prove taken from `config` if it is set there."""
    _check_name(options.name)
    if options.version is not None:
        check_whole("version", options.version, 1)
    _check_format(options)
    if options.machine is not None:
        cores_of(options.machine)
    if options.tensor_parallel is not None:
        check_whole("tensor_parallel", options.tensor_parallel, 1)
    _extra_config(options.config)
    return replace(options, max_batch_size=_batch_limit(options.max_batch_size, options.config))


def refuse_engine(options: Options) -> None:
    if options.engine is not None or options.tensor_parallel is not None:
        raise BuildError("`engine` and `tensor_parallel` are for Hugging Face models that generate text.")


def step_options(
    pipeline: Options, step: str, own: Mapping[str, Any], first: bool, is_network: bool
) -> Options:
    """A step's options. `first` says that it takes the pipeline's inputs, which `dynamic` and `ranges` are about.

    The pipeline's format and precision are for its networks.
    """
    about_inputs: dict[str, Any] = {} if first else {"dynamic": {}, "ranges": {}}
    whole_only = {
        "config": None,
        "tolerance": _limits_only(pipeline.tolerance),
        "max_batch_size": pipeline.max_batch_size or None,
    }
    dropped: dict[str, Any] = {}
    if not is_network or own.keys() & {"format", "accelerator"}:
        dropped.update(format=None, accelerator=None, bounds={})
    if not is_network or own.get("format") == "python":
        dropped.update(precision="fp32")
    changes: dict[str, Any] = {**about_inputs, **whole_only, **dropped, **own}
    return checked(replace(pipeline, name=f"{pipeline.name}_{step}", is_step=True, **changes))


def _limits_only(tolerance: Tolerances) -> Tolerances:
    """The limits for reduced precision hold for each step. `rtol` and `atol` are about the outputs of the whole."""
    return replace(tolerance, rtol=None, atol=None) if isinstance(tolerance, Tolerance) else None


def _check_format(options: Options) -> None:
    if options.format not in (None, "onnx", "tensorrt", "python"):
        raise BuildError(f"format must be 'onnx', 'tensorrt' or 'python', not {options.format!r}.")
    if options.precision not in PRECISIONS:
        raise BuildError(f"precision must be one of {', '.join(PRECISIONS)}, not {options.precision!r}.")
    if options.accelerator not in (None, "tensorrt"):
        raise BuildError(f"accelerator must be 'tensorrt', not {options.accelerator!r}.")
    if options.accelerator and options.format not in (None, "onnx"):
        raise BuildError(f"An accelerator is for the ONNX format, so leave it out with '{options.format}'.")
    on_cpu = any(group.device == "cpu" for group in options.groups)
    if options.uses_tensorrt and on_cpu:
        raise BuildError("TensorRT runs only on GPUs, and this build asks for the CPU.")
    if options.uses_tensorrt and options.precision == "int8-dynamic":
        raise BuildError("TensorRT takes no dynamic quantisation. Pass precision='int8'.")
    if options.bounds and not options.uses_tensorrt:
        raise BuildError("`bounds` are for TensorRT. An ONNX model takes any size along a dynamic axis.")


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
