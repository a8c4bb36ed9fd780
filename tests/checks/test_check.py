"""`check`. Triton itself judges the core's rules; the ONNX rules are held to what NVIDIA's backend does."""

import io
import json
import os
import shutil
import tarfile

import mutations
import numpy as np
import pytest
import specs
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from support import EXECUTE, FLOAT, VECTOR, build, cli, linear, python_model, rows, save_graph

import tritonbuild as tb
from tritonbuild.checks.config_text import parse_config
from tritonbuild.checks.onnx_header import NotOnnx, read_header
from tritonbuild.repository import config as configs
from tritonbuild.sagemaker import package

X, Y = (
    'input { name: "x" data_type: TYPE_FP32 dims: [4] }',
    'output { name: "y" data_type: TYPE_FP32 dims: [3] }',
)
ONE_INSTANCE = "instance_group { count: 1 }"


def onnx_model(repo, config, name="model", **graph):
    linear(repo / name / "1" / "model.onnx", **graph)
    (repo / name / "config.pbtxt").write_text(f'backend: "onnxruntime" {ONE_INSTANCE}\n{config}')
    return repo / name


def said(repo, target=None, severity="error"):
    return "\n".join(str(finding) for finding in tb.check(repo, target) if finding.severity == severity)


def test_our_verdict_is_tritons():
    cases = mutations.judged(range(80))
    assert mutations.disagreements(cases) == []
    assert 20 < sum(bool(case.refusal) for case in cases) < 60


SAVED = {
    "crlf": (lambda text: text.replace("\n", "\r\n").encode(), None),
    "comments": (lambda text: f"# Zürich\n{text} # end".encode("latin-1"), None),
    "tabs_and_quotes": (lambda text: text.replace(" ", "\t").replace('"', "'").encode(), None),
    "lists": (
        lambda text: text.replace("input {", "input: [{").replace("} output", "}]; output").encode(),
        None,
    ),
    "repeated": (lambda text: text.replace("[1]", "1 dims: 2").encode(), None),
    "mark": (lambda text: text.encode("utf-8-sig"), "a byte-order mark"),
    "utf16": (lambda text: text.encode("utf-16"), "UTF-16"),
    "curly": (lambda text: text.replace('"x"', "“x”").encode(), "a curly quote"),
    "slashes": (lambda text: f"// mine\n{text}".encode(), "a comment in C's form"),
    "placeholder": (lambda text: f"{text} max_batch_size: ${{size}}".encode(), "a placeholder"),
    "comma": (lambda text: text.replace("[1]", "[1,]").encode(), "ends with a comma"),
    "open": (lambda text: text[:-1].encode(), "'output' is never closed"),
}


def test_configs_as_people_save_them(repo, tmp_path):
    for name, (save, _) in SAVED.items():
        config = python_model(repo, name, VECTOR, EXECUTE) / "config.pbtxt"
        config.write_bytes(save(config.read_text()))
    (tmp_path / "saved-judge").mkdir()
    judge = mutations.Judge(repo, tmp_path / "saved-judge")
    try:
        refused = {name for name in SAVED if judge.refusal(mutations.Case(0, [name], []))}
    finally:
        judge.stop()
    found = {finding.model: finding.message for finding in tb.check(repo)}
    assert set(found) == refused == {name for name, (_, cause) in SAVED.items() if cause}
    assert all(SAVED[name][1] in message for name, message in found.items())


def test_every_fault_comes_at_once_with_its_place_and_fix(repo):
    onnx_model(
        repo,
        f"max_batch_size: 8\ndynamic_batchng {{ }}\n{X.replace('FP32', 'FLOAT32')}\n{Y.replace('3]', '-1]')}",
    )
    python_model(repo, "other", VECTOR, "def execute(self, requests)")
    (repo / ".ipynb_checkpoints").mkdir()
    result = cli("check", repo, "--json")
    found = [f for f in json.loads(result.stdout)["findings"] if f["severity"] == "error"]
    assert result.returncode == 1
    assert [(f["file"], f["line"], f["column"], f["fix"]) for f in found] == [
        (".ipynb_checkpoints", None, None, "Remove it from the repository."),
        ("model/config.pbtxt", 3, 1, "Did you mean 'dynamic_batching'?"),
        ("model/config.pbtxt", 4, 30, "Did you mean TYPE_FP32?"),
        ("model/config.pbtxt", 5, 41, "Write `dims: [3]`."),
        ("other/1/model.py", 5, 32, "Mend it."),
    ]


def test_warnings_fail_only_when_strict(repo):
    onnx_model(repo, f"max_batch_size: 8 {X} {Y} instance_group {{ count: 3 kind: KIND_CPU }}")
    result = cli("check", repo)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "0 errors, 2 warnings")
    assert "without a batcher" in result.stdout and "a thread for every core" in result.stdout
    assert cli("check", repo, "--strict").returncode == 1


