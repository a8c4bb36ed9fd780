"""Waits for pods, and explains why one has failed."""

import contextlib
import logging
import time
from collections.abc import Iterator

from tritonbuild.errors import DeployError
from tritonbuild.kubernetes.cluster import Cluster
from tritonbuild.kubernetes.objects import Object

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.3
_LOG_LINES = 40
_CHECK_THE_IMAGE = (
    "Check that the image has been pushed under that name. For a private registry, name the Secret with its "
    "credentials in `kubernetes.deploy(pull_secrets=...)`."
)
PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")
# The reasons for a waiting container that more waiting would not change, and the advice for each.
_FATAL = {
    **dict.fromkeys((*PULL_ERRORS, "InvalidImageName", "ErrImageNeverPull"), _CHECK_THE_IMAGE),
    **dict.fromkeys(("CreateContainerConfigError", "CreateContainerError", "RunContainerError"), ""),
}


def container_status(pod: Object) -> Object:
    return next((own for own in pod["status"].get("containerStatuses", ()) if own["name"] == "triton"), {})


def waiting_reason(pod: Object) -> str:
    return container_status(pod).get("state", {}).get("waiting", {}).get("reason", "")


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod: Object) -> bool:
    return not is_leaving(pod) and _condition(pod, "Ready").get("status") == "True"


def failure(pod: Object) -> str | None:
    """Return why a pod has failed, as the rest of a sentence about it, or None if it may still start."""
    status = container_status(pod)
    state = status.get("state", {})
    if ended := state.get("terminated") or status.get("lastState", {}).get("terminated"):
        if ended.get("reason") == "OOMKilled":
            return "ran out of memory. Give it more with `kubernetes.deploy(memory=...)`."
        return f"exited with status {ended['exitCode']}. {ended.get('message', '')}".strip()
    if (reason := waiting_reason(pod)) in _FATAL:
        return f"cannot start ({reason}): {state['waiting'].get('message')}. {_FATAL[reason]}".strip()
    if pod["status"].get("phase") == "Failed":
        return f"was stopped: {pod['status'].get('message') or pod['status'].get('reason')}"
    return None


def activity(pod: Object) -> str:
    """Describe what a pod that is not ready is waiting for."""
    if (scheduling := _condition(pod, "PodScheduled")).get("status") != "True":
        return (
            f"waiting for a node: {scheduling['message']}"
            if "message" in scheduling
            else "waiting for a node"
        )
    return (
        "loading the models" if "running" in container_status(pod).get("state", {}) else "pulling the image"
    )


def evidence(cluster: Cluster, pod: Object) -> str:
    """Return a pod's events and the end of its log, as far as they can be read."""
    name, lines = pod["metadata"]["name"], []
    with contextlib.suppress(DeployError):
        events = cluster.find("Event", field_selector=f"involvedObject.uid={pod['metadata']['uid']}")
        lines += [f"Events of the pod {name}:"]
        lines += [f"  {event.get('reason')}: {event.get('message')}" for event in events]
    with contextlib.suppress(DeployError):
        status = container_status(pod)
        has_restarted = bool(status.get("restartCount")) and "running" in status.get("state", {})
        if log := cluster.log(name, _LOG_LINES, previous=has_restarted).splitlines():
            lines += [f"End of the log of the pod {name}:", *(f"  {line}" for line in log)]
    return "\n".join(lines)


def pod_error(cluster: Cluster, pod: Object, problem: str) -> DeployError:
    return DeployError(f"{problem}\n{evidence(cluster, pod)}".strip())


def too_slow(pod: Object, seconds: float) -> str:
    advice = "To wait longer, use `kubernetes.deploy(startup_timeout=...)`."
    if _condition(pod, "PodScheduled").get("status") != "True":
        advice = (
            "An update needs room for one more pod. Add a node, or request less with the arguments `cpu`, `memory` "
            "and `gpus`."
        )
    return f"was not ready after {seconds} s. It was still {activity(pod).rstrip('.')}. {advice}"


def polling(seconds: float) -> Iterator[None]:
    """Yield at short intervals until the time is up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_SECONDS)


class Progress:
    """Logs each state once, however often it is reported."""

    def __init__(self) -> None:
        self._last = ""

    def report(self, state: str) -> None:
        if state != self._last:
            logger.info("%s", state)
        self._last = state


def _condition(pod: Object, kind: str) -> Object:
    return next((own for own in pod["status"].get("conditions", ()) if own["type"] == kind), {})
