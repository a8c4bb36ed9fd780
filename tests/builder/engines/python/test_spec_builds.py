"""What is packaged with a spec, and which specs a build rejects."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import specs
from naming import names, naming
from support import build, cli, snapshot

import tritonbuild as tb

ONE = np.float32([[1, 2, 3]])
PYTHON = "{}.{}".format(*sys.version_info)


def write(folder, **files):
    for name, text in files.items():
        path = folder / name.replace("__", "/").replace("_py", ".py").replace("init.py", "__init__.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))


SCRIPT = """
    import sys
    import numpy as np
    import tritonbuild as tb
    import helpers

    class Spec(tb.InferenceSpec):
        def invoke(self, x, model):
            from tools.scaling import triple
            return triple(helpers.shift(x))

    if __name__ == "__main__":
        import unrelated
        tb.build(Spec(), sys.argv[1], examples=np.ones((1, 2)), load_check=False)
"""
PROJECT = {
    "train_py": SCRIPT,
    "helpers_py": "def shift(x): return x + 1",
    "tools__init_py": "",
    "tools__scaling_py": "from .constants import THREE\ndef triple(x): return x * THREE",
    "tools__constants_py": "THREE = 3",
    "tools__unused_py": "",
    "unrelated_py": "",
}
PACKAGED = ["helpers.py", "tools/__init__.py", "tools/constants.py", "tools/scaling.py"]


@pytest.mark.parametrize("form", ["script", "notebook", "file"])
def test_local_modules_are_packaged_and_tritonbuild_is_not(tmp_path, repo, form):
    project = tmp_path / "project"
    write(project, **PROJECT)
    if form == "file":
        result = cli("build", project / "train.py:Spec", "-o", repo, "-e", "[[1.0, 1.0]]", "--no-load-check")
    else:
        source = ["train.py"] if form == "script" else ["-c", textwrap.dedent(SCRIPT)]
        result = subprocess.run([sys.executable, *source, repo], cwd=project, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    project.rename(tmp_path / "gone")

    assert sorted(snapshot(repo / "model" / "1" / "files")) == PACKAGED + ["train.py"] * (form == "file")
    assert names(tb.Repository(repo).report().exporter, PYTHON) == (form != "file")
    assert names(result.stderr, PYTHON) == (form != "file" and PYTHON == "3.11")  # No Triton image has 3.11.
    with tb.serve(repo) as server:
        assert server.client().predict([1, 2]).tolist() == [6, 9]


def test_a_module_that_only_a_data_file_refers_to_is_packaged(tmp_path, repo, monkeypatch):
    write(
        tmp_path,
        scaler_py="class Scaler:\n    factor = 5",
        serve_py="""
        import pickle
        class Spec:
            def load(self, model_dir):
                return pickle.loads((model_dir / "scaler.pkl").read_bytes())
            def invoke(self, x, scaler):
                return x * scaler.factor
        """,
    )
    code = "import pickle, scaler; open('scaler.pkl', 'wb').write(pickle.dumps(scaler.Scaler()))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with tb.load(build("serve.py:Spec", repo, examples=ONE, files=["scaler.pkl"])) as client:
        assert client.predict([1, 1, 2]).tolist() == [5, 5, 10]


@pytest.mark.fast
def test_files_keep_their_structure(tmp_path, monkeypatch):
    write(tmp_path / "work", a__x="1", a__deep__y="2", b__x="3", secret="4")
    monkeypatch.chdir(tmp_path / "work")
    for files, expected in (
        (["a", "b/x"], ["a/deep/y", "a/x", "b/x"]),
        ([tmp_path / "work/a/x", tmp_path / "work/b/x"], ["a/x", "b/x"]),
        ({"renamed/z": "b/x"}, ["renamed/z"]),
        (["."], ["a/deep/y", "a/x", "b/x", "secret"]),
    ):
        built = build(specs.Double(), "models", examples=ONE, files=files)
        assert sorted(snapshot(built.path / "model" / "1" / "files")) == [*expected, "specs.py"]


@pytest.mark.fast
def test_code_pickled_by_value_is_rejected_for_another_python_version(repo):
    other, other_python = ("24.09", "3.10") if PYTHON == "3.12" else ("25.09", "3.12")
    with pytest.raises(tb.BuildError, match=naming(PYTHON, other_python)):
        build(lambda x: x, repo, examples=ONE, target=other)


@pytest.mark.fast
def test_state_that_is_not_pickled_fails_the_build(tmp_path, repo, monkeypatch):
    write(tmp_path, stateful_py="FACTOR = 1\ndef scale(x): return {'scaled': x * FACTOR}")
    monkeypatch.syspath_prepend(tmp_path)
    import stateful

    stateful.FACTOR = 2
    with pytest.raises(tb.ParityError, match=naming("scaled")):
        build(stateful.scale, repo, examples=ONE)


def test_a_file_in_the_working_folder_gets_the_advice_to_include_it(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("means.npy", ONE)
    with pytest.raises(tb.BuildError, match=naming("means.npy", "files", "model_dir")):
        build(lambda x: x - np.load("means.npy"), repo, examples=ONE)


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def invoke(self, x, model):
        return x


class WritesToModelDir(specs.Double):
    def load(self, model_dir):
        (model_dir / "cache.txt").touch()


@pytest.mark.fast
@pytest.mark.parametrize(
    ("source", "options", "named"),
    [
        (specs.Double(), {"examples": None}, ["Double", "examples"]),
        (specs.Double, {}, ["Double()"]),
        (tb.InferenceSpec(), {}, ["InferenceSpec", "invoke"]),
        (Locked(), {}, ["_thread.lock", "load"]),
        (WritesToModelDir(), {}, ["WritesToModelDir", "cache.txt"]),
        (
            specs.Hooked(),
            {},
            ["FileNotFoundError", "specs.py", specs.Hooked.load.__code__.co_firstlineno + 1],
        ),
        (specs.Recorded(), {"examples": ONE * 13}, ["ValueError", "thirteen is unlucky", "FP32"]),
        (specs.Double(), {"files": ["absent"]}, ["files", "absent"]),
        (specs.Double(), {"files": {"../out": os.devnull}}, ["files", "../out"]),
        (specs.Double(), {"format": "onnx"}, ["format"]),
        (specs.centered, {"max_batch_size": 4}, ["max_batch_size", 4, "output"]),
        (specs.count_up, {"max_batch_size": 4}, ["max_batch_size"]),
        (lambda x: None, {}, ["None", "invoke"]),
        (lambda x: {"odd": object()}, {}, ["odd", "object"]),
        (lambda x: x * 1j, {}, ["complex64"]),
    ],
)
def test_invalid_specs_and_arguments_are_rejected(repo, source, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(source, repo, **{"examples": ONE, **options})
    assert list(repo.parent.iterdir()) == []
