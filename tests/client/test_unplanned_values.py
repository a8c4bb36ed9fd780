"""Unexpected inputs and responses: fuzzed, corrupted, or over a limit."""

import contextlib
import json
from fractions import Fraction

import numpy as np
import pytest
from damage import variants
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from naming import naming

import tritonbuild as tb
from tritonbuild.client import events
from tritonbuild.client.body import read_body
from tritonbuild.client.codec import Codec
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import NUMPY_TYPES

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
def test_the_codec_either_rejects_a_value_or_preserves_it(kind, shape, value):
    try:
        call = codec_for(*kind, shape).encode([value], None)
    except tb.RequestError:
        return
    sent = np.concatenate([request["x"] for request in call.requests])
    assert sent.dtype == NUMPY_TYPES[kind[0]]
    if "INT" in kind[0]:
        original = np.array(value["x"] if isinstance(value, dict) else value, dtype=object)
        assert sent.ravel().tolist() == [Fraction(np.asarray(item).item()) for item in original.flat]


@pytest.mark.fast
@pytest.mark.parametrize(
    ("dtype", "tail"), [("INT32", bytes(8)), ("BYTES", b"\1\0\0\0a\2\0\0\0bc"), ("BF16", bytes(4))]
)
def test_a_corrupted_response_raises_only_inference_error(dtype, tail):
    codec, rejected = codec_for(dtype, "json" if dtype == "BYTES" else None), 0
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
            rejected += 1
    for line in variants(json.dumps({"y": ["a", "b"] if dtype == "BYTES" else [1, 2]}).encode()):
        with contextlib.suppress(tb.InferenceError):
            events.read_event("model", codec.signature, b"data: " + line)
    assert rejected > 500


@pytest.mark.fast
def test_limits_of_size_and_nesting():
    endless = []
    endless.append(endless)
    with pytest.raises(tb.RequestError, match=naming("x", 32)):
        codec_for("FP32", None).encode([endless], None)
    with pytest.raises(tb.RequestError, match=naming("x", "2 GB")):
        codec_for("FP32", None).encode([np.broadcast_to(np.float32(0), (1, 2**29 + 1))], None)
