"""The arguments of `build` as a few small values, each checked as it is made. See `build` for their fields."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from tritonbuild.errors import BuildError
from tritonbuild.host.cores import cores_of
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.targets import Target

Device: TypeAlias = str | Sequence[int]
Bounds: TypeAlias = Mapping[str, Sequence[int] | Mapping[int, Sequence[int]]]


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
class Checking:
    """What the model is run on, and how close its answers must be."""

    examples: Any
    dynamic: Mapping[str, Any]
    ranges: Mapping[str, tuple[float, float]]
    tolerance: Tolerances


@dataclass(frozen=True)
class Conversion:
    """What a network is turned into. This selects an engine, which checks the rest."""

    format: str | None
    accelerator: str | None
    precision: Precision
    bounds: Bounds


@dataclass(frozen=True)
class Packaging:
    """What Python code brings along."""

    env: Any
    files: Any


@dataclass(frozen=True)
class HubSettings:
    """What only a Hugging Face model takes."""

    task: str | None
    machine: int | str | None
    engine: str | None
    tensor_parallel: int | None

    def __post_init__(self) -> None:
        if self.machine is not None:
            cores_of(self.machine)
        if self.tensor_parallel is not None:
            check_whole("tensor_parallel", self.tensor_parallel, 1)

    def refuse_engine(self) -> None:
        if self.engine is not None or self.tensor_parallel is not None:
            raise BuildError("`engine` and `tensor_parallel` are for Hugging Face models that generate text.")

    def refuse_all(self) -> None:
        if self.task is not None or self.machine is not None:
            raise BuildError(
                "`task` and `machine` are for Hugging Face models. For others, set `instances` or use `tune`."
            )
        self.refuse_engine()


@dataclass(frozen=True)
class Serving:
    """Where and how Triton runs one model. A `max_batch_size` in `config` counts as the argument."""

    target: Target | None
    device: Device
    instances: int | Sequence[InstanceGroup] | None
    max_batch_size: int | None
    config: Mapping[str, Any] | str | None
    warmup: bool | None

    def __post_init__(self) -> None:
        self.groups, self.extra_config  # noqa: B018 - making them checks them.
        argument = self.max_batch_size
        limit = self.extra_config.max_batch_size if _names_batch_size(self.config) else argument
        if argument is not None and limit != argument:
            raise BuildError(f"max_batch_size is {argument} as an argument and {limit} in config. Keep one.")
        if limit is not None:
            check_whole("max_batch_size", limit, 0)
        object.__setattr__(self, "max_batch_size", limit)

    @cached_property
    def groups(self) -> tuple[InstanceGroup, ...]:
        given = self.instances
        if given is None or isinstance(given, int):
            return (InstanceGroup(1 if given is None else given, self.device),)
        groups: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        if not groups or not all(isinstance(group, InstanceGroup) for group in groups):
            raise BuildError(f"instances must be a count or a list of InstanceGroup, not {given!r}.")
        return tuple(replace(g, device=self.device) if g.device == "auto" else g for g in groups)

    @cached_property
    def extra_config(self) -> ModelConfig:
        if isinstance(self.config, Mapping):
            return configs.from_dict(self.config, "`config`")
        if self.config is None or isinstance(self.config, str):
            return configs.parse(self.config or "", "`config`")
        raise BuildError(f"config must be a dict or pbtxt text, not {type(self.config).__name__}.")

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups)

    @property
    def insists_on_gpu(self) -> bool:
        return any(group.device not in ("auto", "cpu") for group in self.groups)

    @property
    def insists_on_cpu(self) -> bool:
        return any(group.device == "cpu" for group in self.groups)

    def for_helper(self, instances: int) -> "Serving":
        """For a model that only prepares or passes on the work of this one."""
        return replace(self, device="cpu", instances=instances, config=None, warmup=False)


def check_whole(what: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**31:
        raise BuildError(f"{what} must be a whole number, {least} or more. Got {value!r}.")


def _names_batch_size(config: Mapping[str, Any] | str | None) -> bool:
    """A parsed config cannot tell 0 from unset."""
    if isinstance(config, str):
        return re.search(r"^[^#\"'\n]*\bmax_batch_size\b", config, re.MULTILINE) is not None
    return config is not None and ("max_batch_size" in config or "maxBatchSize" in config)
