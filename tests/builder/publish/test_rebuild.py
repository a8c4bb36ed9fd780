"""Building into a repository that already contains models or other files."""

import json
import shutil
import signal

import numpy as np
import pytest
from naming import any_names, naming
from support import WEIGHTS, build, linear, rows, snapshot, start_python

import tritonbuild as tb
from tritonbuild.host.files import sha256_file


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return build(linear(folder / "first.onnx"), folder / "models").path


@pytest.fixture
def first(original, repo):
    return snapshot(shutil.copytree(original, repo))


@pytest.fixture
def second(tmp_path):
    return linear(tmp_path / "sources" / "second.onnx", scale=2)


def edit(repo, old, new):
    path = repo / "model" / "config.pbtxt"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


def siblings(repo):
    return sorted(entry.name for entry in repo.parent.iterdir())


@pytest.mark.fast
def test_the_manifest_contains_the_hash_of_every_file(first, repo):
    manifest = json.loads(first["model/tritonbuild.json"])
    listed = {**manifest["files"], **{f"1/{k}": v for k, v in manifest["versions"]["1"]["files"].items()}}
    files = {name.removeprefix("model/") for name in first} - {"tritonbuild.json"}
    assert listed == {name: sha256_file(repo / "model" / name) for name in files}
    assert manifest["format"] == 1


def test_versions_are_served_side_by_side(first, second, repo):
    build(second, repo, name="other")
    built = build(second, repo, version=3)
    assert (built.models, built.versions()) == (["model", "other"], [1, 3])
    assert snapshot(repo)["model/1/model.onnx"] == first["model/1/model.onnx"]
    with tb.serve(built) as server:
        for version, scale in ((1, 1), (3, 2), (None, 2)):
            for protocol in ("http", "grpc"):
                output = server.client(version=version, protocol=protocol).predict(rows(2))
                np.testing.assert_allclose(output, scale * rows(2) @ WEIGHTS, rtol=1e-5)
    assert build(second, repo).versions() == [1, 3]


def test_a_new_version_must_keep_the_signature(first, tmp_path, repo):
    narrow = linear(tmp_path / "narrow.onnx", width=2)
    with pytest.raises(tb.BuildError, match=naming("[batch, 3]", "[batch, 2]")):
        build(narrow, repo, version=2)
    assert snapshot(repo) == first
    assert build(narrow, repo).signature().outputs[0].shape == (-1, 2)


@pytest.mark.fast
def test_stale_files_are_removed_and_the_users_files_are_kept(first, second, repo):
    (repo / "model" / "1" / "model.onnx.data").write_text("stale")
    (repo / "model" / "labels.txt").write_text("a\nb\nc\n")
    build(second, repo, warmup=False)
    expected = ["1/examples.json", "1/model.onnx", "config.pbtxt", "labels.txt", "tritonbuild.json"]
    assert sorted(snapshot(repo / "model")) == expected


@pytest.mark.fast
def test_a_model_that_tritonbuild_did_not_build_is_never_changed(second, repo):
    (repo / "model" / "1").mkdir(parents=True)
    (repo / "model" / "1" / "precious").write_text("mine")
    with pytest.raises(tb.BuildError, match=naming(repo / "model", "tritonbuild.json")):
        build(second, repo, overwrite=True)
    assert snapshot(repo) == {"model/1/precious": b"mine"}


@pytest.mark.fast
def test_a_version_that_tritonbuild_did_not_build_is_never_replaced(first, second, repo):
    linear(repo / "model" / "2" / "model.onnx")
    before = snapshot(repo)
    with pytest.raises(tb.BuildError, match=naming("version 2", repo / "model")):
        build(second, repo)
    assert snapshot(repo) == before


def test_an_edited_config_is_kept_byte_for_byte(first, second, repo, caplog):
    text = edit(repo, "count: 1", "count: 3  # tuned on Tuesday").read_bytes()
    for _ in range(2):
        built = build(second, repo)
        assert (repo / "model" / "config.pbtxt").read_bytes() == text
    assert any_names(caplog.messages, "config.pbtxt", "instance_group")
    assert any_names(built.report().notes, "config.pbtxt", "instance_group")


