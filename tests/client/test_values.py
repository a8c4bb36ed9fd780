"""Values arrive unchanged, or they are rejected with an error that gives the reason."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import value_specs as specs
from support import build, cli
from value_examples import EXAMPLE, MASKED, NAIVE, objects

import tritonbuild as tb

ONE = np.float32([[1]])
SALES = pd.DataFrame({"day": pd.to_datetime(["2024-01-01"] * 3), "shop": ["a", "b", "a"], "sold": [1, 2, 3]})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    (folder / "label.txt").write_text("café", encoding="utf-8")
    build(specs.echo, folder / "models", name="echo", examples=EXAMPLE)
    build(specs.seen, folder / "models", name="seen", examples=EXAMPLE)
    build(specs.echo, folder / "models", name="json", examples={"a": 1})
    build(specs.counted, folder / "models", name="counted", examples={"a": 1})
    return build(
        specs.Labeler(), folder / "models", name="labeller", examples=ONE, files=[folder / "label.txt"]
    )


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built) as running:
        yield running


@pytest.fixture(scope="module")
def pandas_server(tmp_path_factory):
    """More DataFrame specs. They are slow tests, since each imports pandas in its build and in the server."""
    repo = tmp_path_factory.mktemp("frames") / "models"
    pair = {"max_batch_size": 2, "dynamic_batching": {"max_queue_delay_microseconds": 60_000_000}}
    build(specs.seen, repo, name="paired", examples=pd.DataFrame({"n": [1, 2]}), config=pair)
    build(specs.looked_up, repo, name="looked_up", examples=pd.DataFrame({"id": [1, 2]}))
    build(specs.daily, repo, name="daily", examples=SALES)
    with tb.serve(repo) as running:
        yield running


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("int", [3, None]),
        ("int", pd.array([3, None], "Int64")),
        ("int", pd.array([2**60 + 1, None], "Int64")),
        ("int", objects(2**60 + 1, None)),
        ("float", [np.inf, np.nan]),
        ("float", [2**60 + 1, 1]),
        ("float", objects(1.5, None)),
        ("bool", [True, None]),
        ("bool", pd.array([True, None], "boolean")),
        ("text", objects("a", None)),
        ("any", objects(None, np.nan)),
        ("any", objects(pd.NA, pd.NaT)),
        ("any", objects(501.0, 501)),
        ("any", objects(Decimal("1.10"), b"\xff")),
        ("any", objects((1, [date(2024, 1, 1)]), {"a": (np.inf, None)})),
        ("any", objects(time(1, 2), timedelta(-1, 3))),
        ("any", objects(datetime(2024, 11, 3, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")), None)),
        ("any", NAIVE),
        ("day", objects("2024-12-25", datetime(2024, 12, 25))),
        ("naive", pd.to_datetime(["2024-01-01 00:00:00.000000001", None])),
        ("aware", NAIVE.dt.tz_localize("Asia/Tokyo")),
        ("aware", pd.to_datetime(["2024-11-03 05:30Z", "2024-11-03 06:30Z"]).tz_convert("America/New_York")),
        ("wait", pd.to_timedelta(["-1ns", None])),
        ("kind", pd.Categorical(["east", None])),
        ("kind", pd.Categorical([date(2024, 1, 1), date(2023, 1, 1)])),
        ("size", pd.Categorical(["M", "S"], ["S", "M", "L"], ordered=True)),
        ("band", pd.cut([1, 20], [0, 10, 30])),
    ],
)
def test_a_column_arrives_unchanged_both_ways(server, name, column):
    request = EXAMPLE.assign(**{name: column})
    assert server.client("seen").predict(request).tolist() == specs.seen(request).tolist()
    result = server.client("echo").predict(request)
    assert specs.seen(result).tolist() == specs.seen(request).tolist()


def test_lossless_conversions(server):
    client = server.client("echo")
    for request in (EXAMPLE[EXAMPLE.columns[::-1]], EXAMPLE.to_dict("records")):
        pd.testing.assert_frame_equal(client.predict(request), EXAMPLE)
    result = client.predict(
        EXAMPLE.assign(float=[1, 2], kind=["east", "north"], naive=["2024-01-01 10:00", None])
    )
    kind = pd.Categorical(["east", "north"], ["north", "south", "east"])
    pd.testing.assert_frame_equal(result, EXAMPLE.assign(float=[1.0, 2.0], kind=kind))


@pytest.mark.slow
def test_a_plain_http_caller_sends_and_gets_ordinary_records(pandas_server):
    record = {"id": 3}
    body = {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [1], "data": [json.dumps(record)]}]}
    if pandas_server.client("looked_up").signature.max_batch_size:
        body["inputs"][0]["shape"] = [1, 1]
    with urllib.request.urlopen(
        f"{pandas_server.url}/v2/models/looked_up/infer", json.dumps(body).encode()
    ) as reply:
        row = json.loads(json.load(reply)["outputs"][0]["data"][0])
    assert [row[name] for name in ("id", "rank", "name")] == [3, None, "three"]


@pytest.mark.slow
def test_an_output_may_gain_a_missing_value_or_a_category(pandas_server):
    request = pd.DataFrame({"id": [3, 1, 4]})
    pd.testing.assert_frame_equal(
        pandas_server.client("looked_up").predict(request), specs.looked_up(request)
    )


@pytest.mark.slow
def test_an_output_keeps_its_own_index(pandas_server):
    pd.testing.assert_frame_equal(pandas_server.client("daily").predict(SALES), specs.daily(SALES))


@pytest.mark.slow
def test_a_missing_value_in_one_request_does_not_change_the_integers_of_another(pandas_server):
    requests = [pd.DataFrame({"n": [1]}), pd.DataFrame({"n": [np.nan]})]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(pandas_server.client("paired").predict, requests))
    assert [result.tolist() for result in results] == [specs.seen(request).tolist() for request in requests]


def test_json_keeps_its_missing_values(server):
    request = {"a": [None, np.nan, np.inf, 2**70]}
    assert repr(server.client("json").predict(request)) == repr(request)
    assert server.client("json").predict({"a": (np.int8(1), np.ones(1))}) == {"a": [1, [1.0]]}


def test_an_output_with_an_integer_key_is_rejected(server):
    with pytest.raises(tb.InferenceError, match=r"\bint 5"):
        server.client("counted").predict({"a": 1}, parameters={"key": 5})


@pytest.mark.parametrize(
    ("source", "example", "named"),
    [
        (specs.echo, MASKED, "mask"),
        (lambda x: np.ma.masked_less(x, 2), ONE, "mask"),
        (specs.echo, {"a": {1: 2}}, r"\bint 1"),
        (lambda x: {0: x}, ONE, r"\bint 0"),
        (specs.echo, np.array([1], "datetime64[s]"), "datetime64"),
        (specs.echo, pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a'"),
        (specs.echo, pd.DataFrame({"__index__": [1]}), "__index__"),
        (lambda frame: frame.sum(), pd.DataFrame({"a": [1]}), "Series"),
    ],
)
def test_a_build_rejects_values_that_encoding_would_change(repo, source, example, named):
    with pytest.raises(tb.BuildError, match=named):
        build(source, repo, examples=example)


def test_inspect_shows_the_columns(built, server):
    for where in (built.path, server.url):
        lines = [line.strip() for line in cli("inspect", where, "-m", "seen").stdout.splitlines()]
        assert {"int: int64", "day: object (date)", "size: category (S < L)", "7: int64"} <= set(lines)


def test_a_spec_reads_text_as_python_does(built, server, monkeypatch):
    assert server.client("labeller").predict(ONE).tolist() == ["café utf-8"]
    monkeypatch.setenv("LC_ALL", "C")
    with tb.load(built, "labeller") as model:
        assert model.predict(ONE).tolist() == ["café utf-8"]