@pytest.mark.parametrize(
    ("config", "graph", "message"),
    [
        (f"max_batch_size: 8 {X} {Y}", {}, None),
        ("", {}, None),
        (f"max_batch_size: 8 {X}", {}, None),
        (f"{X.replace('[4]', '[2, 4]')} {Y.replace('[3]', '[-1, 3]')}", {}, None),
        (f"max_batch_size: 1 {X} {Y}", {"batch": 1}, "batching needs a dynamic first axis"),
        (f"max_batch_size: 8 {X.replace('[4]', '[-1, 4]')} {Y}", {}, "Write `dims: [4]`"),
        (f"{X.replace('[4]', '[2, 4]')} {Y.replace('[3]', '[2, 3]')}", {}, "Write `dims: [-1, 3]`"),
        (f"max_batch_size: 8 {X.replace('FP32', 'FP16')} {Y}", {}, "TYPE_FP16 in the config"),
        (
            f"max_batch_size: 8 {X} {Y.replace('y', 'z', 1)}",
            {},
            "'z' is not in the graph, whose outputs are: y",
        ),
        (f"max_batch_size: 8 {X.replace('}', 'optional: true }')} {Y}", {}, "is optional"),
        ("model_transaction_policy { decoupled: true }", {}, "cannot be decoupled"),
    ],
)
def test_a_config_against_its_graph(repo, config, graph, message):
    onnx_model(repo, config, **graph)
    assert message in said(repo) if message else not said(repo)


def test_an_onnx_models_files(repo):
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    for name in ("whole", "lost", "short"):
        onnx_model(repo, "", name, **external)
    (repo / "lost/1/weights.bin").unlink()
    os.truncate(repo / "short/1/weights.bin", 40)
    os.truncate(onnx_model(repo, "", "cut") / "1/model.onnx", 100)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    (onnx_model(repo, "", "pointer") / "1/model.onnx").write_text(pointer)
    (onnx_model(repo, "", "misnamed") / "1/model.onnx").rename(repo / "misnamed/1/ranker.onnx")
    (onnx_model(repo, "", "loose") / "1/model.onnx").rename(repo / "loose/model.onnx")
    (repo / "loose/1").rmdir()
    assert {f.model: f.fix for f in tb.check(repo)} == {
        "lost": "Copy that file beside it.",
        "short": "Copy that file again, whole.",
        "cut": "Export or copy it again.",
        "pointer": "Run `git lfs pull`.",
        "misnamed": "Rename ranker.onnx, or set `default_model_filename`.",
        "loose": "Move model.onnx into a folder called 1.",
    }


def test_the_header_is_what_onnx_wrote(tmp_path):
    nodes = [helper.make_node("Cast", ["a"], ["b"], to=TensorProto.STRING)]
    inputs = {"a": (TensorProto.INT64, ["n", None, 7]), "w": (FLOAT, [])}
    file = save_graph(
        tmp_path / "m.onnx", nodes, inputs, {"b": (TensorProto.STRING, None)}, {"w": np.float32(1)}, 21, 10
    )
    header = read_header(file)
    assert (header.ir_version, header.opset, header.unshaped) == (10, 21, {"b"})
    assert header.graph == (
        {"a": ("TYPE_INT64", (-1, -1, 7))},
        {"b": ("TYPE_STRING", ())},
        {"w": ("TYPE_FP32", ())},
    )


def packed_env(path, python="3.10", numpy="1.26.4", modules=(), activate=True):
    site = f"lib/python{python}/site-packages"
    files = {
        f"bin/python{python}": b"\x7fELF" + bytes(14) + b"\x3e\x00",
        f"lib/python{python}/os.py": b"",
        f"{site}/numpy-{numpy}.dist-info/METADATA": b"",
        **{f"{site}/{module}/__init__.py": b"" for module in modules},
        **({"bin/activate": b""} if activate else {}),
    }
    with tarfile.open(path, "w:gz") as archive:
        link = tarfile.TarInfo("bin/python3")
        link.type, link.linkname = tarfile.SYMTYPE, f"python{python}"
        archive.addfile(link)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


ENV = 'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/env.tar.gz" } }'


@pytest.mark.parametrize(
    ("env", "target", "message"),
    [
        ({"modules": ["torch"]}, "24.09", None),
        ({"modules": ["torch"]}, "25.09", "it has Python 3.10, and release 25.09 needs 3.12"),
        ({"modules": ["torch"], "numpy": "2.1.0"}, "24.09", "returns empty or wrong tensors"),
        ({}, "24.09", "model.py:1:1: error: It imports torch, which its environment lacks"),
        ({"activate": False}, "24.09", "has no bin/activate"),
        (None, "24.09", "It imports torch, which the image lacks"),
        (None, "example/own-image:24.09", None),
        (None, None, None),
    ],
)
def test_python_code_against_a_target(repo, env, target, message):
    code = python_model(repo, "model", f"{VECTOR} {'' if env is None else ENV}", EXECUTE) / "1/model.py"
    code.write_text(f"import torch, helpers\nopen('ran', 'w')\n{code.read_text()}")
    code.with_name("helpers.py").touch()
    if env is not None:
        packed_env(repo / "model/env.tar.gz", **env)
    assert message in said(repo, target) if message else not said(repo, target)
    assert not os.path.exists("ran")  # noqa: PTH110


