"""How the client encodes inputs before sending them, and which inputs it rejects."""

import json
import locale
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig
from value_examples import EXAMPLE, MASKED, NAIVE, objects

import tritonbuild as tb
from tritonbuild._backends.python import frames, loading
from tritonbuild.client.casting import cast
from tritonbuild.client.codec import Codec
from tritonbuild.client.invocations import REAL_TIME_LIMIT, invocations_client

pytestmark = pytest.mark.fast

TEXT = tb.TensorSpec("x", "BYTES", (-1,), "text")
JSON = tb.TensorSpec("x", "BYTES", (-1,), "json")
FRAME = tb.TensorSpec("x", "BYTES", (-1,), "frame", schema=frames.schema_of(EXAMPLE))


def numbers(dtype):
    return tb.TensorSpec("x", dtype, (-1, -1))


def codec(*names):
    inputs = "".join(f'input {{ name: "{name}" data_type: TYPE_FP32 dims: [4] }}' for name in names)
    return Codec("model", text_format.Parse(f"max_batch_size: 8 {inputs}", ModelConfig()))


@pytest.mark.parametrize(
    ("dtype", "x"),
    [("INT32", [[-(2**31), 7]]), ("INT8", [[1.0, -128.0]]), ("UINT64", [[1, 2**64 - 1]]), ("BOOL", [[0, 1]])],
)
def test_lossless_casts(dtype, x):
    array = cast(x, numbers(dtype))
    assert (array.dtype, array.tolist()) == (np.dtype(dtype.lower()), x)


@pytest.mark.parametrize(
    ("spec", "value", "named"),
    [
        (numbers("INT32"), [[2**31]], "INT32.*2147483648"),
        (numbers("UINT8"), np.array([[-1]]), "UINT8.*-1"),
        (numbers("INT64"), [[1.5]], r"INT64.*1\.5"),
        (numbers("INT64"), [[float("nan")]], "INT64.*nan"),
        (numbers("INT64"), np.array([[2.0**63]]), "INT64"),
        (numbers("INT64"), [[2**70]], "INT64"),
        (numbers("BOOL"), [[2]], "BOOL.*2"),
        (numbers("FP16"), [[70000.0]], "FP16.*70000"),
        (numbers("FP32"), [["1.5"]], r"FP32.*\bstr\b"),
        (numbers("FP32"), [[1, None]], "FP32.*NoneType"),
        (numbers("FP32"), [[1j]], "FP32.*complex"),
        (numbers("FP32"), [[1, 2], [3]], "inhomogeneous"),
        (numbers("FP32"), pd.Series([1, 2, 3, None], dtype="Int64"), "FP32.*NAType"),
        (TEXT, ["a", 1], r"\bint 1"),
        (TEXT, [1, "a"], r"\bint 1"),
        (TEXT, [b"\xff"], "0xff"),
    ],
)
def test_a_value_that_encoding_would_change_is_rejected(spec, value, named):
    with pytest.raises(tb.RequestError, match=f"'x'.*{named}"):
        cast(value, spec)


@pytest.mark.parametrize(
    ("names", "inputs", "named"),
    [
        ("x", [np.ones((2, 5))], r"'x'.*\[2, 5\].*FP32\[batch, 4\]"),
        ("x", [np.ones((0, 4))], "'x'"),
        ("x", [{"z": np.ones((1, 4))}], "'z'"),
        ("ab", [{"a": np.ones((1, 4))}], "'b'"),
        ("ab", [np.ones((1, 4))], r"\b1\b.*a: FP32.*b: FP32"),
        ("ab", [np.ones((1, 4)), np.ones((2, 4))], "'batch'.*1.*'a'.*2.*'b'"),
        ("ab", [np.ones((1, 4)), np.ones(4)], "'a'.*'b'"),
    ],
)
def test_inputs_that_do_not_match_the_signature(names, inputs, named):
    with pytest.raises(tb.RequestError, match=named):
        codec(*names).encode(inputs, None)


@pytest.mark.parametrize("limit", [REAL_TIME_LIMIT, REAL_TIME_LIMIT + 1])
def test_an_asynchronous_endpoint_is_suggested_only_if_it_accepts_more(limit):
    tensors = " ".join(
        f'{side} {{ name: "x" data_type: TYPE_UINT8 dims: [-1] }}' for side in ("input", "output")
    )
    config = text_format.Parse(tensors, ModelConfig())
    client = invocations_client("mock", "model", config, lambda: SimpleNamespace(limit=limit))
    with pytest.raises(tb.RequestError, match=f"'model'.*{limit:,}") as raised:
        client.predict(np.zeros(limit, np.uint8))
    assert ("asynchronous=True" in str(raised.value)) == (limit == REAL_TIME_LIMIT)


