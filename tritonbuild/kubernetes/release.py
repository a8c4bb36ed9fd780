"""The steps of a deployment: check, prove in a candidate pod, roll out, and clean up."""

import logging
import secrets
from dataclasses import replace

from tritonbuild.errors import DeployError, InferenceError
from tritonbuild.kubernetes import rollout
from tritonbuild.kubernetes.candidate import Candidate, image_id
from tritonbuild.kubernetes.cluster import Cluster
from tritonbuild.kubernetes.forwarding import has_gateway
from tritonbuild.kubernetes.keys import provide_keys
from tritonbuild.kubernetes.objects import API_KEY_ENTRY, Keys, Object, standard_objects
from tritonbuild.kubernetes.workload import Workload
from tritonbuild.parity.policy import Tolerances
from tritonbuild.repository.report import Check

logger = logging.getLogger(__name__)


def release(cluster: Cluster, workload: Workload, replay: bool, tolerance: Tolerances) -> list[Check]:
    name = workload.name
    before = _earlier_objects(cluster, workload)
    earlier = before["Deployment"]["spec"]["template"]["spec"] if "Deployment" in before else None
    try:
        keys = provide_keys(cluster, workload, earlier)
        # The server's dry run finds refusals early, and adds what others have set on the Deployment's pods.
        merged = [cluster.apply(body, dry_run=True) for body in standard_objects(workload, keys)]
        with Candidate(
            cluster, workload, f"{name[:46].rstrip('-')}-candidate-{secrets.token_hex(3)}"
        ) as candidate:
            pod = candidate.start(merged[0]["spec"]["template"])
            settled = _settle_api_key(cluster, workload, keys, pod)
            checks = candidate.replay(pod, tolerance) if replay else []
        before = _earlier_objects(cluster, workload)  # An autoscaler may have acted in the meantime.
        wanted = standard_objects(workload, settled)
        _pin_image(wanted[0], candidate, pod)
        wanted[0]["spec"]["replicas"] = _replicas(workload, before.get("Deployment"))
        rollout.roll_out(cluster, wanted, before)
    finally:
        with rollout.tidying(name):
            rollout.remove_unused(cluster, name)
    if settled.needs_gateway and not keys.needs_gateway:
        logger.warning(
            "The image has a gateway, so an API key was generated, and callers must send it. To print it, run "
            "`kubectl -n %s get secret %s -o jsonpath='{.data.%s}' | base64 -d`.",
            *(cluster.namespace, keys.api_key, API_KEY_ENTRY),
        )
    return checks


def _earlier_objects(cluster: Cluster, workload: Workload) -> dict[str, Object]:
    """Return the deployment's objects by kind. Raises `DeployError` if one would replace someone else's."""
    name, found = workload.name, rollout.existing(cluster, workload.name)
    ours = {kind: own for kind, own in found.items() if rollout.is_ours(own, name)}
    for kind in (body["kind"] for body in standard_objects(workload, Keys(None, None))):
        if kind in found and kind not in ours:
            raise DeployError(
                f"The namespace '{cluster.namespace}' already has a {kind} named '{name}' that tritonbuild did not "
                "create. Choose another name with `kubernetes.deploy(name=...)`, or delete that object."
            )
    return ours


def _settle_api_key(cluster: Cluster, workload: Workload, keys: Keys, pod: Object) -> Keys:
    """Keep the API key if the image checks it, and drop it if nobody asked for it."""
    if keys.is_open:
        return keys
    try:
        if has_gateway(cluster, pod):
            return replace(keys, needs_gateway=True)
    except InferenceError as error:
        raise DeployError(f"The candidate pod could not be checked. {error}") from error
    if keys.needs_gateway:
        raise DeployError(
            f"An API key is set, by an argument, by the environment variable TRITONBUILD_API_KEY or by the previous "
            f"version, but the image {workload.settings.image} has no gateway to check it. Build the image with "
            "`tb.containerize(gateway=True)`, or serve it without a key with `kubernetes.deploy(api_key=False)`."
        )
    return replace(keys, api_key=None)


def _pin_image(deployment: Object, candidate: Candidate, pod: Object) -> None:
    """Make the pods run the image that was proven, even if its tag is pushed again."""
    template = deployment["spec"]["template"]
    container = template["spec"]["containers"][0]
    container["imagePullPolicy"] = "IfNotPresent"
    if exact := candidate.exact_image(pod):
        container["image"] = exact
        return
    # Without this, another image under the same tag would not change the Deployment or replace its pods.
    template["metadata"]["annotations"]["tritonbuild/image-id"] = image_id(pod)
    logger.warning(
        "The image %s could not be pulled, so the copy on the node is used. If you load another image under this "
        "tag, new pods will run it unchecked, and a rollback cannot restore this one.",
        container["image"],
    )


def _replicas(workload: Workload, earlier: Object | None) -> int:
    """Return the number of pods. It is always set, because Kubernetes resets a number that is no longer applied."""
    settings = workload.settings
    current = earlier["spec"]["replicas"] if earlier else 1
    if settings.max_replicas is not None:
        return min(max(current, settings.replicas or 1), settings.max_replicas)
    return settings.replicas or current or 1