@pytest.mark.fast
def test_edits_merge_with_the_builds_own_changes(first, second, repo):
    path = edit(repo, "dynamic_batching {", "dynamic_batching { max_queue_delay_microseconds: 70  # by hand")
    config = build(second, repo, max_batch_size=4).config()
    assert (config.max_batch_size, config.dynamic_batching.max_queue_delay_microseconds) == (4, 70)
    assert "# by hand" in path.read_text()


def test_conflicting_edits_stop_the_build_unless_overwritten(first, second, repo):
    edit(repo, "count: 1", "count: 3")
    edited = snapshot(repo)
    with pytest.raises(tb.BuildError, match=naming("instance_group", "overwrite=True")):
        build(second, repo, instances=2)
    assert snapshot(repo) == edited
    assert build(second, repo, instances=2, overwrite=True).config().instance_group[0].count == 2


@pytest.mark.parametrize(("new", "value"), [("dims: [5]", "[5]"), ("dims: [", "Couldn't parse integer")])
def test_an_invalid_edit_stops_the_build(first, second, repo, new, value):
    edit(repo, "dims: [3]", new)
    with pytest.raises(tb.BuildError, match=naming("config.pbtxt", value, "overwrite=True")):
        build(second, repo)


def test_a_failure_in_triton_leaves_the_earlier_model(first, second, repo):
    with pytest.raises(tb.BuildError, match=naming("failed to load 'model'", "execution_mode")):
        tb.build(second, repo, config={"parameters": {"execution_mode": "7"}})
    assert snapshot(repo) == first
    assert siblings(repo) == ["models", "sources"]


KILLED_BUILD = """
    import os, signal, sys, pathlib
    from support import build
    from tritonbuild.builder import api
    from tritonbuild.builder.publish import folder, staging

    def die(*args, **kwargs):
        os.kill(os.getpid(), signal.SIGKILL)

    exec(sys.argv[3])
    build(sys.argv[1], sys.argv[2])
"""


@pytest.mark.parametrize("moment", ["api.stage_models", "folder.write_manifest", "staging.exchange"])
def test_a_killed_build_leaves_the_earlier_model(first, second, repo, moment):
    with start_python(KILLED_BUILD, second, repo, f"{moment} = die") as process:
        assert process.wait() == -signal.SIGKILL
    assert snapshot(repo) == first
    build(second, repo)
    assert siblings(repo) == ["models", "sources"]


def test_the_next_build_recovers_from_a_kill_between_two_renames(first, second, repo):
    without_exchange = (
        "staging.exchange = lambda *paths: False; rename = pathlib.Path.rename; "
        "pathlib.Path.rename = lambda a, b: die() if str(b).endswith('models/model') else rename(a, b)"
    )
    with start_python(KILLED_BUILD, second, repo, without_exchange) as process:
        assert process.wait() == -signal.SIGKILL
    build(second, repo, name="other")
    assert {name: data for name, data in snapshot(repo).items() if name.startswith("model/")} == first


def test_concurrent_builds_are_all_published(second, repo):
    code = "import sys, support; support.build(sys.argv[1], sys.argv[2], version=int(sys.argv[3]))"
    processes = [start_python(code, second, repo, version) for version in (1, 2, 3, 4)]
    for process in processes:
        with process:
            assert process.wait() == 0
    assert all(tb.Repository(repo).report(version=version) for version in (1, 2, 3, 4))


@pytest.mark.fast
def test_a_newer_format_gets_a_clear_message(first, second, repo):
    (repo / "model" / "tritonbuild.json").write_text('{"format": 99}')
    with pytest.raises(tb.BuildError, match=naming("tritonbuild.json", "format", 99, 1)):
        build(second, repo)