def test_a_mask_is_never_dropped():
    for value in (MASKED, [MASKED[0]], [list(MASKED[0])], MASKED.astype(np.float32)):
        with pytest.raises(tb.RequestError, match="'x'.*mask"):
            codec("x").encode([value], None)
    (request,) = codec("x").encode([np.ma.masked_array(MASKED.data)], None).requests
    assert request["x"].tolist() == MASKED.data.tolist()


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (EXAMPLE.assign(text=[501.0, 1.0]), "'text'.*float 501.0"),
        (EXAMPLE.assign(int=["1", "2"]), "'int'.*int64.*str '1'"),
        (EXAMPLE.assign(float=Decimal(1)), "'float'.*float64.*Decimal"),
        (EXAMPLE.assign(aware=NAIVE), "'aware'"),
        (EXAMPLE.assign(naive=EXAMPLE["aware"]), "'naive'"),
        (EXAMPLE.assign(naive=5), "'naive'.*int 5"),
        (EXAMPLE.assign(naive="now"), "'naive'.*'now'"),
        (EXAMPLE.assign(month="2024-01-15"), "'month'.*'2024-01-15'"),
        (EXAMPLE.assign(size="M"), "'size'.*'M'"),
        (EXAMPLE.assign(any=[{"a": {1: 2}}] * 2), "'any'.*int 1"),
        (EXAMPLE.assign(any=[{1}] * 2), r"'any'.*\bset\b"),
        (EXAMPLE.assign(__index__=1), "'__index__'"),
        (EXAMPLE.assign(**{"7": 1}), "'7'"),
        (pd.concat([EXAMPLE, EXAMPLE[["int"]]], axis=1), "'int'"),
    ],
)
def test_a_dataframe_that_encoding_would_change_is_rejected(value, named):
    with pytest.raises(tb.RequestError, match=named):
        cast(value, FRAME)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ([{"b": {1: 2}}], r"\bint 1"),
        ({None: 2}, "NoneType"),
        (date(2024, 1, 1), r"\bdate\b"),
        (pd.NA, "NAType"),
        (np.datetime64(1, "ns"), r"datetime64\[ns\]"),
        (MASKED, "mask"),
        (pd.Series({"a": 1}), "Series"),
    ],
)
def test_a_value_that_json_would_change_is_rejected(value, named):
    with pytest.raises(tb.RequestError, match=named):
        cast({"a": value}, JSON)
    with pytest.raises(tb.RequestError, match=named):
        codec("x").encode_parameters({"key": value})


def test_responses_with_different_column_types_are_joined_without_rounding():
    parts = [pd.DataFrame({"n": [2**60 + 1]}), pd.DataFrame({"n": objects(None)})]
    schema = frames.schema_of(parts[0])
    rows = np.concatenate([frames.encode(part, schema) for part in parts])
    assert frames.decode(rows, schema)["n"].tolist() == [2**60 + 1, None]


@pytest.mark.parametrize(
    ("entry", "column", "sent"),
    [
        (["object"], objects("a", np.nan, None, (1,)), ['"a"', "NaN", "null", "[1]"]),
        (["float64"], [1, 2], ["1", "2"]),
        (["category", ["a", "b"], False], pd.Categorical(["b"]), ['"b"']),
        (["object"], [date(2024, 1, 1)], None),
        (["int64"], [1, None], None),
        (["category", ["a"], False], ["b"], None),
        (["datetime64[us, UTC]"], NAIVE.dt.tz_localize("Asia/Tokyo"), None),
        (["datetime64[s]"], pd.to_datetime(["2024-01-01 00:00:00.5"]), None),
    ],
)
def test_a_model_with_an_older_schema_gets_only_values_that_it_decodes_correctly(entry, column, sent):
    spec = tb.TensorSpec("input", "BYTES", (-1,), "frame", schema=json.dumps([["x", *entry]]))
    if sent is None:
        with pytest.raises(tb.RequestError, match="'input'.*'x'"):
            cast(pd.DataFrame({"x": column}), spec)
    else:
        assert cast(pd.DataFrame({"x": column}), spec).tolist() == [f'{{"x":{s}}}'.encode() for s in sent]


def test_a_missing_locale_is_not_an_error(monkeypatch):
    def fail(*arguments):
        raise locale.Error("unsupported locale setting")

    monkeypatch.setattr(locale, "getpreferredencoding", lambda _: "ANSI_X3.4-1968")
    monkeypatch.setattr(locale, "setlocale", fail)
    loading._set_text_encoding()
