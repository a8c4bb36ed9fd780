"""Changes a deployment's objects, waits for its pods, and undoes the change if they fail."""

import contextlib
import copy
import logging
import time
from collections.abc import Iterator

from tritonbuild.errors import DeployError
from tritonbuild.kubernetes import pods
from tritonbuild.kubernetes.cluster import Cluster, Refused
from tritonbuild.kubernetes.keys import secrets_of
from tritonbuild.kubernetes.objects import Object, labels

logger = logging.getLogger(__name__)

OPTIONAL_KINDS = ("HorizontalPodAutoscaler", "PodDisruptionBudget")
KINDS = ("Deployment", "Service", *OPTIONAL_KINDS)
_REVISION, _HASH = "deployment.kubernetes.io/revision", "pod-template-hash"
# A Service refuses connections until the nodes have learned of its first ready pod, which they do about once a second.
_ROUTING_SECONDS = 2


class Superseded(DeployError):
    """Someone else has changed the Deployment, so this process must not undo anything."""


def is_ours(found: Object, name: str) -> bool:
    return labels(name).items() <= found["metadata"].get("labels", {}).items()


def existing(cluster: Cluster, name: str) -> dict[str, Object]:
    """Return the objects that have this name, by kind, whoever created them."""
    found = {}
    for kind in KINDS:
        try:
            found[kind] = cluster.get(kind, name)
        except Refused as error:
            # A user who never asks for an optional kind does not need permission for it.
            if error.status != 403 or kind not in OPTIONAL_KINDS:
                raise
    return {kind: own for kind, own in found.items() if own}


def replica_sets(cluster: Cluster, deployment: Object) -> list[Object]:
    """Return the ReplicaSets of a Deployment, which are its versions, with the newest first."""
    found = [
        own
        for own in cluster.owned("ReplicaSet", deployment["metadata"]["name"])
        if any(
            owner["uid"] == deployment["metadata"]["uid"]
            for owner in own["metadata"].get("ownerReferences", ())
        )
    ]
    return sorted(found, key=lambda own: -int(own["metadata"].get("annotations", {}).get(_REVISION, 0)))


def template_of(owner: Object) -> Object:
    """Return the pod template of a Deployment or ReplicaSet, in a form in which the two can be compared."""
    template = copy.deepcopy(owner["spec"]["template"])
    template["metadata"]["labels"].pop(_HASH, None)
    return template


def restorable(kind: str, found: Object) -> Object:
    """Return an object that was read from the cluster in the form for applying it."""
    name = found["metadata"]["name"]
    metadata = {"name": name, "labels": labels(name)}
    return {"apiVersion": found["apiVersion"], "kind": kind, "metadata": metadata, "spec": found["spec"]}


def roll_out(cluster: Cluster, wanted: list[Object], before: dict[str, Object]) -> None:
    """Replace the objects in `before`, which is keyed by kind, and restore them on failure.

    `wanted` starts with the Deployment.
    """
    name, touched = wanted[0]["metadata"]["name"], []
    known = {own["metadata"]["name"] for own in cluster.owned("ReplicaSet", name)}
    try:
        applied = []
        for body in wanted:
            touched.append(body["kind"])
            applied.append(cluster.apply(body))
        for kind in sorted(before.keys() - touched):
            logger.warning("Removing the %s '%s', which this deployment does not ask for.", kind, name)
            touched.append(kind)
            cluster.delete(kind, name)
        _wait(cluster, applied[0])
        if not before.get("Deployment", {}).get("status", {}).get("availableReplicas"):
            time.sleep(_ROUTING_SECONDS)
    except Superseded:
        raise
    except BaseException:
        with tidying(name):
            _undo(cluster, name, touched, before, known)
        raise


def remove_unused(cluster: Cluster, name: str) -> None:
    """Delete the Secrets that no version uses, and any candidate pods that a killed process left behind."""
    deployment = cluster.get("Deployment", name)
    versions = (
        [deployment, *replica_sets(cluster, deployment)] if deployment and is_ours(deployment, name) else []
    )
    specs = [version["spec"]["template"]["spec"] for version in versions]
    for pod in cluster.owned("Pod", name):
        if pod["metadata"].get("ownerReferences"):
            continue
        if pod["status"].get("phase") in ("Failed", "Succeeded"):
            cluster.delete("Pod", pod["metadata"]["name"])
        elif not pods.is_leaving(pod):  # It belongs to a deployment that is in progress.
            specs.append(pod["spec"])
    used = set().union(*map(secrets_of, specs))
    for secret in cluster.owned("Secret", name):
        if secret["metadata"]["name"] not in used:
            cluster.delete("Secret", secret["metadata"]["name"])


