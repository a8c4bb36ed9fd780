"""What Triton says of a model: its completed config, and where a request's time went."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geventhttpclient.response import HTTPParseError
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException

from tritonbuild.repository.config import ModelConfig, from_server
from tritonbuild.repository.reader import dependencies

_COMPUTE = ("compute_input", "compute_infer", "compute_output")
_SECONDS = 30


@dataclass(frozen=True)
class Step:
    """One model's share of an average request.

    Attributes:
        batch: The mean number of rows in a call of its backend.
    """

    name: str
    queue_ms: float
    compute_ms: float
    batch: float


Totals = Mapping[str, tuple[int, int, int, int]]


def served_config(url: str, name: str) -> ModelConfig:
    answer = _ask(url, "get_model_config", name)
    return from_server(answer.get("config", answer))


def read_totals(url: str, name: str) -> Totals:
    """For each model that does the work: nanoseconds in its queue and computing, rows, and calls of its backend.

    Empty where the server does not tell, as SageMaker does not.
    """
    totals = {}
    names = [name]
    try:
        for model in names:
            config = served_config(url, model)
            if config.HasField("ensemble_scheduling"):
                names += [step for step in dependencies(config) if step not in names]
                continue
            found = _ask(url, "get_inference_statistics", model)["model_stats"]
            times = [version.get("inference_stats", {}) for version in found]
            totals[model] = (
                sum(int(own.get("queue", {}).get("ns", 0)) for own in times),
                sum(int(own.get(part, {}).get("ns", 0)) for own in times for part in _COMPUTE),
                sum(int(version.get("inference_count", 0)) for version in found),
                sum(int(version.get("execution_count", 0)) for version in found),
            )
    except (InferenceServerException, HTTPParseError, OSError, ValueError):
        return {}
    return totals


def steps_between(before: Totals, after: Totals, requests: int) -> tuple[Step, ...]:
    steps = []
    for name in [name for name in after if name in before] if requests else ():
        queue, compute, rows, calls = (new - old for new, old in zip(after[name], before[name], strict=True))
        steps.append(Step(name, queue / requests / 1e6, compute / requests / 1e6, rows / max(calls, 1)))
    return tuple(steps)


def _ask(url: str, method: str, name: str) -> dict[str, Any]:
    scheme, _, address = url.rpartition("://")
    if scheme in ("grpc", "grpcs"):
        with grpc.InferenceServerClient(address.partition("/")[0], ssl=scheme == "grpcs") as triton:
            return getattr(triton, method)(name, as_json=True, client_timeout=_SECONDS)
    if scheme not in ("", "http", "https") or Path(url).is_dir():
        raise InferenceServerException(f"{url} is not Triton's own port")
    with http.InferenceServerClient(address, ssl=scheme == "https", network_timeout=_SECONDS) as triton:
        return getattr(triton, method)(name)
