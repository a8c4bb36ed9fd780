"""Packaging a repository as model.tar.gz."""

import io
import json
import os
import re
import shutil
import sys
import tarfile

import numpy as np
import pandas as pd
import pytest
import specs
from support import build, cli, linear, rows, snapshot

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.host.tars import extract
from tritonbuild.repository.archive import read_head
from tritonbuild.repository.signing import digest_variables


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaging")
    network = linear(folder / "net.onnx")
    build(network, folder / "models", name="alone")
    return build(tb.Pipeline(specs.Double(), network), folder / "models", name="chain", examples=rows(1))


def contents(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def test_the_single_model_layout(built, tmp_path):
    made = sagemaker.package(built, tmp_path / "out")
    assert made.path == tmp_path / "out" / "model.tar.gz"
    assert contents(made) == {
        name: data for name, data in snapshot(built.path).items() if name.startswith("chain")
    }
    assert made.environment["SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"] == "chain"
    assert made.environment["TRITONBUILD_MANIFEST_DIGESTS"] == tb.verify(built)["chain_double"]
    assert "SAGEMAKER_TRITON_ADDITIONAL_ARGS" not in made.environment
    extra = sagemaker.package(built, tmp_path, also=["alone"]).environment
    assert extra["SAGEMAKER_TRITON_ADDITIONAL_ARGS"] == "--load-model=alone"


def test_the_multi_model_layout(built, tmp_path):
    printed = json.loads(cli("package", built.path, "-o", tmp_path, "--multi-model", "--json").stdout)
    assert printed["archives"] == {name: str(tmp_path / f"{name}.tar.gz") for name in ("alone", "chain")}
    assert {name.split("/")[0] for name in contents(tmp_path / "alone.tar.gz")} == {"alone"}
    assert "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME" not in printed["environment"]


def test_the_archive_is_reproducible(built, tmp_path, repo):
    shutil.copytree(built.path, repo)
    (repo / "chain_double" / "1" / "__pycache__").mkdir()
    (repo / "chain_double" / "1" / "__pycache__" / "model.pyc").touch()
    os.utime(repo / "chain" / "config.pbtxt", (1, 1))
    (repo / "chain" / "config.pbtxt").chmod(0o600)
    one, two = (
        sagemaker.package(r, tmp_path / f"{n}.tar.gz", name="chain") for n, r in enumerate((built, repo))
    )
    assert one.path.read_bytes() == two.path.read_bytes()


@pytest.mark.fast
def test_a_signature_is_read_without_the_weights(tmp_path, repo):
    build(linear(tmp_path / "m.onnx"), repo)
    (repo / "model" / "1" / "big").write_bytes(np.random.default_rng(0).bytes(5_000_000))
    stream = io.BytesIO(sagemaker.package(repo, tmp_path).path.read_bytes())
    (tmp_path / "head").mkdir()
    assert read_head(stream, tmp_path / "head").signature() == tb.Repository(repo).signature()
    assert stream.tell() < 100_000


def test_what_would_not_work_is_not_packaged(built, tmp_path, repo):
    shutil.copytree(built.path, repo)
    (repo / "chain_double" / "1" / "extra.py").touch()
    build(linear(tmp_path / "new.onnx", opset=22, ir=10), repo, name="new", target="25.09")
    build(specs.with_area, repo, name="frames", examples=pd.DataFrame({"width": [1], "height": [2]}))
    build(lambda x: x, repo, name="tied", examples=rows(1))
    for options, error, named in (
        ({"name": "chain"}, tb.SignatureError, ["extra.py"]),
        ({"name": "new", "image": "24.01"}, tb.DeployError, ["22", "24.01", "target="]),
        ({"name": "frames"}, tb.DeployError, ["pandas"]),
        ({"name": "tied", "image": "23.02"}, tb.DeployError, ["{}.{}".format(*sys.version_info), "23.02"]),
        ({}, tb.TritonBuildError, ["alone", "chain", "frames", "tied"]),
    ):
        with pytest.raises(error) as raised:
            sagemaker.package(repo, tmp_path / "out", **options)
        assert all(value in str(raised.value) for value in named)
    assert not (tmp_path / "out").exists()
    with pytest.raises(tb.DeployError, match=re.escape(str(repo / "model.tar.gz"))):
        sagemaker.package(repo, repo, name="alone")


@pytest.mark.fast
def test_digests_are_split_over_values_of_1024_bytes():
    digests = [f"{number:064x}" for number in range(40)]
    variables = digest_variables(digests)
    assert all(len(value) <= 1024 for value in variables.values())
    assert ",".join(variables.values()).split(",") == digests


@pytest.mark.fast
@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, ".."), ("link/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.LNKTYPE, "../bad.tar")],
        [("device", tarfile.CHRTYPE, "")],
    ],
)
@pytest.mark.parametrize("outward_links", [False, True])
def test_unpacking_never_leaves_its_folder(tmp_path, members, outward_links):
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    with pytest.raises(tarfile.TarError) as raised:
        extract(tmp_path / "bad.tar", tmp_path / "out", outward_links=outward_links)
    assert members[0][0] in str(raised.value)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["bad.tar", "out"]
