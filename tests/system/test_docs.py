"""The manual's code works, its generated pages are current, and it builds. CONTRIBUTING.md lists the kinds of block."""

import ast
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from manual import PAGES, blocks, file_name, follow, shows
from projects import edit
from reference import pages
from support import ROOT

from tritonbuild.cli import app
from tritonbuild.project.file import read_project
from tritonbuild.project.starter import write_starter

PROGRAMS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(code for language, code in blocks(page.read_text()) if language == "python")
    if not file_name(code)
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def program(name):
    """A program that downloads or tunes a model is slow."""
    is_slow = '"hf:' in PROGRAMS[name] or "tb.tune(" in PROGRAMS[name]
    return pytest.param(name, marks=[pytest.mark.slow, pytest.mark.independent] if is_slow else [])


@pytest.mark.parametrize("name", [program(name) for name in PROGRAMS])
def test_a_program_runs(name, tmp_path, monkeypatch):
    """A new process takes seconds to import torch and its exporter, so only the README's program pays for that."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.py").write_text(PROGRAMS[name])
    if "import torch" in PROGRAMS[name] and not name.startswith("README"):
        runpy.run_path(str(tmp_path / "program.py"), run_name="__main__")
    else:
        result = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.independent
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```console" in page.read_text() and page.name != "tutorial.md"],
    ids=lambda page: page.name,
)
def test_commands_print_what_a_page_shows(page, tmp_path):
    follow(page.read_text(), tmp_path)


@pytest.mark.slow
@pytest.mark.independent
def test_the_workflow_for_ci_reports_a_change_and_fails_on_an_error(tmp_path):
    [text] = [
        code for kind, code in blocks((ROOT / "docs/how-to/build-in-ci.md").read_text()) if kind == "yaml"
    ]
    *building, comparing = (
        step for step in yaml.safe_load(text)["jobs"]["review"]["steps"] if "name" in step
    )
    for branch in ("base", "head"):
        write_starter(tmp_path / branch)
    edit(tmp_path / "head/normalize.py", "return vectors", "return -vectors")
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
    }

    def status(step):
        folder = tmp_path / step.get("working-directory", "")
        return subprocess.run(["bash", "-ec", step["run"]], cwd=folder, env=os.environ | variables).returncode

    assert [status(step) for step in (*building, comparing)] == [0, 0, 0]
    assert "| `normalize` | changed |" in (tmp_path / "summary").read_text()
    (tmp_path / "head/models/normalize/1/spec.pkl").write_text("damaged")
    assert status(comparing) != 0


@pytest.mark.fast
def test_shown_output_may_differ_only_in_numbers_and_marked_gaps():
    assert shows("error 1e-07 in 5,760 FP32 values\n...\nend\n", "error 0.25 in 8 FP32 values\na\nb\nend")
    assert not shows("FP32 values\n", "FP16 values\n")
    assert not shows("passed\n", "warning: noise\npassed\n")
    assert not shows("...\npassed\n", "failed\n")


@pytest.mark.fast
@each_page
def test_fragments_and_command_lines_are_valid(page, tmp_path):
    commands = typer.main.get_command(app).commands
    for language, code in blocks(page.read_text()):
        if language == "py" and page not in pages.PAGES:  # Those show signatures, and broken code on purpose.
            compile(code, page.name, "exec", ast.PyCF_ONLY_AST)
        elif language == "toml":
            (tmp_path / "tritonbuild.toml").write_text(code)
            read_project(tmp_path / "tritonbuild.toml")
        elif language == "sh":
            for line in re.findall(r"^tritonbuild ([^>\n]*)", code.replace("\\\n", ""), re.M):
                name, *arguments = shlex.split(line, comments=True)
                commands[name].make_context(name, [word for word in arguments if word != "-v"])


@pytest.mark.fast
@each_page
def test_links_lead_somewhere(page):
    """MkDocs checks the site's links. This checks them as plain Markdown, and covers the README too."""
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.M)
        ]
        assert not anchor or anchor in headings, f"{file}#{anchor}"


@pytest.mark.fast
@pytest.mark.parametrize("path", pages.PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    assert path.read_text(encoding="utf-8") == pages.PAGES[path](), "Run scripts/docs, and commit the result."


@pytest.mark.fast
def test_the_site_builds_without_warnings(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "tutorial/index.html").is_file()
