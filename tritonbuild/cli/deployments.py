"""Completes the parameters of `deploy`, `rollback` and `delete`, from the project file if they name a deployment."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import typer

from tritonbuild.cli import to_kubernetes
from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.flags import was_given
from tritonbuild.cli.output import progress
from tritonbuild.errors import DeployError

if TYPE_CHECKING:
    from tritonbuild.project.file import Project

# The parameters that apply to every platform. Any other belongs to SageMaker, unless Kubernetes lists it.
_COMMON = {"to", "name", "also", "image", "setenv", "replay", "startup_timeout", "dry_run", "json", "verbose"}
_RENAMED = {"environment": "setenv", "args": "arg"}
_TABLES = {"setenv": "--setenv", "tags": "--tag", "node_selector": "--node-selector"}


def for_deploy(ctx: Any) -> dict[str, Any]:
    """Return the parameters of `deploy`. With a project, its models must be up to date."""
    from tritonbuild.project.file import open_project, project_with_deployment, refuse_near_miss

    name = ctx.params["source"]
    project = project_with_deployment(name) if name else open_project("name the repository to deploy")
    if project is None:
        if ctx.params["server"] != "djl":  # For DJL, a bare name is a model on the Hub.
            refuse_near_miss(name)
        return _checked(ctx, ctx.params)
    if name is None and len(project.deployments) > 1:
        raise typer.BadParameter(
            f"{project.file} has several deployments. Name one of them: {', '.join(project.deployments)}."
        )
    name = name or next(iter(project.deployments), None)
    given = _checked(ctx, _merged(ctx, project, name) if name else ctx.params)
    _require_built(project, [given["name"], *(given["also"] or ())] if given["name"] else [])
    return {**given, "source": str(project.repository)}


def for_existing(ctx: Any) -> dict[str, Any]:
    """Return the parameters of `rollback` or `delete`."""
    from tritonbuild.project.file import project_with_deployment

    name = ctx.params["endpoint_name"]
    if (project := project_with_deployment(name)) is None:
        return _checked(ctx, ctx.params)
    return _checked(ctx, {**_merged(ctx, project, name), "endpoint_name": project.deployed_name(name)})


def _merged(ctx: Any, project: "Project", name: str) -> dict[str, Any]:
    """An option on the command line replaces the file's key, or adds to it if that is a table."""
    table = project.deployments[name]
    if was_given(ctx, "to") and ctx.params["to"] != table["to"]:
        raise typer.BadParameter(
            f"The deployment '{name}' in {project.file} is on {table['to']}. Remove --to, or change its key `to`."
        )
    stored = _as_parameters(table)
    stored["deployment_name" if table["to"] == "kubernetes" else "endpoint_name"] = project.deployed_name(
        name
    )
    if "kubeconfig" in stored:
        stored["kubeconfig"] = project.kubeconfig(name)
    given = dict(ctx.params)
    if "name" in given and was_given(ctx, "name"):
        stored.pop("also", None)
    for key in stored.keys() & given.keys():
        if not was_given(ctx, key):
            given[key] = stored[key]
        elif key in _TABLES:
            given[key] = stored[key] | split_pairs(given[key], "=", _TABLES[key])
    return given


def _as_parameters(table: Mapping[str, Any]) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for key, value in table.items():
        if key == "models":
            stored.update(name=value[0] if value else None, also=value[1:])
        elif key == "autoscaling":
            stored[key] = "{min},{max},{target}".format(**value)
        elif key == "image_config":
            stored[key] = json.dumps(value)
        else:
            stored[_RENAMED.get(key, key)] = value
    return stored


def _checked(ctx: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    for option in ctx.command.params:
        owner = "kubernetes" if option.name in to_kubernetes.OPTIONS else "sagemaker"
        is_given = option.param_type_name == "option" and was_given(ctx, option.name)
        if is_given and option.name not in _COMMON and owner != given["to"]:
            raise typer.BadParameter(
                f"{'/'.join(option.opts + option.secondary_opts)} applies only with --to {owner}, but the platform is "
                f"{given['to']}. Remove the option, or use --to {owner}."
            )
    return dict(given)


def _require_built(project: "Project", names: list[str]) -> None:
    """Deploying does not build, because what goes out should be what was checked and reviewed."""
    with progress():
        from tritonbuild.project.build import survey

        entries = survey(project, [name for name in names if name in project.models])
    for entry in entries:
        if entry.status == "out of date":
            raise DeployError(
                f"Model '{entry.name}' is out of date, because {entry.reasons[0]}. Run `tritonbuild build` first."
            )
        if entry.status == "not in the file":
            raise DeployError(
                f"Model '{entry.name}' is in the repository, but no longer in {project.file}. Delete it with "
                "`tritonbuild build --prune` first."
            )
