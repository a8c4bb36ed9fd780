"""Writes the Kubernetes objects for a workload, as dicts."""

import json
from dataclasses import dataclass
from typing import Any

from tritonbuild.gateway.settings import KEY_VARIABLE
from tritonbuild.kubernetes.workload import Workload

Object = dict[str, Any]

MANAGED_BY, NAME = "app.kubernetes.io/managed-by", "app.kubernetes.io/name"
# The Service selects pods by this label. A candidate pod does not have it.
SERVES = "tritonbuild/serves"
MODELS = "tritonbuild/models"  # An annotation on each pod that lists the models that clients call.
NO_AUTH_VARIABLE = "TRITONBUILD_NO_AUTH"
SIGNING_ENTRY, API_KEY_ENTRY = "signing.key", "api-key"
HTTP_PORT, GRPC_PORT, HEALTH_PORT = 8000, 8001, 8003
QUEUE_METRIC = "triton_queue_microseconds"
# A pod that is being removed keeps serving for this long, while the nodes stop sending it new connections and callers
# renew the ones that they have.
DRAIN_SECONDS = 10
_EXIT_SECONDS = 30  # The image finishes its running requests within 25 seconds.
_USER = 1000


@dataclass(frozen=True)
class Keys:
    """The names of the Secrets that the pods use.

    Attributes:
        needs_gateway: Whether the image must have a gateway, because only a gateway checks the API key.
        is_open: Whether a gateway may run without an API key.
    """

    signing: str | None
    api_key: str | None
    needs_gateway: bool = False
    is_open: bool = False


def labels(name: str) -> dict[str, str]:
    return {NAME: name, MANAGED_BY: "tritonbuild"}


def standard_objects(workload: Workload, keys: Keys) -> list[Object]:
    """Return the Deployment, followed by the Service and the optional objects."""
    name, settings = workload.name, workload.settings
    deployment: Object = {
        # An autoscaler owns the number of replicas. Applying a fixed number would undo its work.
        **({"replicas": settings.replicas or 1} if settings.max_replicas is None else {}),
        "selector": {"matchLabels": {SERVES: name}},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "progressDeadlineSeconds": settings.startup_timeout,
        "template": {
            "metadata": {"labels": {**labels(name), SERVES: name}, "annotations": _annotations(workload)},
            "spec": _pod(workload, keys),
        },
    }
    ports = [
        {"name": key, "port": port, "targetPort": key}
        for key, port in (("http", HTTP_PORT), ("grpc", GRPC_PORT))
    ]
    found = [
        _object(workload, "apps/v1", "Deployment", deployment),
        _object(workload, "v1", "Service", {"selector": {SERVES: name}, "ports": ports}),
    ]
    if settings.max_replicas is not None:
        target = {"type": "AverageValue", "averageValue": str(1000 * settings.queue_ms)}
        scaler = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "minReplicas": settings.replicas or 1,
            "maxReplicas": settings.max_replicas,
            "metrics": [{"type": "Pods", "pods": {"metric": {"name": QUEUE_METRIC}, "target": target}}],
        }
        found.append(_object(workload, "autoscaling/v2", "HorizontalPodAutoscaler", scaler))
    return found + _budget(workload)


def kserve_objects(workload: Workload, keys: Keys) -> list[Object]:
    settings, pod = workload.settings, _pod(workload, keys)
    # KServe expects this name, and routes requests to the container's first port.
    pod["containers"][0].update(name="kserve-container", ports=[{"containerPort": HTTP_PORT}])
    predictor = {
        "minReplicas": settings.replicas or 1,
        "maxReplicas": settings.max_replicas or settings.replicas or 1,
        "labels": {SERVES: workload.name},
        "annotations": _annotations(workload),
        **pod,
    }
    service = _object(workload, "serving.kserve.io/v1beta1", "InferenceService", {"predictor": predictor})
    # Knative, which KServe's other mode uses, does not allow a preStop hook.
    service["metadata"]["annotations"] = {"serving.kserve.io/deploymentMode": "Standard"}
    return [service, *_budget(workload)]


