"""Inputs that nobody planned for: fuzzed parsers, awkward names, and what is past a limit."""

import contextlib
import json
import random
import tarfile
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from onnx import helper
from support import FLOAT, build, cli, linear, save_graph

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.builder.bundle.recipe import from_requirements
from tritonbuild.client import events
from tritonbuild.client.body import read_body
from tritonbuild.client.codec import Codec
from tritonbuild.client.reading import read_input
from tritonbuild.djl import properties
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import NUMPY_TYPES
from tritonbuild.repository.examples import read_examples
from tritonbuild.tuning.display import write_chart

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.binary(max_size=3)
LEAVES |= st.sampled_from([2**63, 2**64, 10**400, 2**53 + 1, 1j, "\ud800"])
LEAVES |= arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=2))
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "a", 0]), inner),
    max_leaves=6,
)
KINDS = [(name, None) for name in NUMPY_TYPES] + [
    ("BYTES", kind) for kind in ("text", "bytes", "json", "image", "frame")
]


def codec_for(dtype, kind, shape=(-1, -1), rows=2):
    schema = '[["a", "int8"]]' if kind == "frame" else None
    specs = tuple(tb.TensorSpec(name, dtype, shape, kind, schema=schema) for name in "xy")
    configs.declare(tb.Signature(specs[:1], specs[1:], rows), config := configs.parse(""))
    return Codec("model", config)


@settings(max_examples=1500)
@example(("BYTES", "json"), (-1,), np.array(False))
@given(st.sampled_from(KINDS), st.sampled_from([(-1,), (-1, -1), (-1, 2)]), VALUES)
def test_the_codec_refuses_a_value_or_keeps_it(kind, shape, value):
    try:
        call = codec_for(*kind, shape).encode([value], None)
    except tb.RequestError:
        return
    sent = np.concatenate([request["x"] for request in call.requests])
    assert sent.dtype == NUMPY_TYPES[kind[0]]
    if "INT" in kind[0]:
        original = np.array(value["x"] if isinstance(value, dict) else value, dtype=object)
        assert sent.ravel().tolist() == [Fraction(np.asarray(item).item()) for item in original.flat]


def damaged(data, rng):
    place, pieces = (
        rng.randrange(len(data)),
        [b"", b"-", b"9" * 30, b"null", b"[", b'"', b"{}", rng.randbytes(1)],
    )
    return data[:place] + rng.choice(pieces) + data[place + rng.randrange(4) :]


def swapped(value, rng):
    """JSON with one part replaced by a value of another type."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = swapped(value[key], rng)
        return value
    return rng.choice([None, -1, 2**70, "x", [], {}, [None], [[1]], {"a": 1}, 1.5, True])


def variants(data, count=1500):
    rng = random.Random(0)
    for number in range(count):
        yield damaged(data, rng) if number % 2 else json.dumps(swapped(json.loads(data), rng)).encode()


@pytest.mark.parametrize(
    ("dtype", "tail"), [("INT32", bytes(8)), ("BYTES", b"\1\0\0\0a\2\0\0\0bc"), ("BF16", bytes(4))]
)
def test_no_answer_breaks_the_client(dtype, tail):
    codec, refused = codec_for(dtype, "json" if dtype == "BYTES" else None), 0
    call = (
        codec.encode([[[1, 2]]], None)
        if dtype != "BYTES"
        else codec_for(dtype, "text").encode([[["a"]]], None)
    )
    output = {"name": "y", "datatype": dtype, "shape": [1, 2], "parameters": {"binary_data_size": len(tail)}}
    for head in variants(json.dumps({"outputs": [output]}).encode()):
        try:
            codec.decode(call, [read_body(head + tail, len(head))])
        except tb.InferenceError:
            refused += 1
    for line in variants(json.dumps({"y": ["a", "b"] if dtype == "BYTES" else [1, 2]}).encode()):
        with contextlib.suppress(tb.InferenceError):
            events.read_event("model", codec.signature, b"data: " + line)
    assert refused > 500


def test_no_damage_to_our_own_files_gives_a_traceback(tmp_path, repo):
    built, found = build(linear(tmp_path / "m.onnx"), repo), 0
    for file in (repo / "model/tritonbuild.json", repo / "model/1/examples.json"):
        whole = file.read_bytes()
        for data in [*variants(whole, 500), b"[" * 10**5]:
            file.write_bytes(data)
            found += bool(tb.check(repo, "24.09"))
            with contextlib.suppress(tb.TritonBuildError):
                str(built.report()), read_examples(repo / "model/1")
        file.write_bytes(whole)
    assert found > 500


@given(st.lists(st.sampled_from([*"a=:#! \\\n\r-.[;/\0", "\\u", "-r ", "://", "é"])).map("".join))
def test_no_text_breaks_the_readers_of_typed_files(tmp_path_factory, text):
    with contextlib.suppress(tb.TritonBuildError):
        read = properties.parse(text, "it")
        assert properties.parse(properties.render(read), "it") == read
    with contextlib.suppress(tb.TritonBuildError):
        from_requirements(text.split("\n"), tmp_path_factory.getbasetemp() / "absent", "it")
    with contextlib.suppress(tb.TritonBuildError):
        read_input(f"[{text}")


def test_awkward_names_stay_text(tmp_path, repo):
    given_name, made = '../../in "x"\n} backend: "y', "<out>\\ $(touch made) 名"
    kind = (FLOAT, ["n", 2])
    source = save_graph(
        tmp_path / "m.onnx", [helper.make_node("Neg", [given_name], [made])], {given_name: kind}, {made: kind}
    )
    with tb.serve(built := build(source, repo)) as server:
        for protocol in ("http", "grpc"):
            client = server.client(protocol=protocol)
            assert [spec.name for spec in (*client.signature.inputs, *client.signature.outputs)] == [
                given_name,
                made,
            ]
            assert client.predict({given_name: [1, 2]}).tolist() == [-1, -2]
    with tarfile.open(sagemaker.package(built, tmp_path).path) as archive:
        assert not [name for name in archive.getnames() if ".." in name or '"' in name]
    write_chart(tmp_path / "chart.svg", made, {"</text>": [(1, 1, given_name)]}, False)
    assert {made, "</text>"} <= {element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()}
    for name in ("../model", "a b", 'a"', "a\n", ".hidden"):
        with pytest.raises(tb.BuildError, match="A model's name"):
            build(source, repo, name=name)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "chart.svg",
        "m.onnx",
        "model.tar.gz",
        "models",
    ]


def test_limits_of_size_and_nesting(tmp_path):
    endless = []
    endless.append(endless)
    with pytest.raises(tb.RequestError, match="nested over 32 levels"):
        codec_for("FP32", None).encode([endless], None)
    with pytest.raises(tb.RequestError, match="over 2 GB"):
        codec_for("FP32", None).encode([np.broadcast_to(np.float32(0), (1, 2**29 + 1))], None)
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**36)
    (tmp_path / "deep.json").write_text("[" * 10**6)
    for name, message in (("huge.json", "over 256 MB"), ("deep.json", "nested too deeply")):
        result = cli("build", "m.onnx", "-o", tmp_path / "models", "-e", tmp_path / name)
        assert result.returncode == 1 and message in result.stderr
