"""The `inspect` and `doctor` commands."""

import re
import textwrap
from dataclasses import asdict
from typing import Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli.output import Json, Verbose, print_json, progress


def inspect(
    where: Annotated[str, typer.Argument(metavar="DIR|URL", help="A repository, or a running server.")],
    name: Annotated[str | None, typer.Option("--name", "--model", "-m", help="Only this model.")] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show models' signatures, and what their builds proved."""
    from tritonbuild.client.transport import is_url

    if is_url(where):
        with tb.Client(where, name or "model") as client:
            signature = client.signature
        if json:
            print_json({"models": [{"name": client.name, "signature": asdict(signature)}]})
        else:
            print(f"{client.name}\n{textwrap.indent(str(signature), '  ')}")
        return
    repository = tb.Repository(where)
    names = [name] if name else repository.models
    if json:
        print_json({"path": str(repository.path), "models": [model_as_json(repository, n) for n in names]})
    else:
        print(
            "\n\n".join(describe_model(repository, n) for n in names) or f"{repository.path} holds no model."
        )


def doctor(json: Json = False, verbose: Verbose = False) -> None:
    """Show what this machine can build and serve."""
    with progress():
        from tritonbuild.server.diagnosis import diagnose

        findings = diagnose()
    if json:
        print_json({"checks": [asdict(finding) for finding in findings]})
    else:
        print("\n".join(f"{f.status:<8} {f.name:<16} {f.detail}" for f in findings))
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(1)


def describe_model(repository: "tb.Repository", name: str, version: int | None = None) -> str:
    from tritonbuild.repository.config import backend_of

    backend = backend_of(repository.config(name)) or "backend left to Triton"
    versions = ", ".join(map(str, repository.versions(name))) or "none"
    tensors = re.sub(
        r"^.{8}", lambda match: f"{match[0]:<10}", str(repository.signature(name)), flags=re.MULTILINE
    )
    body = (
        f"{tensors}\n{repository.report(name, version) or 'Not built by tritonbuild, so there is no report.'}"
    )
    return f"{name} ({backend}; versions: {versions})\n{textwrap.indent(body.strip(), '  ')}"


def model_as_json(repository: "tb.Repository", name: str, version: int | None = None) -> dict[str, Any]:
    from tritonbuild.repository.config import backend_of

    report = repository.report(name, version)
    return {
        "name": name,
        "backend": backend_of(repository.config(name)),
        "versions": repository.versions(name),
        "signature": asdict(repository.signature(name)),
        "report": report and asdict(report),
    }
