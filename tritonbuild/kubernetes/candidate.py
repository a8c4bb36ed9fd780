"""Proves a new version in a candidate pod, which the Service does not select, before it gets any traffic."""

import copy
import logging
from dataclasses import dataclass

from tritonbuild.client.sync import Client
from tritonbuild.deploy.replay import replay
from tritonbuild.errors import DeployError, InferenceError, ParityError, TritonBuildError
from tritonbuild.kubernetes import pods
from tritonbuild.kubernetes.cluster import Cluster
from tritonbuild.kubernetes.forwarding import PodClient
from tritonbuild.kubernetes.objects import HEALTH_PORT, SERVES, Object
from tritonbuild.kubernetes.workload import Workload
from tritonbuild.parity.policy import Tolerances
from tritonbuild.repository.report import Check

logger = logging.getLogger(__name__)

_REPLAY_SECONDS = 1800  # If this process is killed, the candidate ends by itself this long after its start.
_REMOVAL_SECONDS = 30


@dataclass
class Candidate:
    """One pod of the new version. Leaving the `with` block removes it."""

    cluster: Cluster
    workload: Workload
    name: str
    is_pulled: bool = True

    def __enter__(self) -> "Candidate":
        return self

    def __exit__(self, *exception: object) -> None:
        self._remove()

    def start(self, template: Object) -> Object:
        """Run the pod template, and return the pod when it is ready."""
        # Ask the registry, because a node may have an older image under the same tag.
        pod = self._run(template, "Always")
        if pods.waiting_reason(pod) in pods.PULL_ERRORS:
            # A local cluster often has images that were loaded onto its nodes and are in no registry.
            self._remove()
            pod, self.is_pulled = self._run(template, "IfNotPresent"), False
        if pods.container_status(pod).get("ready"):
            return pod
        problem = pods.failure(pod) or pods.too_slow(pod, self.workload.settings.startup_timeout)
        raise pods.pod_error(
            self.cluster, pod, f"A pod with the image {self.workload.settings.image} {problem}"
        )

    def replay(self, pod: Object, tolerance: Tolerances) -> list[Check]:
        bundle, checks = self.workload.bundle, []
        for model in bundle.members:
            logger.info("Checking the outputs of model '%s' in the candidate pod", model)
            try:
                with PodClient(
                    f"http://{self.name}", self.cluster, lambda: [pod], model, timeout=300
                ) as client:
                    self._require_same_signature(client)
                    on_gpu = self.workload.size.gpus > 0
                    checks.append(
                        replay(client, bundle.repository, on_gpu, tolerance, function="kubernetes.deploy")
                    )
            except (ParityError, InferenceError, DeployError) as error:
                raise pods.pod_error(self.cluster, pod, self._explain(model, error)) from error
        return checks

    def exact_image(self, pod: Object) -> str | None:
        """Return a name that always refers to the candidate's image, or None if no registry has that image."""
        image, found = self.workload.settings.image, image_id(pod)
        if "@" in image:
            return image
        if not self.is_pulled or "@" not in found:
            return None
        repository, _, digest = found.partition("@")
        # A node that has the same image under several names may report another one.
        is_same = f"/{repository}".endswith(f"/{image}") or f"/{repository}".endswith(
            f"/{image.rpartition(':')[0]}"
        )
        return f"{image}@{digest}" if is_same else found

    def _require_same_signature(self, client: Client) -> None:
        """Reject another model under the same name. The replay would skip it, because no example fits it."""
        repository, served = self.workload.bundle.repository, client.signature
        if repository.report(client.name) is None:  # Triton may have completed a handwritten config.
            return
        expected = repository.signature(client.name)
        if (served.inputs, served.outputs) != (expected.inputs, expected.outputs):
            raise DeployError(
                f"Model '{client.name}' in the image {self.workload.settings.image} has other inputs or outputs than "
                f"in the repository. Build the image from this repository.\nIn the image:\n{served}\n"
                f"In the repository:\n{expected}"
            )

    def _explain(self, model: str, error: TritonBuildError) -> str:
        if getattr(error, "status", None) != 404 and "unknown model" not in str(error):
            return str(error)
        return (
            f"The image {self.workload.settings.image} does not have the model '{model}'. Build the image from this "
            "repository, or list the models that it has with `kubernetes.deploy(models=...)`."
        )

    def _run(self, template: Object, pull_policy: str) -> Object:
        """Create the pod, and return it when it is ready, has failed or has run out of time."""
        seconds = self.workload.settings.startup_timeout
        metadata, spec = copy.deepcopy(template["metadata"]), copy.deepcopy(template["spec"])
        del metadata["labels"][SERVES]
        spec.update(
            restartPolicy="Never",
            terminationGracePeriodSeconds=1,
            activeDeadlineSeconds=seconds + _REPLAY_SECONDS,
        )
        # Nothing ever opens this gate, so the pod also stays out of any Service that the user has added.
        spec["readinessGates"] = [{"conditionType": "tritonbuild/never"}]
        container = next(own for own in spec["containers"] if own["name"] == "triton")
        container.update(imagePullPolicy=pull_policy, lifecycle={})
        # An image without a gateway must start here, so that the error can say what it lacks.
        container["startupProbe"]["httpGet"]["port"] = HEALTH_PORT
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": {**metadata, "name": self.name}, "spec": spec}
        pod, progress = self.cluster.create(body), pods.Progress()
        for _ in pods.polling(seconds):
            if (found := self.cluster.get("Pod", self.name)) is None:
                raise DeployError(
                    f"The candidate pod '{self.name}' was deleted while it started. Deploy again."
                )
            if pods.container_status(pod := found).get("ready") or pods.failure(pod):
                break
            progress.report(f"Starting a candidate pod, which is {pods.activity(pod)}")
        return pod

    def _remove(self) -> None:
        """Delete the pod, and wait until its resources are free for the next one."""
        self.cluster.delete("Pod", self.name)
        for _ in pods.polling(_REMOVAL_SECONDS):
            if self.cluster.get("Pod", self.name) is None:
                return


def image_id(pod: Object) -> str:
    return pods.container_status(pod)["imageID"].rpartition("://")[2]
