"""The examples on the page of finding codes fail with their code, and their fixes work."""

import re

import pytest
from reference import findings
from reference.finding_data import load_groups

from tritonbuild.checks.codes import CODES

pytestmark = pytest.mark.fast

EXAMPLES = {example.code: example for group in load_groups().values() for example in group}


@pytest.mark.parametrize("code", CODES)
def test_the_example_has_its_finding_and_the_fix_removes_all_findings(code):
    example = EXAMPLES[code]
    assert code in [finding.code for finding in example.check(example.failing)]
    assert example.check(example.fixed) == []


def test_the_page_has_every_code_in_order_and_does_not_depend_on_the_machine(monkeypatch, tmp_path):
    page = findings.page()
    assert re.findall(r"^### (.*)", page, re.M) == list(CODES)
    (tmp_path / "images.json").write_text('{"backends": {"tensorflow": {"until": "24.01"}}}')
    monkeypatch.setenv("TRITONBUILD_IMAGES", str(tmp_path / "images.json"))
    monkeypatch.setattr("tritonbuild.checks.rules.advice.usable_cores", lambda: 3)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert findings.page() == page
