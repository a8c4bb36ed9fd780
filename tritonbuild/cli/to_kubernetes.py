"""Runs the `deploy`, `rollback` and `delete` commands for Kubernetes. `given` holds a command's parameters."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import typer

from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.output import print_json, progress, stderr, with_flags

# The parameters that only Kubernetes has.
OPTIONS = {
    *("deployment_name", "namespace", "kubeconfig", "context", "kserve", "arg", "node_selector"),
    *("replicas", "max_replicas", "queue_ms", "disruption_budget", "cpu", "memory", "gpus", "shm_size"),
    *("signing_secret", "api_key_secret", "no_auth", "env_secrets", "pull_secrets"),
}


def deploy(given: Mapping[str, Any]) -> None:
    if given["image"] is None:
        raise typer.BadParameter(
            "Kubernetes requires --image. Build and push one with `tritonbuild containerize DIR -t IMAGE --push`."
        )
    if given["kserve"] and not given["dry_run"]:
        raise typer.BadParameter(
            "--kserve only prints a manifest. Add --dry-run, and apply the output with kubectl."
        )
    with progress():
        from tritonbuild import kubernetes
        from tritonbuild.kubernetes.settings import SETTING_NAMES

        options: dict[str, Any] = {name: given.get(name) for name in SETTING_NAMES}
        options.update(
            name=given["deployment_name"],
            models=_models(given),
            args=given["arg"],
            api_key=False if given["no_auth"] else None,
            environment=split_pairs(given["setenv"], "=", "--setenv"),
            node_selector=split_pairs(given["node_selector"], "=", "--node-selector"),
        )
        if given["dry_run"]:
            objects = kubernetes.manifests(given["source"], kserve=given["kserve"], **options)
        else:
            connection = {name: given[name] for name in ("kubeconfig", "context")}
            result = kubernetes.deploy(given["source"], replay=given["replay"], **connection, **options)
    if given["dry_run"]:
        _print_manifests(objects, given)
    elif given["json"]:
        checks = [asdict(check) for check in result.checks]
        print_json({"name": result.name, "namespace": result.namespace, "url": result.url, "checks": checks})
    else:
        print(f"{result.name} is serving at {result.url}")
        for check in result.checks:
            print(f"{check.name}: {with_flags(check)}")


def find(given: Mapping[str, Any]) -> Any:
    from tritonbuild import kubernetes

    connection = {name: given[name] for name in ("namespace", "kubeconfig", "context")}
    return kubernetes.Deployment(given["endpoint_name"], **connection)


def _models(given: Mapping[str, Any]) -> list[str] | None:
    """Return the models that --name and --also choose. Without --name, all the models are served."""
    from tritonbuild.repository.reader import Repository

    if given["name"] is None:
        return None
    if given["name"] not in (models := Repository(given["source"]).models):
        raise typer.BadParameter(
            f"--name chooses a model, and '{given['name']}' is not one of {', '.join(models)}. To name the "
            "deployment, use --deployment-name."
        )
    return [given["name"], *(given["also"] or ())]


def _print_manifests(objects: list[dict[str, Any]], given: Mapping[str, Any]) -> None:
    from tritonbuild.kubernetes.yaml_text import to_yaml

    if given["json"]:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        print(to_yaml(objects), end="")
    spec = objects[0]["spec"]
    for volume in (spec.get("predictor") or spec["template"]["spec"])["volumes"]:
        if "secret" in volume and not given["signing_secret"]:
            stderr(
                "The pods need your signing key. Before you apply these manifests, run `kubectl create secret "
                f"generic {volume['secret']['secretName']} --from-file=signing.key=KEY_FILE` in their namespace."
            )
