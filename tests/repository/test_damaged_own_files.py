"""Any damage to the JSON files that a build writes results in a finding or a tritonbuild error, never a crash."""

import contextlib

import pytest
from damage import variants
from support import build, linear

import tritonbuild as tb
from tritonbuild.repository.examples import read_examples


@pytest.mark.parametrize("count", [60, pytest.param(500, marks=pytest.mark.slow)])
def test_a_damaged_manifest_or_examples_file_never_causes_a_crash(tmp_path, repo, count):
    built, found = build(linear(tmp_path / "m.onnx"), repo), 0
    for file in (repo / "model/tritonbuild.json", repo / "model/1/examples.json"):
        whole = file.read_bytes()
        for data in [*variants(whole, count), b"[" * 10**5]:
            file.write_bytes(data)
            found += bool(tb.check(repo, "24.09"))
            with contextlib.suppress(tb.TritonBuildError):
                str(built.report()), read_examples(repo / "model/1")
        file.write_bytes(whole)
    assert found > count
