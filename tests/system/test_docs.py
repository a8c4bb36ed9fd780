"""The docs' complete programs run. A block marked `python` is one; a block marked `py` is a fragment."""

import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


def program(name):
    """One that downloads a model or tunes one is slow."""
    is_slow = '"hf:' in PROGRAMS[name] or "tb.tune(" in PROGRAMS[name]
    return pytest.param(name, marks=[pytest.mark.slow, pytest.mark.independent] if is_slow else [])


@pytest.mark.parametrize("name", [program(name) for name in PROGRAMS])
def test_a_program_runs(name, tmp_path, monkeypatch):
    """A new Python takes seconds to import torch and its exporter, so only the README's program pays for that."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.py").write_text(PROGRAMS[name])
    if "import torch" in PROGRAMS[name] and not name.startswith("README"):
        runpy.run_path(str(tmp_path / "program.py"), run_name="__main__")
    else:
        result = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


@pytest.mark.fast
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.M)
        ]
        assert not anchor or anchor in headings, f"{file}#{anchor}"
