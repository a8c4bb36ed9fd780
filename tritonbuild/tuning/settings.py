"""The settings that `tune` can change in a model, and the values that it tries for them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild._backends.common.parameters import THREADS_KEY
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.queues import merges_requests, queue_policy, stop_merging
from tritonbuild.repository.signature import ANY_BATCH_SIZE

_DELAY_SHARES = (0.1, 0.5)  # The queue delays to try, as fractions of the model's compute time per request.


@dataclass(frozen=True)
class Settings:
    """The tunable settings of one model.

    Attributes:
        instances: The number of instances. None if the model has several instance groups or uses sequence
            batching, in which case its instances are not tuned.
        threads: The number of threads per instance. 0 is the library's default, and None means that it cannot be set.
        delay_us: The maximum queue delay of dynamic batching in microseconds, or None if dynamic batching is off.
        batch: The preferred batch size. `max_batch_size` is never changed, because clients rely on it.
        precision: The precision to convert the model to, or None to keep it as it was built.
    """

    instances: int | None
    threads: int | None
    delay_us: int | None
    batch: int | None = None
    precision: Precision | None = None

    def __str__(self) -> str:
        parts = [f"{self.instances} instance{'s' * (self.instances > 1)}"] if self.instances else []
        parts += [f"{self.threads} thread{'s' * (self.threads > 1)}"] if self.threads else []
        if self.delay_us is None:
            parts.append("no batching")
        else:
            parts.append(f"preferred batch size {self.batch}" if self.batch else "dynamic batching")
            parts += [f"queue delay {self.delay_us} us"] if self.delay_us else []
        parts += [self.precision.value] if self.precision else []
        return ", ".join(parts)

    def to_json(self) -> dict[str, object]:
        return {**asdict(self), "precision": self.precision and self.precision.value}


@dataclass(frozen=True)
class Knobs:
    """Generates the candidate settings for one model that is not an ensemble.

    Attributes:
        stored: The config in the model's config.pbtxt.
        served: The config after Triton has auto-completed it.
        threads_key: The config parameter that sets the number of threads, if the model has one.
    """

    name: str
    stored: ModelConfig
    served: ModelConfig
    threads_key: str | None

    @property
    def on_gpu(self) -> bool:
        return any(group.kind == ModelInstanceGroup.KIND_GPU for group in self.served.instance_group)

    @property
    def present(self) -> Settings:
        groups, batcher = self.served.instance_group, self.served.dynamic_batching
        threads = (configs.parameter(self.served, self.threads_key) or "0") if self.threads_key else ""
        merges = merges_requests(self.served)
        prefers = merges and self.stored.dynamic_batching.preferred_batch_size
        return Settings(
            groups[0].count if len(groups) == 1 and not self.served.HasField("sequence_batching") else None,
            int(threads) if threads.isdigit() and not self.on_gpu else None,
            batcher.max_queue_delay_microseconds if merges else None,
            max(batcher.preferred_batch_size) if prefers else None,
        )

    def layouts(self, base: Settings, cores: int, callers: int) -> Iterator[Settings]:
        """Yield ways to divide the cores between instances and threads, from the fewest instances to the most.

        More instances than cores help only a model that waits, for example for I/O. The search therefore stops at
        the first such count that is not an improvement.
        """
        if base.instances is None:
            return
        counts = [1, 2, 3, 4] if self.on_gpu else [n for n in range(1, cores + 1) if cores % n == 0]
        if not self.on_gpu and configs.backend_of(self.served) != "onnxruntime":
            counts += [2 * cores, 4 * cores]
        for count in counts:
            threads = None if base.threads is None else max(1, cores // count)
            layout = replace(base, instances=count, threads=threads)
            if count <= callers and not self._loses_instances(layout):
                yield layout

    def batchings(self, base: Settings, compute_ms: float, callers: int) -> Iterator[Settings]:
        limit = configs.signature_of(self.served).max_batch_size
        # This is a pipeline step. Only its preferred batch size limits a merged batch, so that must not change.
        if limit == ANY_BATCH_SIZE:
            return
        decoupled = self.served.model_transaction_policy.decoupled
        if limit < 2 or decoupled or self.served.HasField("sequence_batching"):
            return
        if not self.stored.dynamic_batching.priority_levels:  # Priorities need the dynamic batcher.
            yield replace(base, delay_us=None, batch=None)
        yield replace(base, delay_us=0, batch=None)
        # Prefer sizes that the callers can fill, because a full batch runs immediately instead of after the delay.
        full = min(limit, callers // (base.instances or 1))
        for size in sorted({full, full // 2} - {0, 1}, reverse=True):
            for share in _DELAY_SHARES:
                delay_us = max(50, int(float(f"{compute_ms * 1000 * share:.1g}")))
                if not self._loses_instances(delayed := replace(base, delay_us=delay_us, batch=size)):
                    yield delayed

    def _loses_instances(self, settings: Settings) -> bool:
        """Whether Triton would use fewer and fewer of the instances.

        With a queue delay, it joins two waiting batches if they fit into one. If the model has a queue policy, it then
        counts one instance as busy forever. See https://github.com/triton-inference-server/server/issues/8870.
        """
        may_join = settings.delay_us and settings.batch and settings.batch < self.served.max_batch_size
        return bool(may_join) and settings.instances != 1 and queue_policy(self.stored) is not None

    def config(self, settings: Settings) -> ModelConfig:
        """Return a copy of the stored config, with only the fields changed that differ from the current settings."""
        config, present = configs.parse(""), self.present
        config.CopyFrom(self.stored)
        if settings.instances != present.instances:
            (config.instance_group or [config.instance_group.add()])[0].count = settings.instances
        if settings.threads != present.threads:
            config.parameters[self.threads_key].string_value = str(settings.threads)
        if (settings.delay_us, settings.batch) != (present.delay_us, present.batch):
            config.max_batch_size = self.served.max_batch_size
            if settings.delay_us is None and queue_policy(config) is not None:
                stop_merging(config)
            elif settings.delay_us is None:
                config.ClearField("dynamic_batching")
            else:
                config.dynamic_batching.SetInParent()
                config.dynamic_batching.max_queue_delay_microseconds = settings.delay_us
                config.dynamic_batching.preferred_batch_size[:] = [settings.batch] if settings.batch else []
        return config


def threads_key(config: ModelConfig, is_spec: bool) -> str | None:
    if configs.backend_of(config) == "onnxruntime":
        return "intra_op_thread_count"
    return THREADS_KEY if is_spec else None
