"""Building a project: what is rebuilt and why, and what happens to the repository when something goes wrong."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from naming import names
from projects import built, edit, out_of_date, run_build, write
from support import (
    EXECUTE,
    VECTOR,
    WEIGHTS,
    build,
    cli_in_process,
    descendants,
    eventually,
    is_alive,
    linear,
    output_of,
    python_model,
    rows,
    snapshot,
    statuses,
)

import tritonbuild as tb
from tritonbuild.project import digests
from tritonbuild.project.mentions import mentioned_paths

PROJECT = """
    load_check = false
    max_batch_size = 8

    [models.ranker]
    source = "weights/ranker.onnx"
    examples = "rows.npy"

    [models.scale]
    source = "scale.py:scale"
    files = ["labels"]
    max_batch_size = 4

    [models.search]
    steps = [{ source = "shift.py:shift", instances = 2 }, "ranker"]
    outputs = { scores = "ranker.y" }
    examples = "rows.npy"
"""
SCALE = """
    import json
    from pathlib import Path

    import numpy as np
    from helpers import OFFSET

    examples = [np.load(file) for file in sorted(Path("samples").glob("*.npy"))]

    def scale():
        factor = json.loads(Path("settings", "factor.json").read_text())
        return lambda x: x * factor + OFFSET
