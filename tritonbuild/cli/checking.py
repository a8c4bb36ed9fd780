"""The `check` command."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

import tritonbuild as tb
from tritonbuild.cli.output import Json, Verbose, print_json, progress, with_flags
from tritonbuild.cli.project import built_repository, open_project


def check(
    where: Annotated[
        Path | None,
        typer.Argument(
            metavar="DIR|ARCHIVE",
            help="A model repository or a model.tar.gz. It does not have to be built by tritonbuild. By default, "
            "the repository of tritonbuild.toml, for that file's target.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="RELEASE|IMAGE",
            help="The Triton release, such as 25.09, or the container image that must load it. By default, only "
            "problems that affect every release are reported.",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE[,CODE...]",
            help="Leave out findings with this code, which is shown in brackets after each finding. Repeatable.",
        ),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with status 1 on warnings too.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Find problems that would stop a repository from loading.

    Each finding names the file, the problem and the fix. No code in the repository is run. The exit status is 1
    if there are errors.

    \b
    Examples:
      tritonbuild check models --target 25.09
      tritonbuild check model.tar.gz --strict --json
    """
    if where is None:
        project = open_project("name the repository to check")
        where, target = built_repository(project), target or project.target
    codes = [code.strip() for entry in ignore or () for code in entry.split(",") if code.strip()]
    with progress():
        findings = [
            replace(finding, message=with_flags(finding.message), fix=with_flags(finding.fix))
            for finding in tb.check(where, target, ignore=codes)
        ]
    errors = sum(finding.severity == "error" for finding in findings)
    if json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        counts = (("error", errors), ("warning", len(findings) - errors))
        print(*findings, ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts), sep="\n")
    if errors or (strict and findings):
        raise typer.Exit(1)
