"""The arguments of `build`, grouped into small values that are validated on creation. `build` documents the fields."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from tritonbuild.errors import BuildError, NotApplicable
from tritonbuild.host.cores import cores_of
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.queues import queue_policy
from tritonbuild.repository.targets import Target

Device: TypeAlias = str | Sequence[int]
Bounds: TypeAlias = Mapping[str, Sequence[int] | Mapping[int, Sequence[int]]]


@dataclass(frozen=True)
class InstanceGroup:
    """A number of copies of a model that Triton runs on one kind of device.

    Pass a list of groups as the `instances` argument of `build` to run a model on several devices, such as
    both the CPU and a GPU. Each group becomes an `instance_group` entry in the model's config.

    Args:
        count: The number of copies, 1 or more. On GPUs, Triton runs this many copies on each GPU.
        device: Where the copies run: `"cpu"`, `"gpu"` for all GPUs, or a list of GPU ids such as `[0, 1]`.
            The default, `"auto"`, follows the `device` argument of `build`. If that is also `"auto"`, Triton
            uses the server's GPUs if it has any, and the CPU otherwise.

    Attributes:
        count: The number of copies.
        device: The device. A list of GPU ids is stored as a tuple without duplicates.

    Raises:
        BuildError: The count or the device is not valid.

    Examples:
        Run two copies on the CPU, and one copy on each of the GPUs 0 and 1:

        >>> groups = [tb.InstanceGroup(2, "cpu"), tb.InstanceGroup(1, [0, 1])]
        >>> repo = tb.build(model, "models", examples=[x], instances=groups)
        >>> [(group.count, list(group.gpus)) for group in repo.config().instance_group]
        [(2, []), (1, [0, 1])]
    """

    count: int = 1
    device: Device = "auto"

    def __post_init__(self) -> None:
        check_whole("The instance count", self.count, 1)
        if isinstance(self.device, list | tuple) and self.device:
            for gpu in self.device:
                check_whole("A GPU id", gpu, 0)
            object.__setattr__(self, "device", tuple(dict.fromkeys(self.device)))
        elif self.device not in ("auto", "cpu", "gpu"):
            raise BuildError(
                f"The argument `device` must be 'auto', 'cpu', 'gpu' or a list of GPU ids, but it is {self.device!r}."
            )


@dataclass(frozen=True)
class Checking:
    """The inputs that the model is checked with, and the tolerance for its outputs."""

    examples: Any
    dynamic: Mapping[str, Any]
    ranges: Mapping[str, tuple[float, float]]
    tolerance: Tolerances


@dataclass(frozen=True)
class Conversion:
    """What a network is converted to. `format` and `accelerator` select an engine, which validates the rest."""

    format: str | None
    accelerator: str | None
    precision: Precision
    bounds: Bounds
    to_float32: bool = False  # Whether the user asked for FP32. By default, a model keeps its own types.
    is_auto: bool = False  # Whether an engine may use a faster precision in place of FP32.


@dataclass(frozen=True)
class Packaging:
    """The environment and the files that are packaged with Python code."""

    env: Any
    files: Any


@dataclass(frozen=True)
class HubSettings:
    """The arguments that apply only to Hugging Face models."""

    task: str | None
    machine: int | str | None
    engine: str | None
    tensor_parallel: int | None
    engine_args: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if not isinstance(self.engine_args or {}, Mapping):
            raise BuildError(f"The argument `engine_args` must be a dict, but it is {self.engine_args!r}.")
        if self.machine is not None:
            cores_of(self.machine)
        if self.tensor_parallel is not None:
            check_whole("The argument `tensor_parallel`", self.tensor_parallel, 1)

    def reject_generation_arguments(self) -> None:
        """Reject the arguments that apply only to text generation models."""
        for argument in ("engine", "tensor_parallel", "engine_args"):
            if (value := getattr(self, argument)) is not None:
                raise NotApplicable(
                    f"The argument `{argument}` is {value!r}, but it applies only to Hugging Face text generation "
                    "models, and the source model is not one. Remove it.",
                    argument,
                )

    def reject_all(self) -> None:
        """Reject all of these arguments, for a source model that is not from Hugging Face."""
        if self.task is not None:
            raise NotApplicable(
                f"The argument `task` is {self.task!r}, but it applies only to Hugging Face models, and the source "
                "model is not one. Remove it.",
                "task",
            )
        if self.machine is not None:
            raise NotApplicable(
                f"The argument `machine` is {self.machine!r}, but it applies only to Hugging Face models, and the "
                "source model is not one. Remove it. To size the model for a machine, set the number of instances "
                "with `tb.build(instances=...)`, or measure the best settings with `tb.tune()`.",
                "machine",
            )
        self.reject_generation_arguments()


@dataclass(frozen=True)
class Serving:
    """Where and how Triton runs one model. A `max_batch_size` in `config` is treated like the argument."""

    target: Target | None
    device: Device
    instances: int | Sequence[InstanceGroup] | None
    max_batch_size: int | None
    config: Mapping[str, Any] | str | None
    warmup: bool | None

    def __post_init__(self) -> None:
        self.groups, self.extra_config  # noqa: B018 - computing these properties validates them.
        argument = self.max_batch_size
        limit = self.extra_config.max_batch_size if _sets_batch_size(self.config) else argument
        if argument is not None and limit != argument:
            raise BuildError(
                f"The argument `max_batch_size` is {argument}, but the argument `config` sets "
                f"`max_batch_size: {limit}`. Remove one of the two."
            )
        if limit is not None:
            what = "The field `max_batch_size`" if argument is None else "The argument `max_batch_size`"
            check_whole(what, limit, 0)
        object.__setattr__(self, "max_batch_size", limit)

    @cached_property
    def groups(self) -> tuple[InstanceGroup, ...]:
        given = self.instances
        if given is None or isinstance(given, int):
            return (InstanceGroup(1 if given is None else given, self.device),)
        groups: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        if not groups or not all(isinstance(group, InstanceGroup) for group in groups):
            raise BuildError(
                f"The argument `instances` must be a number or a list of `InstanceGroup`, but it is {given!r}."
            )
        return tuple(replace(g, device=self.device) if g.device == "auto" else g for g in groups)

    @cached_property
    def extra_config(self) -> ModelConfig:
        """The user's config without its queue policy, which must not count as a request for batching."""
        config = configs.parse("")
        config.CopyFrom(self._given_config)
        if self.queue is not None:
            config.dynamic_batching.ClearField("default_queue_policy")
            if not config.dynamic_batching.ListFields():
                config.ClearField("dynamic_batching")
        return config

    @property
    def queue(self) -> Any:
        """The `default_queue_policy` in the user's config, or None."""
        return queue_policy(self._given_config)

    @property
    def inherited_config(self) -> dict[str, Any] | None:
        """The part of the user's config that also applies to the model's steps and helpers."""
        if self.queue is None:
            return None
        return {"dynamic_batching": {"default_queue_policy": configs.to_dict(self.queue)}}

    @cached_property
    def _given_config(self) -> ModelConfig:
        if isinstance(self.config, Mapping):
            return configs.from_dict(self.config, "The argument `config`")
        if self.config is None or isinstance(self.config, str):
            return configs.parse(self.config or "", "The argument `config`")
        raise BuildError(
            f"The argument `config` must be a dict or pbtxt text, but its type is {type(self.config).__name__}."
        )

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups)

    @property
    def requires_gpu(self) -> bool:
        return any(group.device not in ("auto", "cpu") for group in self.groups)

    @property
    def requires_cpu(self) -> bool:
        return any(group.device == "cpu" for group in self.groups)

    def require_gpu(self, engine: str) -> None:
        """Reject instances on the CPU, for an `engine` that runs only on GPUs."""
        if not self.requires_cpu:
            return
        if self.device == "cpu":
            cause = 'the argument `device` is "cpu". Use `tb.build(device="gpu")` instead'
        else:
            cause = "the argument `instances` has a group on the CPU. Remove that group"
        raise BuildError(f"{engine} runs only on GPUs, but {cause}.")

    def for_helper(self, instances: int) -> "Serving":
        """Return the settings for a helper model, which only preprocesses, postprocesses or forwards requests."""
        return replace(self, device="cpu", instances=instances, config=self.inherited_config, warmup=False)


def check_whole(what: str, value: object, minimum: int) -> None:
    """Requires a 32-bit integer of at least `minimum`. `what` is the subject of the error message."""
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise BuildError(f"{what} must be a whole number, {minimum} or more, but it is {value!r}.")
    if value >= 2**31:
        raise BuildError(f"{what} must be at most {2**31 - 1}, but it is {value}.")


def _sets_batch_size(config: Mapping[str, Any] | str | None) -> bool:
    """Return whether the config sets `max_batch_size`. After parsing, 0 cannot be distinguished from unset."""
    if isinstance(config, str):
        return re.search(r"^[^#\"'\n]*\bmax_batch_size\b", config, re.MULTILINE) is not None
    return config is not None and ("max_batch_size" in config or "maxBatchSize" in config)
