"""Keeps the signing key and the API key in Secrets.

A Secret is never modified. A new key gets a new Secret, so that the pods of earlier versions keep their own.
"""

import base64
import os
import re
import secrets
from dataclasses import replace

from tritonbuild.errors import DeployError
from tritonbuild.gateway.settings import KEY_VARIABLE
from tritonbuild.kubernetes.cluster import Cluster
from tritonbuild.kubernetes.objects import (
    API_KEY_ENTRY,
    NO_AUTH_VARIABLE,
    SIGNING_ENTRY,
    Keys,
    Object,
    labels,
)
from tritonbuild.kubernetes.workload import Workload
from tritonbuild.repository import signing


def provide_keys(cluster: Cluster, workload: Workload, earlier: Object | None) -> Keys:
    """Create the Secrets that the pods need. `earlier` is the spec of the pods that are serving now.

    Whether the image has a gateway is not known yet, so the result always has an API key unless the user declined.
    """
    settings = workload.settings
    keys = Keys(_signing_secret(cluster, workload), None)
    if settings.api_key is False:
        return replace(keys, is_open=True)
    if settings.api_key_secret:
        read_entry(cluster, settings.api_key_secret, API_KEY_ENTRY)
        return replace(keys, api_key=settings.api_key_secret, needs_gateway=True)
    key = _users_key(settings.api_key)
    if key is None and earlier:
        if _variable(earlier, NO_AUTH_VARIABLE):
            return replace(keys, is_open=True)
        if (current := _api_key_reference(earlier)) and api_key_of(cluster, earlier):
            return replace(keys, api_key=current["name"], needs_gateway=True)
    name = _store(cluster, workload.name, API_KEY_ENTRY, (key or secrets.token_urlsafe(32)).encode())
    return replace(keys, api_key=name, needs_gateway=key is not None)


def api_key_of(cluster: Cluster, pod_spec: Object) -> str | None:
    reference = _api_key_reference(pod_spec)
    if reference is None or (reference.get("optional") and not cluster.get("Secret", reference["name"])):
        return None
    return read_entry(cluster, reference["name"], reference["key"]).decode().strip()


def requires_key(pod_spec: Object) -> bool:
    reference = _api_key_reference(pod_spec)
    return reference is not None and not reference.get("optional")


def secrets_of(pod_spec: Object) -> set[str]:
    names = {volume["secret"]["secretName"] for volume in pod_spec.get("volumes", ()) if "secret" in volume}
    return names | ({reference["name"]} if (reference := _api_key_reference(pod_spec)) else set())


def read_entry(cluster: Cluster, name: str, entry: str) -> bytes:
    secret = cluster.get("Secret", name)
    if secret is None or entry not in secret.get("data", {}):
        problem = "does not exist" if secret is None else f"has no entry '{entry}'"
        raise DeployError(
            f"The Secret '{name}' in the namespace '{cluster.namespace}' {problem}. Create it with "
            f"`kubectl -n {cluster.namespace} create secret generic {name} --from-file={entry}=FILE`."
        )
    return base64.b64decode(secret["data"][entry])


def _users_key(argument: object) -> str | None:
    key = os.environ.get(KEY_VARIABLE) or None if argument is None else argument
    if key is None:
        return None
    if not isinstance(key, str) or not re.fullmatch(r"[!-~]+", key.strip()):
        origin = f"environment variable {KEY_VARIABLE}" if argument is None else "argument `api_key`"
        raise DeployError(
            f"The {origin} is not a valid API key. Use a non-empty string of ASCII letters, digits and "
            "punctuation, without spaces."
        )
    return key.strip()


def _signing_secret(cluster: Cluster, workload: Workload) -> str | None:
    if not (signed := workload.signed_models):
        return None
    if named := workload.settings.signing_secret:
        read_entry(cluster, named, SIGNING_ENTRY)
        return named
    if not (path := signing.key_path()).is_file():
        raise DeployError(
            f"Model '{signed[0]}' is signed, but there is no signing key at {path}. Set the environment variable "
            "TRITONBUILD_KEY_FILE to the key, or name a Secret that has it with "
            "`kubernetes.deploy(signing_secret=...)`."
        )
    signing.verify_models([workload.bundle.repository.path / name for name in signed], signing.trust())
    return _store(cluster, workload.name, SIGNING_ENTRY, path.read_bytes())


def _store(cluster: Cluster, name: str, entry: str, key: bytes) -> str:
    """Return the name of a Secret with this key. The name is random, so that it reveals nothing about the key."""
    data = {entry: base64.b64encode(key).decode()}
    for secret in cluster.owned("Secret", name):
        if secret.get("data") == data:
            return secret["metadata"]["name"]
    metadata = {"generateName": f"{name}-{entry.replace('.', '-')}-", "labels": labels(name)}
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True, "data": data}
    return cluster.create(body)["metadata"]["name"]


def _api_key_reference(pod_spec: Object) -> Object | None:
    return _variable(pod_spec, KEY_VARIABLE).get("valueFrom", {}).get("secretKeyRef")


def _variable(pod_spec: Object, name: str) -> Object:
    variables = (own for container in pod_spec["containers"] for own in container.get("env", ()))
    return next((own for own in variables if own["name"] == name), {})
