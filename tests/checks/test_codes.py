"""The table of finding codes, and leaving out findings by their code."""

import ast
import re
from pathlib import Path

import pytest
from naming import naming
from support import EXECUTE, VECTOR, python_model

import tritonbuild as tb
from tritonbuild import checks
from tritonbuild._backends.onnxruntime import onnx_rules
from tritonbuild.checks.codes import CODES

pytestmark = pytest.mark.fast

NOT_CODES = {"f-string"}  # These strings in the source only look like codes.


def codes_in(file):
    """Every string that is spelled like a code, and every string that is passed as a code."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Constant) and re.fullmatch(r"[a-z]+(-[a-z]+)+", str(node.value)):
            yield node.value
        elif isinstance(node, ast.Call):
            passed = [keyword.value for keyword in node.keywords if keyword.arg == "code"]
            if ast.unparse(node.func) in ("Fault", "self._fault", "self._stop"):
                passed += node.args[:1]
            assert not any(isinstance(code, ast.JoinedStr | ast.BinOp) for code in passed), (
                "Write codes in full."
            )
            yield from (code.value for code in passed if isinstance(code, ast.Constant))


def test_the_table_has_exactly_the_codes_in_the_source():
    files = [file for file in Path(checks.__file__).parent.rglob("*.py") if file.name != "codes.py"]
    found = {code for file in (*files, Path(onnx_rules.__file__)) for code in codes_in(file)}
    assert found - NOT_CODES == set(CODES)


def test_each_summary_is_one_sentence():
    assert [code for code, text in CODES.items() if not text.endswith(".") or ". " in text] == []


@pytest.mark.parametrize(
    ("ignore", "remaining"),
    [
        ((), ["no-batcher", "unknown-field"]),
        ("no-batcher", ["unknown-field"]),
        (["unknown-field"], ["no-batcher"]),
        ({"unknown-field", "no-batcher"}, []),
        (iter(["no-batcher", "lfs-pointer"]), ["unknown-field"]),
    ],
)
def test_ignored_codes_are_left_out(repo, ignore, remaining):
    python_model(repo, "model", f"max_batch_size: 8 {VECTOR} dynamic_batchng {{ }}", EXECUTE)
    assert sorted(finding.code for finding in tb.check(repo, ignore=ignore)) == remaining


def test_a_finding_about_the_whole_repository_can_be_ignored(tmp_path):
    assert [finding.code for finding in tb.check(tmp_path)] == ["empty-repository"]
    assert tb.check(tmp_path, ignore="empty-repository") == []


@pytest.mark.parametrize(
    ("ignore", "named"),
    [
        ("no-bacher", ["'no-bacher'", "'no-batcher'"]),
        (["no-batcher", "UNKNOWN_FIELD"], ["'UNKNOWN_FIELD'", "'unknown-field'"]),
        ("", ["''"]),
        ([7], [7]),
        (None, ["None"]),
    ],
)
def test_an_unknown_code_is_rejected_before_the_repository_is_read(tmp_path, ignore, named):
    with pytest.raises(tb.TritonBuildError, match=naming("argument `ignore`", *named)):
        tb.check(tmp_path / "absent", ignore=ignore)


def test_a_printed_finding_shows_its_code_and_then_its_fix():
    fields = ("error", "ranker", "ranker/config.pbtxt", "The message.", "The fix.", 4, 1)
    start = "ranker/config.pbtxt:4:1: error: The message."
    assert str(tb.Finding(*fields, "unknown-field")) == f"{start} [unknown-field]\n    The fix."
    assert str(tb.Finding(*fields)) == f"{start}\n    The fix."


def test_a_printed_finding_escapes_control_characters():
    finding = tb.Finding("warning", None, ".", "About 'a\nb'.", "Rename 'a\x1b'.", code="stray-folder")
    assert str(finding) == ".: warning: About 'a\\nb'. [stray-folder]\n    Rename 'a\\x1b'."
