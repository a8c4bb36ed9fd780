"""Tests the installed package: its public names, its imports, and its wheel on each supported Python version."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, WEIGHTS, linear, output_of, statuses

import tritonbuild as tb

PUBLIC = """AsyncClient Benchmark BuildError Client DeployError Finding InferenceError InferenceSpec InferenceTimeout
InstanceGroup Overloaded ParityError Pipeline Report Repository RequestError ServeError Server Signature SignatureError
Step TensorSpec Tolerance TritonBuildError Tuning bench build check containerize diff load serve sign tune verify"""


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        if (
            candidate
            and subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0
        ):
            return candidate
    pytest.skip(f"Python {version} is not installed")


@pytest.mark.fast
def test_the_public_names_are_exported():
    assert tb.__all__ == PUBLIC.split()
    assert all(getattr(tb, name) for name in tb.__all__)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import tritonbuild, tritonbuild.cli", "numpy grpc onnx"),
        ("import tritonbuild as tb; tb.Client, tb.AsyncClient, tb.Repository, tb.serve", "onnx onnxruntime"),
        ("import tritonbuild as tb; tb.build", ""),
    ],
)
def test_importing_loads_no_framework(code, unwanted):
    loaded = output_of(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)").split()
    assert not {"torch", "tensorflow", "transformers", "pandas", "boto3", *unwanted.split()} & set(loaded)


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    source = tmp_path_factory.mktemp("git") / "source"
    hidden = shutil.ignore_patterns(".*", "build", "models", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=hidden)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"],
    ):
        output_of("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def wheel(git_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, git_url)
    return next(folder.glob("*.whl"))


def test_the_wheel_contains_the_backends_and_data_files(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    backends = {f"tritonbuild/_{path.relative_to(ROOT)}" for path in ROOT.glob("backends/**/*.py")}
    assert {"tritonbuild/py.typed", "tritonbuild/repository/data/images.json", *backends} <= names
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"tritonbuild"}


@pytest.mark.independent
@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "numpy"), [("3.10", "numpy<2"), ("3.12", "numpy>=2"), ("3.13", "numpy>=2")]
)
def test_build_and_predict_work_after_installing_from_the_wheel_or_git(
    wheel, git_url, tmp_path, version, numpy
):
    output_of(find_python(version), "-m", "venv", tmp_path / "venv")
    bin_folder = tmp_path / "venv" / "bin"
    output_of(bin_folder / "pip", "install", "--no-compile", git_url if version == "3.12" else wheel, numpy)
    installed = output_of(bin_folder / "pip", "freeze")
    assert "torch" not in installed
    # No other Python is on PATH, so on Python 3.13 tritonbuild has to download one for the server.
    (tmp_path / "tools").mkdir()
    for tool in ("bash", "sh", "env"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": str(tmp_path / "tools")}}
    output_of(bin_folder / "tritonbuild", "build", linear(tmp_path / "m.onnx"), "-o", "models", **options)
    assert statuses(tb.Repository(tmp_path / "models").report())["triton"] == "passed"
    output = output_of(bin_folder / "tritonbuild", "predict", "models", "[0, 1, 0, 0]", **options)
    np.testing.assert_allclose(json.loads(output)["y"], WEIGHTS[1])
    assert output_of(bin_folder / "pip", "freeze") == installed
    (tmp_path / "m.pt2").touch()
    rejected = subprocess.run(
        [bin_folder / "tritonbuild", "build", "m.pt2", "-o", "models"], stderr=-1, **options
    )
    assert rejected.returncode == 1 and b"[torch]" in rejected.stderr
    shutil.rmtree(tmp_path / "venv")
