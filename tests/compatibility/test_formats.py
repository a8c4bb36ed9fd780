"""Tests that repositories in every stored format can still be opened, verified, extended and served.

Never change the files in formats/. Add a new archive for each new format. Each archive is a repository that
contains a network with two versions, a signed spec with a data file, a streaming model and a pipeline.
"""

import shutil
import tarfile

import numpy as np
import pytest
from support import ROOT, WEIGHTS, build, linear, rows

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.manifest import FORMAT

STORED = sorted((ROOT / "tests/compatibility/formats").glob("format-*.tar.gz"))


def test_the_current_format_has_an_archive():
    assert f"format-{FORMAT}.tar.gz" in [archive.name for archive in STORED]


@pytest.mark.parametrize("archive", STORED, ids=lambda archive: archive.name)
def test_every_model_in_a_stored_repository_still_works(archive, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONBUILD_KEY_FILE", shutil.copy(archive.with_name("test-only.key"), str(tmp_path)))
    with tarfile.open(archive) as tar:
        tar.extractall(repo, filter="data")
    stored, x = tb.Repository(repo), rows(3)
    assert tb.check(stored) == tb.check(sagemaker.package(stored, tmp_path, name="pipeline")) == []
    assert tb.verify(stored) and all(stored.report(name).source for name in stored.models)
    (example,) = read_examples(repo / "network/1")
    np.testing.assert_allclose(example.outputs["y"], example.inputs["x"] @ WEIGHTS, atol=1e-6)
    build(linear(tmp_path / "m.onnx", 3), repo, name="network", version=3)
    with tb.serve(stored) as server:
        for version in (1, 2, 3):
            output = server.client("network", version=version).predict(x)
            np.testing.assert_allclose(output, x @ WEIGHTS * version, atol=1e-5)
        np.testing.assert_allclose(server.client("pipeline").predict(x), 2 * x @ WEIGHTS, atol=1e-5)
        np.testing.assert_allclose(server.client("spec").predict(x, parameters={"factor": 2}), 2 * x + 0.5)
        assert list(server.client("words").stream("a é")) == ["A", "É"]
