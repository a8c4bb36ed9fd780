"""`check` agrees with real Triton, and with what the other commands build and reject."""

from concurrent.futures import ThreadPoolExecutor

import mutations
import pytest
import specs
from support import EXECUTE, VECTOR, build, linear, python_model, rows

import tritonbuild as tb
from tritonbuild.sagemaker import package


# Seed 54 hangs Triton. The second range makes it the first case of its server, and a first case is not retried.
@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 80), marks=pytest.mark.slow)], ids=str)
def test_check_reports_an_error_exactly_when_triton_rejects_the_model(seeds):
    cases = mutations.run_cases(seeds)
    assert mutations.disagreements(cases) == []
    assert 0.2 < sum(bool(case.rejection) for case in cases) / len(cases) < 0.75


# For each way to save a config: how it changes the text, and the expected code, line and column, if any.
SAVED = {
    "crlf": (lambda text: text.replace("\n", "\r\n").encode(), None),
    "comments": (lambda text: f"# Zürich\n{text} # end".encode("latin-1"), None),
    "tabs_and_quotes": (lambda text: text.replace(" ", "\t").replace('"', "'").encode(), None),
    "lists": (
        lambda text: text.replace("input {", "input: [{").replace("} output", "}]; output").encode(),
        None,
    ),
    "repeated": (lambda text: text.replace("[1]", "1 dims: 2").encode(), None),
    "mark": (lambda text: text.encode("utf-8-sig"), ("stray-character", 1, 1)),
    "utf16": (lambda text: text.encode("utf-16"), ("stray-character", 1, 1)),
    "curly": (lambda text: text.replace('"x"', "“x”").encode(), ("stray-character", 3, 15)),
    "slashes": (lambda text: f"// mine\n{text}".encode(), ("stray-character", 1, 1)),
    "placeholder": (lambda text: f"{text}\nmax_batch_size: ${{size}}".encode(), ("stray-character", 4, 17)),
    "comma": (lambda text: text.replace("[1]", "[1,]").encode(), ("trailing-comma", 3, 49)),
    "open": (lambda text: text[:-1].encode(), ("unclosed-bracket", 3, 59)),
}


def test_configs_in_different_encodings_and_styles(repo, tmp_path):
    for name, (save, _) in SAVED.items():
        config = python_model(repo, name, VECTOR, EXECUTE) / "config.pbtxt"
        config.write_bytes(save(config.read_text()))
    (tmp_path / "saved-loader").mkdir()
    loader = mutations.Loader(repo, tmp_path / "saved-loader")
    try:
        with ThreadPoolExecutor(5) as pool:
            rejections = list(pool.map(loader.rejection, (mutations.Case(0, [name], []) for name in SAVED)))
    finally:
        loader.stop()
    assert None not in rejections
    findings = tb.check(repo)
    expected = {name: problem for name, (_, problem) in SAVED.items() if problem}
    assert {name for name, rejection in zip(SAVED, rejections, strict=True) if rejection} == set(expected)
    assert {found.model: (found.code, found.line, found.column) for found in findings} == expected
    assert len({found.message for found in findings}) == len(expected)  # Each cause has its own message.


def test_a_built_repository_has_no_findings_until_it_is_changed(tmp_path, repo):
    build(tb.Pipeline(specs.Double(), linear(tmp_path / "layer.onnx")), repo, examples=rows(1))
    assert tb.check(repo, "25.09") == tb.check(package(repo, tmp_path / "model.tar.gz")) == []
    linear(repo / "model_layer/1/model.onnx", scale=2)
    (repo / "model_double/1/extra.py").touch()
    (repo / "model/1/examples.json").unlink()
    assert [(f.severity, f.code, f.file) for f in tb.check(repo)] == [
        ("warning", "empty-version", "model/1"),
        ("warning", "file-removed", "model/1/examples.json"),
        ("error", "file-added", "model_double/1/extra.py"),
        ("warning", "file-changed", "model_layer/1/model.onnx"),
    ]


def test_the_other_commands_apply_the_same_rules(tmp_path, repo):
    bad, problem = (
        "dynamic_batching { priority_levels: 2 }",
        r"model/config.pbtxt:\d+:\d+: .*default_priority_level",
    )
    with pytest.raises(tb.BuildError, match=problem):
        build(linear(tmp_path / "m.onnx"), repo, config=bad)
    python_model(repo, "model", f"max_batch_size: 8 {VECTOR} {bad}", EXECUTE)
    with pytest.raises(tb.ServeError, match=problem):
        tb.serve(repo)
    with pytest.raises(tb.DeployError, match=problem):
        package(repo, tmp_path / "model.tar.gz")
