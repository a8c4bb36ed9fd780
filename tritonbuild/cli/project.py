"""The `init` command, and what `build`, `serve` and `check` do when they are given no source."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli.flags import was_given
from tritonbuild.cli.inspecting import describe_model
from tritonbuild.cli.output import Verbose, print_json, progress, stderr, use_keys

if TYPE_CHECKING:
    from tritonbuild.project.build import Entry
    from tritonbuild.project.file import Project

# The options of `build` that can be used with a project file.
_FOR_A_PROJECT = {"name", "output", "check", "prune", "force", "overwrite", "load_check", "json", "verbose"}
_MAX_REASONS = 3


def init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The project's folder. It is created if necessary.")
    ] = Path("."),  # noqa: PTH201
    schema: Annotated[
        bool, typer.Option("--schema", help="Only print the JSON Schema of tritonbuild.toml, for an editor.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Start a project: write a tritonbuild.toml with one small model.

    \b
    Examples:
      tritonbuild init
      tritonbuild init --schema
    """
    from tritonbuild.project.schema import SCHEMA
    from tritonbuild.project.starter import write_starter

    if schema:
        print(json.dumps(SCHEMA, indent=2))
        return
    print(f"Wrote {' and '.join(map(str, write_starter(directory)))}.")
    print("Run `tritonbuild build` in that folder, and then `tritonbuild serve`.")


def build(context: Any) -> None:
    given = context.params
    refuse_options(context, [own.name for own in context.command.params if own.name not in _FOR_A_PROJECT])
    if given["check"] and (given["prune"] or given["force"] or given["overwrite"]):
        raise typer.BadParameter(
            "--check changes nothing, so it cannot go with --prune, --force or --overwrite."
        )
    names = [given["name"]] if was_given(context, "name") else []
    if names and given["prune"]:
        raise typer.BadParameter("--prune applies to the whole repository. Remove --name.")
    if given["overwrite"] and not names:
        raise typer.BadParameter("--overwrite discards the edits of one model. Choose it with --name.")
    project = open_project("name the model to build, as in `tritonbuild build model.onnx -o models`")
    if given["output"]:
        project = replace(project, repository=Path(given["output"]).resolve())
    overrides = {key: given[key] for key in ("overwrite", "load_check") if was_given(context, key)}
    with progress():
        from tritonbuild.project.build import build_project, survey

        if given["check"]:
            entries = survey(project, names)
        else:
            force = given["force"] or given["overwrite"]
            entries = build_project(project, names, prune=given["prune"], force=force, **overrides)
    if given["json"]:
        print_json({"path": str(project.repository), "models": [asdict(entry) for entry in entries]})
    else:
        print(describe(project, entries))
    if given["check"] and any(entry.status != "up to date" for entry in entries):
        raise typer.Exit(1)


def open_project(alternative: str) -> "Project":
    from tritonbuild.cli.keys import with_keys
    from tritonbuild.project import file

    use_keys(with_keys)
    return file.open_project(alternative)


def refuse_options(context: Any, names: Sequence[str]) -> None:
    """Reject options that describe one model, because the project file describes each of them."""
    flags = [
        own.opts[0] for own in context.command.params if own.name in names and was_given(context, own.name)
    ]
    if flags:
        raise typer.BadParameter(
            f"Without a source, the models come from tritonbuild.toml. Remove {', '.join(flags)} and use that "
            "file's keys instead, or name a source."
        )


def built_repository(project: "Project") -> Path:
    if not project.repository.exists():
        raise tb.TritonBuildError(
            f"The repository {project.repository} does not exist yet. Create it with `tritonbuild build`."
        )
    return project.repository


def built_for_serving(names: Sequence[str]) -> Path:
    """Build what is out of date, and return the repository."""
    from tritonbuild.project.build import build_project
    from tritonbuild.project.paths import is_foreign

    project = open_project("name a repository or a model to serve")
    entries = build_project(project, [name for name in names if not is_foreign(project, name)])
    if changed := [entry for entry in entries if entry.status != "up to date"]:
        stderr(describe(project, changed))
    return project.repository


def describe(project: "Project", entries: Sequence["Entry"]) -> str:
    built = [entry.name for entry in entries if entry.status == "built"]
    reports = [describe_model(tb.Repository(project.repository), name) for name in built]
    width = max(len(entry.name) for entry in entries)
    lines = [f"{entry.name:<{width}}  {entry.status}{_details(entry)}" for entry in entries]
    return "\n\n".join([*reports, "\n".join(lines)])


def _details(entry: "Entry") -> str:
    if entry.status == "not in the file":
        return ": delete it with `tritonbuild build --prune`"
    more = len(entry.reasons) - _MAX_REASONS
    reasons = [*entry.reasons[:_MAX_REASONS], *([f"and {more} more"] if more > 0 else [])]
    return f": {'; '.join(reasons)}" if reasons else ""