"""
EVERYTHING = {"ranker", "scale", "search"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder, PROJECT, scale=SCALE, helpers="OFFSET = 1", shift="def shift(x): return x + 1", unused="")
    linear(
        folder / "weights/ranker.onnx", save_as_external_data=True, size_threshold=0, location="ranker.data"
    )
    for name in ("labels", "settings", "samples"):
        (folder / name).mkdir()
    (folder / "labels/a.txt").write_text("a")
    (folder / "settings/factor.json").write_text("2")
    for file in ("rows.npy", "samples/1.npy"):
        np.save(folder / file, rows(2))
    assert built(folder / "weights") == EVERYTHING
    return folder


@pytest.fixture
def project(original, tmp_path):
    """A copy of the built project in another folder and with new timestamps, like a fresh checkout."""
    return shutil.copytree(original, tmp_path / "project", copy_function=shutil.copy)


def retrain(project, scale=2):
    (project / "weights/ranker.data").unlink()
    file = project / "weights/ranker.onnx"
    linear(file, scale, save_as_external_data=True, size_threshold=0, location="ranker.data")


def test_the_models_are_built_as_the_file_says(original):
    repository, x = tb.Repository(original / "models"), rows(3, seed=4)
    assert repository.models == ["ranker", "scale", "search", "search_shift"]
    assert [repository.signature(name).max_batch_size for name in ("ranker", "scale")] == [8, 4]
    assert repository.config("search_shift").instance_group[0].count == 2
    assert statuses(repository.report("ranker"))["triton"] == "skipped"
    assert tb.verify(repository)
    with tb.serve(repository) as server:
        assert [spec.name for spec in server.client("search").signature.outputs] == ["scores"]
        np.testing.assert_allclose(server.client("search").predict(x), (x + 1) @ WEIGHTS, atol=1e-5)
        np.testing.assert_allclose(server.client("scale").predict(x), x * 2 + 1)


def test_a_build_with_nothing_to_do_changes_nothing_and_imports_no_framework(project):
    (project / "unused.py").write_text("changed = True")
    edit(project / "tritonbuild.toml", "[models.scale]", "# A comment.\n[models.scale]")
    before = {path: path.stat().st_mtime_ns for path in project.rglob("*")}
    program = (
        "import sys, tritonbuild.cli as cli; cli.app(['build'], standalone_mode=False); print(*sys.modules)"
    )
    *lines, modules = output_of(sys.executable, "-c", program, cwd=project / "labels").splitlines()
    assert [line.split(None, 1) for line in lines] == [[name, "up to date"] for name in sorted(EVERYTHING)]
    frameworks = {"torch", "tensorflow", "keras", "transformers", "sklearn", "pandas", "onnx", "onnxruntime"}
    assert not frameworks & set(modules.split())
    assert {path: path.stat().st_mtime_ns for path in project.rglob("*")} == before


@pytest.mark.parametrize(
    ("change", "reasons"),
    [
        (retrain, {"ranker": "weights/ranker.data", "search": "'ranker'"}),
        (lambda p: np.save(p / "rows.npy", rows(3)), {"ranker": "rows.npy", "search": "rows.npy"}),
        (lambda p: edit(p / "shift.py", "1", "2"), {"search": "shift.py"}),
        (lambda p: edit(p / "helpers.py", "1", "2"), {"scale": "helpers.py"}),
        (lambda p: edit(p / "settings/factor.json", "2", "3"), {"scale": "settings/factor.json"}),
        (lambda p: np.save(p / "samples/2.npy", rows(1)), {"scale": "samples/"}),
        (lambda p: (p / "labels/b.txt").touch(), {"scale": "labels"}),
        (lambda p: (p / "helpers.py").unlink(), {"scale": "helpers.py was removed"}),
        (lambda p: edit(p / "tritonbuild.toml", "= 4", "= 5"), {"scale": "max_batch_size"}),
        (lambda p: edit(p / "tritonbuild.toml", "= 8", "= 9"), {"ranker": "max_batch_size", "search": "key"}),
        (lambda p: shutil.rmtree(p / "models/scale"), {"scale": "not in the repository"}),
        (lambda p: shutil.rmtree(p / "models/search_shift"), {"search": "search_shift"}),
        (lambda p: (p / "models/scale/config.pbtxt").unlink(), {"scale": "config.pbtxt"}),
        (lambda p: (p / "models/scale/1/model.py").write_text(""), {"scale": "1/model.py"}),
        (
            lambda p: edit(p / "models/scale/tritonbuild.json", f'"{tb.__version__}"', '"0.0.1"'),
            {"scale": "0.0.1"},
        ),
        (
            lambda p: build(lambda x: x, p / "models", name="scale", examples=rows(1)),
            {"scale": "project file"},
        ),
        (lambda p: edit(p / "models/ranker/config.pbtxt", "count: 1", "count: 3"), {}),
    ],
)
def test_check_finds_what_is_out_of_date_and_changes_nothing(project, change, reasons):
    change(project)
    before = snapshot(project)
    found = out_of_date(project)
    assert found.keys() == reasons.keys()
    assert all(reason in found[name] for name, reason in reasons.items()), found
    assert snapshot(project) == before


def test_only_a_changed_model_and_its_callers_are_rebuilt(project):
    retrain(project)
    edit(project / "models/ranker/config.pbtxt", "count: 1", "count: 3")
    untouched = (project / "models/scale").stat().st_ino
    assert built(project) == {"ranker", "search"}
    assert (project / "models/scale").stat().st_ino == untouched
    assert out_of_date(project) == {}
    assert tb.Repository(project / "models").config("ranker").instance_group[0].count == 3
    with tb.serve(project / "models", models=["search"]) as server:
        np.testing.assert_allclose(
            server.client("search").predict(rows(1)), (rows(1) + 1) @ WEIGHTS * 2, atol=1e-5
        )


def test_one_model_can_be_built_by_name_or_by_force(project):
    edit(project / "helpers.py", "1", "2")
    assert built(project, "--name", "search") == set()
    assert built(project, "--name", "ranker", "--force") == {
        "ranker"
    }  # Its files are the same, so no caller follows.
    assert out_of_date(project).keys() == {"scale"}


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("raise ValueError('no weights')", ["no weights", "scale.py"]),
        ("import os; os.kill(os.getpid(), 9)", ["SIGKILL", "memory"]),
        ("import sys; sys.exit(3)", ["status 3"]),
    ],
)
def test_if_one_model_fails_the_repository_stays_as_it_was(project, code, named):
    retrain(project)
    edit(project / "tritonbuild.toml", "[models.search]", "[models.lookup]")
    (project / "scale.py").write_text(code)
    before = snapshot(project / "models")
    result = cli_in_process("build", "--prune", cwd=project)
    assert "Building model 'lookup'" in result.stderr
    assert result.returncode == 1
    assert names(result.stderr.partition("error:")[2], "'scale'", "tritonbuild.toml", *named)
    assert snapshot(project / "models") == before
    assert not list(project.glob(".tritonbuild*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_no_process_and_no_change(project, number):
    (project / "scale.py").write_text(
        "import pathlib, time; pathlib.Path('started').touch(); time.sleep(600)"
    )
    before = snapshot(project / "models")
    with subprocess.Popen([sys.executable, "-m", "tritonbuild", "build"], cwd=project) as process:
        eventually((project / "started").exists)
        children = descendants(process.pid)
        process.send_signal(number)
    eventually(lambda: not any(map(is_alive, children)))
    assert snapshot(project / "models") == before


def test_a_removed_model_is_reported_and_deleted_only_with_prune(project):
    python_model(project / "models", "by_hand", VECTOR, EXECUTE)
    build(linear(project / "other.onnx"), project / "models", name="other")
    (project / "tritonbuild.toml").write_text(PROJECT.partition("[models.search]")[0])
    before = snapshot(project / "models")
    assert names(cli_in_process("build", cwd=project).stdout.splitlines()[-1], "search", "--prune")
    assert out_of_date(project) == {"search": "not in the file"}
    assert snapshot(project / "models") == before
    assert run_build(project, "--prune")["search"]["status"] == "deleted"
    assert tb.Repository(project / "models").models == ["by_hand", "other", "ranker", "scale"]


def test_a_model_that_another_calls_is_not_pruned(project):
    build(tb.Pipeline("scale"), project / "models", name="outside", examples=rows(1))
    edit(project / "tritonbuild.toml", PROJECT[PROJECT.index("[models.scale]") :].replace("    ", ""), "")
    before = snapshot(project / "models")
    result = cli_in_process("build", "--prune", cwd=project)
    assert names(result.stderr, "error", "'scale'", "'outside'")
    assert snapshot(project / "models") == before


def test_a_step_that_was_dropped_leaves_no_folder(project):
    edit(project / "tritonbuild.toml", '{ source = "shift.py:shift", instances = 2 }, ', "")
    assert built(project) == {"search"}
    assert tb.Repository(project / "models").models == sorted(EVERYTHING)


def test_a_step_can_become_a_model_of_its_own(project):
    edit(project / "tritonbuild.toml", '{ source = "shift.py:shift", instances = 2 }', '"search_shift"')
    own = '[models.search_shift]\nsource = "shift.py:shift"\nexamples = "rows.npy"\n[models.search]'
    edit(project / "tritonbuild.toml", "[models.search]", own)
    assert built(project) == {"search", "search_shift"}
    assert out_of_date(project) == {}
    assert tb.Repository(project / "models").config("search_shift").instance_group[0].count == 1


def test_overwrite_discards_the_edits_of_the_named_model_only(project):
    for name in ("ranker", "search"):
        config = project / "models" / name / "config.pbtxt"
        config.write_text(f"# Mine.\n{config.read_text()}")
    retrain(project)
    assert built(project, "--name", "ranker", "--overwrite") == {"ranker", "search"}
    kept = [
        "Mine" in (project / "models" / name / "config.pbtxt").read_text() for name in ("ranker", "search")
    ]
    assert kept == [False, True]


def test_a_later_version_does_not_hide_the_one_in_the_file(tmp_path):
    text = '[models.a]\nsource = "{0}.onnx"\nversion = {0}\nload_check = false'
    for version in (1, 2):
        linear(write(tmp_path, text.format(version)) / f"{version}.onnx", version)
        built(tmp_path)
    repository = tb.Repository(tmp_path / "models")
    write(tmp_path, text.format(1))
    assert names(cli_in_process("build", cwd=tmp_path).stderr, "error", "models/a/2", "--prune")
    assert repository.versions() == [1, 2]
    assert built(tmp_path, "--prune") == {"a"}
    assert (repository.versions(), out_of_date(tmp_path)) == ([1], {})
    shutil.copytree(tmp_path / "models/a/1", tmp_path / "models/a/7")
    assert names(out_of_date(tmp_path)["a"], "version 7")
    assert names(cli_in_process("build", "--prune", cwd=tmp_path).stderr, "error", "models/a/7")
    assert repository.versions() == [1, 7]


def test_a_set_is_pickled_the_same_every_time_and_a_new_match_of_a_pattern_is_noticed(tmp_path):
    code = """
        import glob, numpy as np
        examples = [np.array(["a", "z"])]
        def known():
            words = set(open(sorted(glob.glob("words_*"))[-1]).read())
            return lambda texts: np.array([text in words for text in texts])
    """
    write(tmp_path, '[models.known]\nsource = "known.py:known"\nload_check = false', known=code)
    (tmp_path / "words_1").write_text("abcdefghijkl")
    built(tmp_path)
    before = snapshot(tmp_path / "models")
    assert built(tmp_path, "--force") == {"known"}
    assert snapshot(tmp_path / "models") == before
    (tmp_path / "words_2").write_text("z")
    assert out_of_date(tmp_path) == {"known": "words_* changed"}


def test_a_folder_that_tritonbuild_did_not_build_is_not_replaced(project):
    shutil.rmtree(project / "models/scale")
    python_model(project / "models", "scale", VECTOR, EXECUTE)
    before = snapshot(project / "models")
    assert names(cli_in_process("build", cwd=project).stderr, "error", str(project / "models/scale"))
    assert snapshot(project / "models") == before


def test_a_default_is_left_out_where_it_does_not_apply_but_a_models_own_key_is_not(tmp_path):
    text = """
        load_check = false
        precision = "fp16"
        machine = 4
        env = ["numpy"]
        [models.ranker]
        source = "ranker.onnx"
        [models.double]
        source = "double.py:double"
        examples = "report.docx is late"
        env = false
    """
    linear(write(tmp_path, text, double="def double(word): print('called'); return word * 2") / "ranker.onnx")
    assert built(tmp_path) == {"ranker", "double"}
    repository = tb.Repository(tmp_path / "models")
    assert statuses(repository.report("ranker"))["precision"] == "passed"
    assert tb.load(repository, "double").predict("ab") == "abab"
    edit(tmp_path / "tritonbuild.toml", '"ranker.onnx"', '"ranker.onnx"\ntask = "embedding"')
    assert names(cli_in_process("build", cwd=tmp_path).stderr, "error", "'ranker'", "key `task`")


def test_keys_that_toml_cannot_spell_as_python_does(tmp_path):
    text = """
        [models.total]
        source = "total.py:total"
        examples = "data.py:examples"
        dynamic = { input = { 1 = "seq" } }
        ranges = { input = [0, 1] }
        instances = [{ count = 2, device = "cpu" }]
        tolerance = { output = { rtol = 0.25 } }
        config = "extra.pbtxt"
        depends_on = ["notes"]
        version = 3
    """
    data = "import numpy as np\nexamples = [np.ones((2, 3), np.float32)]"
    write(tmp_path, text, total="def total(x): return x.sum(axis=1)", data=data)
    (tmp_path / "extra.pbtxt").write_text('parameters { key: "team" value { string_value: "search" } }')
    (tmp_path / "notes").write_text("1")
    run_build(tmp_path, "-o", "elsewhere", "--no-load-check")
    repository = tb.Repository(tmp_path / "elsewhere")
    assert (str(repository.signature().inputs[0]), repository.versions()) == ("input: FP32[batch, seq]", [3])
    assert repository.config().instance_group[0].count == 2
    assert repository.config().parameters["team"].string_value == "search"
    assert repository.report().outputs[0].rtol == 0.25
    (tmp_path / "notes").write_text("2")
    assert run_build(tmp_path, "-o", "elsewhere", "--check", status=1)["total"]["reasons"] == [
        "notes changed"
    ]


def test_a_pipeline_in_python_follows_the_model_that_it_calls_and_files_that_native_code_reads(tmp_path):
    text = """
        load_check = false
        [models.both]
        source = "both.py:pipeline"
        [models.ranker]
        source = "ranker.onnx"
    """
    code = """
        import numpy as np, onnxruntime, tritonbuild as tb
        onnxruntime.InferenceSession("native.onnx")
        pipeline = tb.Pipeline("ranker")
        FOLDERS = ["", ".", "models/ranker/config.pbtxt", "a\\0b", "..", "../.."]  # None is an input.
        examples = [np.ones((1, 4), np.float32)]
    """
    for name in ("ranker", "native"):
        linear(write(tmp_path, text, both=code) / f"{name}.onnx")
    (tmp_path / "config.json").write_text("{}")
    assert built(tmp_path) == {"both", "ranker"}
    linear(tmp_path / "ranker.onnx", 2)
    assert built(tmp_path) == {"both", "ranker"}
    linear(tmp_path / "native.onnx", 2)
    assert out_of_date(tmp_path) == {"both": "native.onnx changed"}


def test_a_file_that_changes_during_the_build_is_not_taken_as_built(tmp_path):
    code = """
        import subprocess, numpy as np
        examples = [np.ones(2)]
        def scale():
            factor = int(open("factor").read())
            subprocess.run("echo 3 > factor", shell=True)
            return lambda x: x * factor
    """
    write(tmp_path, '[models.scale]\nsource = "scale.py:scale"\nload_check = false', scale=code)
    (tmp_path / "factor").write_text("2")
    run_build(tmp_path)
    assert out_of_date(tmp_path) == {"scale": "factor changed"}


def test_init_writes_a_project_that_can_be_served_and_checked(tmp_path):
    assert cli_in_process("init", tmp_path / "new").returncode == 0
    assert names(cli_in_process("check", cwd=tmp_path / "new").stderr, "error", "tritonbuild build")
    command = [sys.executable, "-m", "tritonbuild", "serve", "--json"]
    with subprocess.Popen(command, cwd=tmp_path / "new", stdout=subprocess.PIPE) as server:
        try:
            with tb.Client(json.loads(server.stdout.readline())["url"], "normalize") as client:
                np.testing.assert_allclose(client.predict([[6, 8]]), [[0.6, 0.8]])
        finally:
            server.terminate()
    assert out_of_date(tmp_path / "new") == {}
    assert cli_in_process("check", cwd=tmp_path / "new/models").stdout == "0 errors, 0 warnings\n"


def test_check_uses_the_files_target(project):
    edit(project / "tritonbuild.toml", "load_check", 'target = "25.09"\nload_check')
    assert cli_in_process("check", "models", cwd=project).returncode == 0
    result = cli_in_process("check", cwd=project)  # The model is pickled for a Python that no image has.
    assert result.returncode == 1
    assert names(result.stdout, "scale", "25.09")


@pytest.mark.fast
@pytest.mark.parametrize(
    ("code", "found"),
    [
        ('load("weights/v1/a.safetensors")', ["weights/v1/a.safetensors"]),
        (
            'load(Path(__file__).parents[1] / "weights" / "v1" / "a.safetensors")',
            ["weights/v1/a.safetensors"],
        ),
        ('FOLDER = "weights/v1"; load(f"{FOLDER}/b.safetensors")', ["weights/v1/b.safetensors"]),
        ('load(f"weights/v1/{name}.safetensors")', ["weights/v1/a.safetensors", "weights/v1/b.safetensors"]),
        ('load(os.path.join(HERE, "trees.json"))', ["code/trees.json"]),
        ('from_pretrained(ROOT / "weights" / "bert")', ["weights/bert"]),
        ('read_parquet("table")', ["table"]),
        ('print("weights", "loop", ".", "", "a.safetensors")', []),
    ],
)
def test_paths_that_code_puts_together(tmp_path, code, found):
    files = [
        "weights/v1/a.safetensors",
        "weights/v1/b.safetensors",
        "weights/bert/config.json",
        "code/trees.json",
    ]
    for file in (tmp_path / name for name in (*files, "table/0.parquet")):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (tmp_path / "weights/loop").symlink_to(tmp_path / "weights")
    (tmp_path / "code/load.py").write_text(code)
    paths = mentioned_paths([tmp_path / "code/load.py"], tmp_path, lambda path: path.is_relative_to(tmp_path))
    assert paths == {tmp_path / name for name in found}


@pytest.mark.fast
def test_a_large_file_is_read_again_only_if_it_was_touched(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONBUILD_CACHE", str(tmp_path / "cache"))
    hashed, real = [], digests.sha256_file
    monkeypatch.setattr(digests, "sha256_file", lambda path: hashed.append(path) or real(path))
    file, found = tmp_path / "weights", []
    for content in (b"a", b"b"):  # The size and the modification time stay the same.
        time.sleep(0.05)
        file.write_bytes(content * 2**20)
        os.utime(file, (1, 1))
        found += [digests.file_digest(file), digests.file_digest(file)]
    assert found[0] == found[1] != found[2] == found[3] == real(file)
    assert len(hashed) == 2