def _object(workload: Workload, version: str, kind: str, spec: Object) -> Object:
    place = {"namespace": workload.settings.namespace} if workload.settings.namespace else {}
    metadata = {"name": workload.name, **place, "labels": labels(workload.name)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _budget(workload: Workload) -> list[Object]:
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {SERVES: workload.name}}}
    wanted = workload.settings.disruption_budget
    return [_object(workload, "policy/v1", "PodDisruptionBudget", spec)] if wanted else []


def _annotations(workload: Workload) -> dict[str, str]:
    return {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(HEALTH_PORT),
        "prometheus.io/path": "/metrics",
        MODELS: json.dumps(list(workload.bundle.members)),
    }


def _pod(workload: Workload, keys: Keys) -> Object:
    settings = workload.settings
    volumes: list[Object] = [
        {"name": "tmp", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": workload.size.shm}},
    ]
    mounts: list[Object] = [{"name": "tmp", "mountPath": "/tmp"}, {"name": "shm", "mountPath": "/dev/shm"}]
    if keys.signing:
        entries = [{"key": SIGNING_ENTRY, "path": SIGNING_ENTRY}]
        secret = {"secretName": keys.signing, "items": entries, "defaultMode": 0o440}
        volumes.append({"name": "signing-key", "secret": secret})
        mounts.append({"name": "signing-key", "mountPath": "/run/secrets/tritonbuild", "readOnly": True})
    gpu_nodes = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    optional = {
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "nodeSelector": dict(settings.node_selector),
        "tolerations": [gpu_nodes] if workload.size.gpus else [],
    }
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": DRAIN_SECONDS + _EXIT_SECONDS,
        "securityContext": {
            "runAsNonRoot": True,
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _USER),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **_without_empty(optional),
        "containers": [{**_container(workload, keys), "volumeMounts": mounts}],
        "volumes": volumes,
    }


def _container(workload: Workload, keys: Keys) -> Object:
    settings, size = workload.settings, workload.size
    variables: list[Object] = [
        {"name": name, "value": _literal(value)} for name, value in settings.environment.items()
    ]
    if keys.is_open:
        variables.append({"name": NO_AUTH_VARIABLE, "value": "1"})
    elif keys.api_key:
        entry = {"name": keys.api_key, "key": API_KEY_ENTRY, "optional": not keys.needs_gateway}
        variables.append({"name": KEY_VARIABLE, "valueFrom": {"secretKeyRef": entry}})
    gpus = {"nvidia.com/gpu": str(size.gpus)} if size.gpus else {}
    # The estimate can be too low, so only an amount that the user chose becomes a limit.
    limits = {**({"memory": size.memory} if settings.memory else {}), **gpus}
    requests = {"cpu": size.cpu, "memory": size.memory, **gpus}
    ports = {"http": HTTP_PORT, **({} if keys.needs_gateway else {"grpc": GRPC_PORT}), "health": HEALTH_PORT}
    # Only a gateway has this route on the HTTP port, so an image that would ignore the key never becomes ready.
    startup_port = HTTP_PORT if keys.needs_gateway else HEALTH_PORT
    return _without_empty(
        {
            "name": "triton",
            "image": settings.image,
            "args": [_literal(word) for word in settings.args],
            "env": variables,
            "envFrom": [{"secretRef": {"name": name}} for name in settings.env_secrets],
            "ports": [{"name": name, "containerPort": port} for name, port in ports.items()],
            "resources": _without_empty({"requests": requests, "limits": limits}),
            "startupProbe": _probe("ready", startup_port, period=1, failures=settings.startup_timeout),
            "readinessProbe": _probe("ready", HEALTH_PORT, period=2, failures=2),
            "livenessProbe": _probe("live", HEALTH_PORT, period=10, failures=3),
            "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(DRAIN_SECONDS)]}}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
    )


def _probe(route: str, port: int, period: int, failures: int) -> Object:
    request = {"path": f"/health/{route}", "port": port}
    return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}


def _literal(text: str) -> str:
    """Escape a text, because Kubernetes replaces `$(NAME)` with a variable's value and `$$` with `$`."""
    return text.replace("$", "$$")


def _without_empty(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value}