def test_versions_and_backends_against_a_target(repo):
    onnx_model(repo, "", "new", opset=21, ir=10)
    for name, text in {
        "tf": 'platform: "tensorflow_savedmodel"',
        "own": 'backend: "mine" runtime: ""',
    }.items():
        (repo / name / "1" / "model.savedmodel").mkdir(parents=True)
        (repo / name / "config.pbtxt").write_text(text)
    assert not said(repo)

    def failing(target):
        return [(f.model, f.message[:24]) for f in tb.check(repo, target) if f.severity == "error"]

    assert failing("example/own-image:24.09") == []
    assert failing("25.09") == [("own", "Triton's images have no "), ("tf", "Release 25.09 no longer ")]
    assert failing("example/own-image:23.12") == [
        ("new", "It has ONNX IR 10 and op"),
        ("own", "Release 23.12 has no fie"),
    ]


def test_what_we_build_is_clean_until_it_is_changed(tmp_path, repo):
    build(tb.Pipeline(specs.Double(), linear(tmp_path / "layer.onnx")), repo, examples=rows(1))
    assert tb.check(repo, "25.09") == tb.check(package(repo, tmp_path / "model.tar.gz")) == []
    linear(repo / "model_layer/1/model.onnx", scale=2)
    (repo / "model_double/1/extra.py").touch()
    (repo / "model/1/examples.json").unlink()
    assert [(f.severity, f.file) for f in tb.check(repo)] == [
        ("warning", "model/1"),
        ("warning", "model/1/examples.json"),
        ("error", "model_double/1/extra.py"),
        ("warning", "model_layer/1/model.onnx"),
    ]


def test_an_archives_layout(tmp_path, repo):
    folder = python_model(repo, "model", f"{VECTOR} instance_group {{ count: 4 }}", EXECUTE)

    def checked(root):
        return tb.check(shutil.make_archive(str(tmp_path / "packed"), "gztar", root))

    assert ["5 Python instances" in finding.message for finding in checked(repo)] == [True]
    assert "is at the top" in checked(folder)[0].message
    shutil.copytree(repo, tmp_path / "outer" / "models")
    assert any("holds models" in finding.message for finding in checked(tmp_path / "outer"))


def test_limits(tmp_path, repo):
    config = python_model(repo, "model", "", EXECUTE) / "config.pbtxt"
    for text, message in [("# " + "x" * 2**20, "over 1 MB"), ("a {" * 10**5, "nested over 32 levels")]:
        config.write_text(text)
        assert message in said(repo)
    for name, size, message in [("a/" * 70 + "b", 0, "over 64 deep"), ("huge", 2**41, "over 1 TB")]:
        member = tarfile.TarInfo(name)
        member.size = size
        (tmp_path / "model.tar.gz").write_bytes(member.tobuf() + bytes(10240))
        with pytest.raises(tb.TritonBuildError, match=message):
            tb.check(tmp_path / "model.tar.gz")
    with pytest.raises(tb.TritonBuildError, match="no model repository or archive"):
        tb.check(tmp_path / "absent")


def test_the_other_commands_apply_the_same_rules(tmp_path, repo):
    bad = "dynamic_batching { priority_levels: 2 }"
    with pytest.raises(tb.BuildError, match="default_priority_level is 0"):
        build(linear(tmp_path / "m.onnx"), repo, config=bad)
    onnx_model(repo, f"max_batch_size: 8 {X} {Y} {bad}")
    with pytest.raises(tb.ServeError, match=r"model/config.pbtxt:2:\d+: error: default_priority_level is 0"):
        tb.serve(repo)
    with pytest.raises(tb.DeployError, match="default_priority_level is 0"):
        package(repo, tmp_path / "model.tar.gz")


@pytest.mark.parametrize("text", [text for base in mutations.BASES for text in base.values()])
def test_the_parser_reads_what_protobuf_reads(text):
    text += r""" parameters { key: "a\tb" 'c' value: { string_value: "\303\xa9\u20ac\"" } }"""
    assert parse_config(text.encode()).config == configs.parse(text)


PIECES = [*configs.parse("").DESCRIPTOR.fields_by_name, "key", "value", "dims"]
PIECES += [
    *"{}[]<>:,;-\"'\\#\n",
    "1",
    "1e9",
    "0x",
    "TYPE_FP32",
    '"\\u12"',
    '"\\777"',
    '"\\Uffffffff"',
    "9" * 5000,
]


@given(st.lists(st.sampled_from(PIECES), max_size=25) | st.binary())
def test_no_text_breaks_the_parser(text):
    parsed = parse_config(text if isinstance(text, bytes) else " ".join(text).encode())
    assert parsed.config is not None or parsed.faults


def test_no_bytes_break_the_header_reader(tmp_path):
    whole, refused = bytearray(linear(tmp_path / "m.onnx").read_bytes()), 0
    rng = np.random.default_rng(0)
    for _ in range(2000):
        data = whole.copy()
        data[rng.integers(len(data))] = rng.integers(256)
        (tmp_path / "m.onnx").write_bytes(data)
        try:
            read_header(tmp_path / "m.onnx")
        except NotOnnx:
            refused += 1
    assert 0 < refused < 2000