@contextlib.contextmanager
def tidying(name: str) -> Iterator[None]:
    """Turn an error into a warning, so that it does not hide the outcome of the deployment."""
    try:
        yield
    except DeployError as error:
        logger.warning("The cleanup of '%s' is incomplete, so check it with kubectl. %s", name, error)


def _undo(
    cluster: Cluster, name: str, touched: list[str], before: dict[str, Object], known: set[str]
) -> None:
    logger.info("Undoing the changes to '%s'", name)
    for kind in reversed(touched):  # The Deployment is the last.
        if kind in before:
            restored = cluster.apply(restorable(kind, before[kind]))
        else:
            cluster.delete(kind, name)
    if touched and "Deployment" in before:
        # Only wait if the earlier pods were healthy, because they may be the reason for this update.
        if before["Deployment"]["status"].get("availableReplicas"):
            _wait(cluster, restored)
        # Forget the version that failed, so that a rollback never chooses it.
        for version in replica_sets(cluster, restored):
            if version["metadata"]["name"] not in known:
                cluster.delete("ReplicaSet", version["metadata"]["name"])


def _wait(cluster: Cluster, applied: Object) -> None:
    """Wait until only pods of the applied version get traffic. Each pod has the Deployment's progress deadline."""
    name, seconds = applied["metadata"]["name"], applied["spec"]["progressDeadlineSeconds"]
    progress, most_ready = pods.Progress(), -1
    # A crash from before this rollout says nothing about it.
    crashed = {pod["metadata"]["uid"] for pod in cluster.owned("Pod", name) if pods.failure(pod)}
    while True:
        for _ in pods.polling(seconds):
            deployment, current, others = _observe(cluster, applied)
            current = [pod for pod in current if pods.is_ready(pod) or not _has_ended(pod)]
            starting = [pod for pod in current if not pods.is_ready(pod)]
            for pod in starting:
                if pod["metadata"]["uid"] not in crashed and (problem := pods.failure(pod)):
                    raise pods.pod_error(cluster, pod, f"A pod of '{name}' {problem}")
            ready, wanted = len(current) - len(starting), deployment["spec"]["replicas"]
            is_observed = (
                deployment["status"].get("observedGeneration", 0) >= applied["metadata"]["generation"]
            )
            if is_observed and ready >= wanted and not others:
                return
            doing = f", and one is {pods.activity(starting[0])}" if starting else ""
            progress.report(f"Rolling out '{name}': {ready} of {wanted} pods are ready{doing}")
            if ready > most_ready:
                most_ready = ready
                break
        else:
            if starting:
                raise pods.pod_error(
                    cluster, starting[0], f"A pod of '{name}' {pods.too_slow(starting[0], seconds)}"
                )
            reasons = " ".join(own.get("message", "") for own in deployment["status"].get("conditions", ()))
            raise DeployError(f"The rollout of '{name}' made no progress for {seconds} s. {reasons}")


def _observe(cluster: Cluster, applied: Object) -> tuple[Object, list[Object], list[Object]]:
    """Return the Deployment, the pods of the applied version, and the pods of other versions that are still live."""
    name = applied["metadata"]["name"]
    deployment = cluster.get("Deployment", name)
    if deployment is None or template_of(deployment) != template_of(applied):
        raise Superseded(
            f"The Deployment '{name}' was changed or deleted by someone else during the rollout, so it is left as "
            "they set it. Deploy again if you want to replace their change."
        )
    versions = {own["metadata"]["labels"][_HASH]: own for own in replica_sets(cluster, deployment)}
    hashes = [key for key, version in versions.items() if template_of(version) == template_of(applied)]
    current, others = [], []
    for pod in cluster.owned("Pod", name):
        key = pod["metadata"]["labels"].get(_HASH)
        if key in hashes and not pods.is_leaving(pod):
            current.append(pod)
        elif key in versions and not pods.is_leaving(pod) and not _has_ended(pod):
            others.append(pod)
    return deployment, current, others


def _has_ended(pod: Object) -> bool:
    """Whether a pod was evicted. The Deployment replaces such a pod, but does not delete it."""
    return pod["status"].get("phase") in ("Failed", "Succeeded")
