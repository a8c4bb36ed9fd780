"""Reads and writes the objects in one namespace, through the official Kubernetes client."""

import json
import os
from pathlib import Path
from typing import Any

import urllib3
import yaml

from tritonbuild.errors import DeployError
from tritonbuild.host.imports import require
from tritonbuild.kubernetes.objects import Object, labels

# The API group and the plural name of each kind.
_KINDS = {
    "Deployment": ("apis/apps/v1", "deployments"),
    "ReplicaSet": ("apis/apps/v1", "replicasets"),
    "HorizontalPodAutoscaler": ("apis/autoscaling/v2", "horizontalpodautoscalers"),
    "PodDisruptionBudget": ("apis/policy/v1", "poddisruptionbudgets"),
    **{kind: ("api/v1", f"{kind.lower()}s") for kind in ("Event", "Pod", "Secret", "Service")},
}
_TIMEOUTS = (10, 60)  # For connecting and for reading, in seconds.
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Refused(DeployError):
    """The API server responded with an error."""

    status = 0


class Cluster:
    """A connection to one namespace. Creating it reads the kubeconfig, but sends no request."""

    def __init__(
        self, kubeconfig: str | os.PathLike[str] | None, context: str | None, namespace: str | None
    ) -> None:
        self._library = require("kubernetes", "kubernetes")
        self._configuration = self._library.client.Configuration()
        usual = self._load(kubeconfig, context)
        self.namespace = namespace or usual
        api = self._library.client.ApiClient(self._configuration)
        # The paths are known, so the client does not have to ask the server for them.
        self._client = self._library.dynamic.DynamicClient(api, discoverer=lambda *_: None)

    def get(self, kind: str, name: str) -> Object | None:
        found = self._send("GET", kind, name, missing_ok=True)
        return json.loads(found) if found else None

    def find(self, kind: str, **selectors: Any) -> list[Object]:
        return json.loads(self._send("GET", kind, **selectors))["items"]

    def owned(self, kind: str, name: str) -> list[Object]:
        """Return the objects of one kind that tritonbuild created for the deployment `name`."""
        return self.find(
            kind, label_selector=",".join(f"{key}={value}" for key, value in labels(name).items())
        )

    def create(self, body: Object) -> Object:
        return json.loads(self._send("POST", body["kind"], body=body, field_manager="tritonbuild"))

    def apply(self, body: Object, dry_run: bool = False) -> Object:
        """Create or update an object with server-side apply, and return the result."""
        options: dict[str, Any] = {
            "field_manager": "tritonbuild",
            "force_conflicts": True,
            "dry_run": "All" if dry_run else None,
        }
        name, content = body["metadata"]["name"], "application/apply-patch+yaml"
        return json.loads(self._send("PATCH", body["kind"], name, body=body, content_type=content, **options))

    def delete(self, kind: str, name: str) -> None:
        self._send("DELETE", kind, name, missing_ok=True, propagation_policy="Background")

    def log(self, pod: str, lines: int, previous: bool) -> str:
        query = [("tailLines", lines), ("container", "triton"), ("previous", previous)]
        return self._send("GET", "Pod", f"{pod}/log", query_params=query).decode(errors="replace")

    def tunnel(self, pod: str, port: int) -> Any:
        """Return a socket that is connected to a pod's port through the API server."""
        # `portforward` modifies the client that it is given, so it cannot share one with other threads.
        core = self._library.client.CoreV1Api(self._library.client.ApiClient(self._configuration))
        method = core.connect_get_namespaced_pod_portforward
        try:
            return self._library.stream.portforward(method, pod, self.namespace, ports=str(port)).socket(port)
        except self._library.client.ApiException as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # The library converts even this.
                raise error.__context__ from None
            raise DeployError(
                f"Cannot forward a port to the pod '{pod}': {str(error.reason).partition(' -+-+- ')[0]}. Check that "
                f"you have permission to get and create pods/portforward in the namespace '{self.namespace}'."
            ) from None

    def _send(
        self, method: str, kind: str, name: str = "", missing_ok: bool = False, **options: Any
    ) -> bytes:
        group, plural = _KINDS[kind]
        path = f"/{group}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")
        try:
            return self._client.request(
                method, path, serialize=False, _request_timeout=_TIMEOUTS, **options
            ).data
        except self._library.client.ApiException as error:
            if error.status == 404 and missing_ok:
                return b""
            refusal = Refused(self._explain(error, f"{kind} '{name}'" if name else plural))
            refusal.status = error.status
            raise refusal from None
        except urllib3.exceptions.HTTPError as error:
            raise DeployError(
                f"The Kubernetes API server at {self._configuration.host} cannot be reached: "
                f"{getattr(error, 'reason', error)}. Check that `kubectl version` works with the same kubeconfig "
                "and context."
            ) from error

    def _explain(self, error: Any, subject: str) -> str:
        try:
            reason = json.loads(error.body)["message"]
        except (ValueError, TypeError, KeyError):
            reason = error.reason
        advice = {
            401: " Log in to the cluster again, or choose another context.",
            404: " If the namespace does not exist, create it with `kubectl create namespace`.",
        }.get(error.status, "")
        return f"Kubernetes refused a request for the {subject} in the namespace '{self.namespace}': {reason}.{advice}"

    def _load(self, kubeconfig: str | os.PathLike[str] | None, context: str | None) -> str:
        """Load the credentials in the same order as kubectl, and return the context's namespace."""
        config = self._library.config
        named = os.fspath(kubeconfig or os.environ.get("KUBECONFIG", ""))
        paths = named or "~/.kube/config"
        try:
            found = config.kube_config.KubeConfigMerger(paths).config
            if found is None and not named and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(self._configuration)
                return _NAMESPACE_FILE.read_text().strip()
            if found is None:
                raise config.ConfigException("the file does not exist")
            loader = config.kube_config.KubeConfigLoader(found, context, config_base_path=None)
            loader.load_and_set(self._configuration)
        except (config.ConfigException, OSError, yaml.YAMLError, TypeError, AttributeError) as error:
            # A YAML error quotes the file, which contains credentials.
            reason = (
                error if isinstance(error, config.ConfigException | OSError) else "it is not a kubeconfig"
            )
            raise DeployError(
                f"The kubeconfig {paths} cannot be used: {reason}. Check the arguments `kubeconfig` and `context`, "
                "and the environment variable KUBECONFIG."
            ) from None
        return loader.current_context["context"].get("namespace") or "default"
