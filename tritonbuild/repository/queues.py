"""The queue in front of a model: its bound, and whether it merges requests.

Triton can bound only the queue of its dynamic batcher. A model that does not batch therefore gets a batcher whose
preferred batch size is 1, which hands it one request at a time, however many rows that request has.
"""

from typing import Any

from tritonbuild.repository.config import ModelConfig

MAX_QUEUE_SIZE = 1024
# A request's own timeout applies only if it is shorter than the default one, so there must be a default. This is a day.
_TIMEOUT_MICROSECONDS = 86_400_000_000


def bound_queue(config: ModelConfig) -> None:
    """Bound a model's queue and let requests set a timeout, keeping any values that the config already has."""
    if config.WhichOneof("scheduling_choice") not in (None, "dynamic_batching"):
        return
    if not config.HasField("dynamic_batching"):
        stop_merging(config)
    policy = config.dynamic_batching.default_queue_policy
    policy.max_queue_size = policy.max_queue_size or MAX_QUEUE_SIZE
    policy.default_timeout_microseconds = policy.default_timeout_microseconds or _TIMEOUT_MICROSECONDS
    policy.allow_timeout_override = True


def stop_merging(config: ModelConfig) -> None:
    """Make a model's batcher pass on one request at a time."""
    config.dynamic_batching.max_queue_delay_microseconds = 0
    config.dynamic_batching.preferred_batch_size[:] = [1] if config.max_batch_size > 1 else []


def merges_requests(config: ModelConfig) -> bool:
    """Whether the dynamic batcher can put several requests into one batch."""
    batcher = config.dynamic_batching
    passes_one = list(batcher.preferred_batch_size) == [1] and not batcher.max_queue_delay_microseconds
    return config.HasField("dynamic_batching") and config.max_batch_size > 1 and not passes_one


def queue_policy(config: ModelConfig) -> Any:
    """Return the `default_queue_policy` of a config, or None if it has none."""
    batcher = config.dynamic_batching
    return batcher.default_queue_policy if batcher.HasField("default_queue_policy") else None
