"""`Deployment`, which calls, rolls back and deletes a deployment."""

import json
import logging
import os

from tritonbuild.client.sync import Client
from tritonbuild.errors import DeployError
from tritonbuild.kubernetes import pods, rollout
from tritonbuild.kubernetes.cluster import Cluster
from tritonbuild.kubernetes.forwarding import PodClient
from tritonbuild.kubernetes.keys import requires_key
from tritonbuild.kubernetes.objects import HTTP_PORT, MODELS, SERVES, Object
from tritonbuild.kubernetes.settings import check_text
from tritonbuild.repository.report import Check

logger = logging.getLogger(__name__)

_REMOVAL_SECONDS = 60


class Deployment:
    """Models that run on Kubernetes.

    `deploy` returns a `Deployment`. You can also create one by name, in any process, to use a deployment that already
    exists. Creating the object reads the kubeconfig, but sends no request.

    Args:
        name: The name of the deployment.
        namespace: Its namespace. By default, it is the namespace of the context, or else "default".
        kubeconfig: The path of the kubeconfig. By default, it is found in the same way as by kubectl.
        context: The context to use. By default, it is the kubeconfig's current context.

    Attributes:
        name: The name of the Deployment and its Service.
        namespace: Their namespace.
        url: The address of the Service for callers inside the cluster.
        checks: The result of the replay for each model that `deploy` just deployed. The list is empty for a
            `Deployment` that you created by name.

    Raises:
        DeployError: A name is not valid, or the kubeconfig cannot be read.

    Examples:
        >>> kubernetes.Deployment("ranker", namespace="search").url
        'http://ranker.search.svc:8000'
    """

    def __init__(
        self,
        name: str,
        *,
        namespace: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
    ) -> None:
        check_text("name", name)
        if namespace is not None:
            check_text("namespace", namespace)
        self._cluster = Cluster(kubeconfig, context, namespace)
        self.name = name
        self.namespace = self._cluster.namespace
        self.url = f"http://{name}.{self.namespace}.svc:{HTTP_PORT}"
        self.checks: list[Check] = []

    def __repr__(self) -> str:
        return f"Deployment({self.name!r}, namespace={self.namespace!r})"

    def client(self, name: str | None = None, *, timeout: float | None = 300.0) -> Client:
        """Create a `Client` for one of the deployed models.

        The client forwards a port through the API server, so it works wherever kubectl does. It calls one ready pod
        over HTTP, sends that pod's API key, and moves to another pod during an update. Use it for tests and
        occasional calls. Production traffic should go to the Service at `url`.

        Args:
            name: The model to call. The default is the only model that no other model calls, or else the one that
                is named "model".
            timeout: The default time limit for each request, in seconds. None means no limit.

        Returns:
            A `Client` with the same interface as the client of a local server.

        Raises:
            DeployError: The deployment does not exist, or `name` is omitted and there is no default model.
        """
        models = deployed_models(self)
        if name is None and len(models) > 1 and "model" not in models:
            raise DeployError(
                f"The deployment '{self.name}' has several models. "
                f"Set the argument `name` to one of: {', '.join(models)}."
            )
        default = "model" if "model" in models else models[0]
        return PodClient(self.url, self._cluster, self._ready_pods, name or default, timeout)

    def rollback(self) -> None:
        """Go back to the previous version, and wait until only its pods get traffic.

        This restores the previous image, keys, resources and environment. The number of replicas, the autoscaler
        and the disruption budget stay as they are. The version that is replaced becomes the previous version, so a
        second rollback returns to it.

        Raises:
            DeployError: The deployment does not exist, tritonbuild did not create it, it has no previous version,
                or the previous version's pods did not start. The current version then keeps serving.
        """
        current = self._read()
        earlier = map(rollout.template_of, rollout.replica_sets(self._cluster, current))
        previous = next(
            (own for own in earlier if _version(own) != _version(rollout.template_of(current))), None
        )
        if previous is None:
            raise DeployError(
                f"The deployment '{self.name}' has no previous version to go back to. Deploy the image that you "
                "want instead."
            )
        if requires_key(current["spec"]["template"]["spec"]) and not requires_key(previous["spec"]):
            logger.warning("The previous version of '%s' accepts callers without an API key.", self.name)
        wanted = rollout.restorable(
            "Deployment", {**current, "spec": {**current["spec"], "template": previous}}
        )
        rollout.roll_out(self._cluster, [wanted], {"Deployment": current})

    def delete(self) -> None:
        """Delete the Deployment, Service, autoscaler, disruption budget and Secrets that tritonbuild created.

        This waits until the pods have finished their requests. Secrets that you created are kept, and so is any
        other object with the same name. It is safe to call this more than once.

        Raises:
            DeployError: tritonbuild did not create the Deployment, or a request to Kubernetes failed.
        """
        cluster, found = self._cluster, rollout.existing(self._cluster, self.name)
        if "Deployment" in found:
            self._require_ours(found["Deployment"])
        for kind, own in found.items():
            if rollout.is_ours(own, self.name):
                cluster.delete(kind, self.name)
        for kind in ("Pod", "Secret"):
            for own in cluster.owned(kind, self.name):
                if not own["metadata"].get("ownerReferences"):
                    cluster.delete(kind, own["metadata"]["name"])
        for _ in pods.polling(_REMOVAL_SECONDS):
            if not cluster.owned("Pod", self.name):
                return

    def _read(self) -> Object:
        found = self._cluster.get("Deployment", self.name)
        if found is None:
            raise DeployError(
                f"There is no deployment '{self.name}' in the namespace '{self.namespace}'. Check the name, the "
                "namespace and the context."
            )
        self._require_ours(found)
        return found

    def _require_ours(self, found: Object) -> None:
        if not rollout.is_ours(found, self.name):
            raise DeployError(
                f"tritonbuild did not create the Deployment '{self.name}' in the namespace '{self.namespace}', so it "
                "is left as it is. Check the name and the namespace, or manage it with kubectl."
            )

    def _ready_pods(self) -> list[Object]:
        serving = self._cluster.find("Pod", label_selector=f"{SERVES}={self.name}")
        if ready := list(filter(pods.is_ready, serving)):
            return ready
        raise DeployError(
            f"The deployment '{self.name}' has no pod that is ready. To see why, run "
            f"`kubectl -n {self.namespace} describe pods -l {SERVES}={self.name}`."
        )


def deployed_models(deployment: Deployment) -> list[str]:
    """Return the models that clients call, without those that only other models call."""
    annotations = deployment._read()["spec"]["template"]["metadata"].get("annotations", {})
    return list(json.loads(annotations.get(MODELS, '["model"]')))


def _version(template: Object) -> object:
    """Return what distinguishes one version from another. A restart by kubectl does not."""
    annotations = template["metadata"].get("annotations", {})
    return template["spec"], {
        key: value for key, value in annotations.items() if key.startswith("tritonbuild/")
    }
