"""The `check` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import tritonbuild as tb
from tritonbuild.cli.output import Json, Verbose, print_json, progress


def check(
    where: Annotated[
        Path, typer.Argument(metavar="DIR|ARCHIVE", help="Any Triton repository, or a model.tar.gz.")
    ],
    target: Annotated[str | None, typer.Option(help="A Triton release, such as 25.09, or an image.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Tell whether a repository will load, and how to mend it. Runs nothing in it."""
    with progress():
        findings = tb.check(where, target)
    errors = sum(finding.severity == "error" for finding in findings)
    if json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        counts = (("error", errors), ("warning", len(findings) - errors))
        print(*findings, ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts), sep="\n")
    if errors or (strict and findings):
        raise typer.Exit(1)
