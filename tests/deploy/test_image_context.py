"""`containerize --context`, and the arguments that are refused before Docker is needed."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from naming import names, naming
from support import VECTOR, build, cli_in_process, linear, python_model, rows, snapshot

import tritonbuild as tb
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.containers import context as contexts
from tritonbuild.deploy.containers.base import choose_base, guess_base

pytestmark = pytest.mark.fast


@pytest.fixture(autouse=True)
def _no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(linear(folder / "m.onnx"), folder / "models", name="linear", target="25.09")
    build(linear(folder / "m.onnx", 2), folder / "models", name="other", target="25.09")
    return folder / "models"


@pytest.fixture
def models(built, repo):
    return shutil.copytree(built, repo)


def write(models, folder, *options):
    return cli_in_process("containerize", models, "--context", folder, *options)


def instructions(folder):
    return (folder / "Dockerfile").read_text().splitlines()[1:]


def bundle_of(path):
    return Bundle(tb.Repository(path), {name: [name] for name in tb.Repository(path).models})


def test_the_context_holds_the_models_and_builds_on_the_stock_image_of_their_target(models, tmp_path):
    result = write(models, tmp_path / "context", "--json")
    assert json.loads(result.stdout) == {"context": str(tmp_path / "context")}
    lines = instructions(tmp_path / "context")
    assert lines[0] == "FROM nvcr.io/nvidia/tritonserver:25.09-py3"
    assert "USER 1000:1000" in lines and not any(line.startswith("RUN") for line in lines)
    merged = {}
    for layer in (tmp_path / "context/layers").glob("*/models"):
        merged |= snapshot(layer)
    assert merged == snapshot(models)


def test_only_the_chosen_models_are_included_and_an_earlier_context_is_replaced(models, tmp_path):
    folder = tmp_path / "context"
    write(models, folder)
    (folder / "notes.txt").write_text("mine")
    assert write(models, folder, "-m", "other", "--base", "26.03").returncode == 0
    assert {path.name for path in folder.glob("layers/*/models/*")} == {"other"}
    assert instructions(folder)[0] == "FROM nvcr.io/nvidia/tritonserver:26.03-py3"
    assert sorted(path.name for path in folder.iterdir()) == ["Dockerfile", "layers", "notes.txt"]


def test_the_context_is_the_same_whatever_the_umask_and_the_modes_of_the_models(models, tmp_path):
    def described(folder):
        found = {str(path.relative_to(folder)): path.stat() for path in folder.rglob("*")}
        return {name: (status.st_mode, status.st_mtime) for name, status in found.items()}

    write(models, tmp_path / "first")
    for path in models.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    before = os.umask(0o077)
    try:
        write(models, tmp_path / "second")
    finally:
        os.umask(before)
    assert snapshot(tmp_path / "first") == snapshot(tmp_path / "second")
    assert described(tmp_path / "first") == described(tmp_path / "second")
    assert all(mode & stat.S_IROTH for mode, _ in described(tmp_path / "second").values())


@pytest.mark.parametrize("file", ["Dockerfile", "layers/mine.txt", ".hidden"])
def test_a_folder_with_other_files_is_left_alone(models, tmp_path, file):
    path = tmp_path / "context" / file
    path.parent.mkdir(parents=True)
    path.write_text("FROM mine")
    result = write(models, tmp_path / "context")
    assert result.returncode == 1 and names(result.stderr, tmp_path / "context")
    assert snapshot(tmp_path / "context") == {file: b"FROM mine"}


def test_a_context_inside_the_repository_is_refused(models):
    assert write(models, models / "context").returncode == 1
    assert not (models / "context").exists()


def test_a_failed_write_leaves_no_new_folder_and_keeps_an_earlier_context(models, tmp_path, monkeypatch):
    def fill_the_disk(files, folder):
        (folder / "Dockerfile").write_text("half")
        raise OSError(28, "No space left on device")

    write(models, tmp_path / "earlier")
    before = snapshot(tmp_path / "earlier")
    monkeypatch.setattr(contexts, "write_folder", fill_the_disk)
    assert write(models, tmp_path / "earlier").returncode == write(models, tmp_path / "new").returncode == 1
    assert snapshot(tmp_path / "earlier") == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "text", ["a\nRUN id", "a AS b", "$HOME", "--platform=x a", "Upper:1", "a:", "", "a:1\n", 7]
)
def test_a_name_that_is_not_an_image_name_is_refused(models, text):
    with pytest.raises(tb.DeployError, match=naming("tag", repr(text))):
        tb.containerize(models, text)
    with pytest.raises(tb.DeployError, match=naming("base", repr(text))):
        tb.containerize(models, "good:1", base=text)


@pytest.mark.parametrize("base", ["a", "Host.example:5000/a/b-c_d:V1.0", f"localhost/a:b@sha256:{'0' * 64}"])
def test_any_valid_base_is_written_as_it_is(models, tmp_path, base):
    write(models, tmp_path / "context", "--base", base)
    assert instructions(tmp_path / "context")[0] == f"FROM {base}"


def test_the_names_of_files_do_not_reach_the_dockerfile(models, tmp_path):
    write(models, tmp_path / "plain")
    (models / "linear" / '$x "y"\nRUN id').write_text("kept")
    write(models, tmp_path / "odd")
    assert instructions(tmp_path / "odd") == instructions(tmp_path / "plain")
    assert (tmp_path / "odd/layers/files/models/linear" / '$x "y"\nRUN id').read_text() == "kept"


def test_a_changed_signed_model_is_refused(repo):
    build(lambda x: x * 2, repo, examples=[rows(2)])
    (repo / "model/1/extra.py").touch()
    with pytest.raises(tb.SignatureError, match=naming("1/extra.py")):
        tb.containerize(repo, "good:1", base="custom")


def test_a_copy_of_the_signing_key_in_a_model_is_refused(repo, tmp_path):
    build(lambda x: x * 2, repo, examples=[rows(2)])
    shutil.copy(os.environ["TRITONBUILD_KEY_FILE"], repo / "model/backup")
    tb.sign(repo)
    result = write(repo, tmp_path / "context", "--base", "custom")
    assert result.returncode == 1 and names(result.stderr, repo / "model/backup")
    assert not (tmp_path / "context").exists()


@pytest.mark.parametrize(
    "path", ["$$TRITON_MODEL_DIRECTORY/env.tar.gz", "$$TRITON_MODEL_DIRECTORY/../env.tar.gz"]
)
def test_a_packed_environment_gets_its_own_layer_or_is_refused_if_it_is_outside_the_model(
    repo, tmp_path, path
):
    config = f'{VECTOR} parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{path}" }} }}'
    folder = python_model(repo, "model", config, "def execute(self, requests): pass")
    Path(path.replace("$$TRITON_MODEL_DIRECTORY", str(folder))).write_bytes(b"packed")
    result = write(repo, tmp_path / "context", "--base", "custom")
    if ".." in path:
        assert result.returncode == 1 and names(result.stderr, "EXECUTION_ENV_PATH")
    else:
        assert snapshot(tmp_path / "context/layers/environments") == {"models/model/env.tar.gz": b"packed"}


def test_a_base_that_is_too_old_for_the_models_is_refused(repo, tmp_path):
    build(linear(tmp_path / "m.onnx", opset=22, ir=10), repo, target="25.09")
    with pytest.raises(tb.DeployError, match=naming("23.12")):
        tb.containerize(repo, "good:1", base="23.12")


def test_the_default_slim_base_is_the_official_image_of_the_python_that_the_models_need(repo):
    build(lambda x: x * 2, repo, examples=[rows(2)])
    manifest = repo / "model/tritonbuild.json"
    data = json.loads(manifest.read_text())
    data["versions"]["1"]["requires"]["python"] = "3.10"
    manifest.write_text(json.dumps(data))
    base = guess_base(choose_base(bundle_of(repo), None, slim=True), slim=True)
    assert (base.image, base.python) == ("python:3.10-slim-bookworm", "3.10")
    manifest.write_text(json.dumps(data).replace('"3.10"', '"3.13"'))
    with pytest.raises(tb.DeployError, match=naming("model", "3.13")):
        choose_base(bundle_of(repo), None, slim=True)


def test_what_a_slim_image_cannot_do_is_refused(models):
    with pytest.raises(tb.DeployError, match=naming("gateway", "slim")):
        tb.containerize(models, "good:1", slim=True, gateway=False)
    with pytest.raises(tb.DeployError, match=naming("base", "25.09")):
        tb.containerize(models, "good:1", slim=True, base="25.09")
    with (models / "other/config.pbtxt").open("a") as config:
        config.write("instance_group { kind: KIND_GPU }")
    with pytest.raises(tb.DeployError, match=naming("other", "GPU")):
        tb.containerize(models, "good:1", slim=True)


@pytest.mark.parametrize("options", [[], ["--context", "context", "--push"]])
def test_the_command_needs_a_tag_or_only_a_context(models, tmp_path, options):
    assert cli_in_process("containerize", models, *options, cwd=tmp_path).returncode == 2
