"""Helpers for tests of project files."""

import json
import textwrap

from support import cli_in_process


def write(folder, text, **files):
    """Write a project file, and Python modules by name."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tritonbuild.toml").write_text(textwrap.dedent(text))
    for name, code in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(code))
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def run_build(folder, *options, status=0):
    """Run `tritonbuild build`, and return each model's entry in its result."""
    result = cli_in_process("build", "--json", *options, cwd=folder)
    assert result.returncode == status, result.stderr
    return {entry["name"]: entry for entry in json.loads(result.stdout)["models"]}


def built(folder, *options):
    """Run `tritonbuild build`, and return the names of the models that it built."""
    return {name for name, entry in run_build(folder, *options).items() if entry["status"] == "built"}


def out_of_date(folder):
    """Run `tritonbuild build --check`, and return the reasons of each model that is out of date."""
    result = cli_in_process("build", "--check", "--json", cwd=folder)
    entries = [own for own in json.loads(result.stdout)["models"] if own["status"] != "up to date"]
    assert result.returncode == int(bool(entries))
    return {entry["name"]: "; ".join(entry["reasons"]) or entry["status"] for entry in entries}
