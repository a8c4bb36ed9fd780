"""Values arrive as they were sent, or are refused with the cause."""

import json
import locale
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import value_specs as specs
from support import build, cli, linear

import tritonbuild as tb
from tritonbuild._backends.python import frames, loading
from tritonbuild.client.casting import cast

ONE = np.float32([[1]])
MASKED = np.ma.masked_array([[1.0, 2.0, 3.0, 4.0]], [[False, True, False, False]])
NAIVE = pd.Series(pd.to_datetime(["2024-01-01 10:00", None]))
EXAMPLE = pd.DataFrame(
    {
        "int": [1, 2],
        "float": [0.5, 1.5],
        "bool": [True, False],
        "text": pd.Series(["a", "b"], dtype="string"),
        "any": pd.Series(["a", np.nan], dtype=object),
        "day": [date(2024, 12, 25), None],
        "naive": NAIVE,
        "aware": NAIVE.dt.tz_localize("America/New_York"),
        "wait": pd.to_timedelta(["1s", "-1.5s"]),
        "kind": pd.Categorical(["north", "south"]),
        "size": pd.Categorical(["S", "L"], ["S", "L"], ordered=True),
        "band": pd.cut([1, 5], [0, 2.5, 9]),
        "month": pd.period_range("2024-01", periods=2, freq="M"),
        "span": pd.interval_range(0, 2),
        7: [7, 7],
    }
)
SALES = pd.DataFrame({"day": pd.to_datetime(["2024-01-01"] * 3), "shop": ["a", "b", "a"], "sold": [1, 2, 3]})


def objects(*cells):
    return pd.Series(cells, dtype=object)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    (folder / "label.txt").write_text("café", encoding="utf-8")
    pair = {"max_batch_size": 2, "dynamic_batching": {"max_queue_delay_microseconds": 60_000_000}}
    sources = {
        "echo": (specs.echo, {"examples": EXAMPLE}),
        "seen": (specs.seen, {"examples": EXAMPLE}),
        "paired": (specs.seen, {"examples": pd.DataFrame({"n": [1, 2]}), "config": pair}),
        "looked_up": (specs.looked_up, {"examples": pd.DataFrame({"id": [1, 2]})}),
        "daily": (specs.daily, {"examples": SALES}),
        "json": (specs.echo, {"examples": {"a": 1}}),
        "counted": (specs.counted, {"examples": {"a": 1}}),
        "labeller": (specs.Labeller(), {"examples": ONE, "files": [folder / "label.txt"]}),
        "network": (linear(folder / "linear.onnx"), {}),
    }
    for name, (source, options) in sources.items():
        repository = build(source, folder / "models", name=name, **options)
    return repository


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built) as running:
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
    call = EXAMPLE.assign(**{name: column})
    assert server.client("seen").predict(call).tolist() == specs.seen(call).tolist()
    answer = server.client("echo").predict(call)
    assert specs.seen(answer).tolist() == specs.seen(call).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (EXAMPLE.assign(text=[501.0, 1.0]), "'text' that takes text, but got float 501.0"),
        (EXAMPLE.assign(int=["1", "2"]), "'int' that takes int64 numbers, but got str '1'"),
        (EXAMPLE.assign(float=Decimal(1)), "'float' that takes float64 numbers, but got Decimal"),
        (EXAMPLE.assign(aware=NAIVE), "has no time zone. Give it one"),
        (EXAMPLE.assign(naive=EXAMPLE["aware"]), "has one. Remove it"),
        (EXAMPLE.assign(naive=5), "takes times or their ISO 8601 text, but got int 5"),
        (EXAMPLE.assign(naive="now"), "takes times or their ISO 8601 text, but got str 'now'"),
        (EXAMPLE.assign(month="2024-01-15"), "cannot hold '2024-01-15'"),
        (EXAMPLE.assign(size="M"), "whose place in their order is unknown"),
        (EXAMPLE.assign(any=[{"a": {1: 2}}] * 2), "dict key int 1"),
        (EXAMPLE.assign(any=[{1}] * 2), "set .*, which a frame cannot carry"),
        (EXAMPLE.assign(__index__=1), "unknown column '__index__'"),
        (EXAMPLE.assign(**{"7": 1}), "duplicate columns called '7'"),
        (pd.concat([EXAMPLE, EXAMPLE[["int"]]], axis=1), "duplicate columns called 'int'"),
    ],
)
def test_a_frame_that_would_change_is_refused(server, call, message):
    with pytest.raises(tb.RequestError, match=message):
        server.client("echo").predict(call)


def test_conversions_that_lose_nothing(server):
    client = server.client("echo")
    for call in (EXAMPLE[EXAMPLE.columns[::-1]], EXAMPLE.to_dict("records")):
        pd.testing.assert_frame_equal(client.predict(call), EXAMPLE)
    answer = client.predict(
        EXAMPLE.assign(float=[1, 2], kind=["east", "north"], naive=["2024-01-01 10:00", None])
    )
    kind = pd.Categorical(["east", "north"], ["north", "south", "east"])
    pd.testing.assert_frame_equal(answer, EXAMPLE.assign(float=[1.0, 2.0], kind=kind))


def test_a_plain_http_caller_sends_and_gets_ordinary_records(server):
    record = {"id": 3}
    body = {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [1], "data": [json.dumps(record)]}]}
    if server.client("looked_up").signature.max_batch_size:
        body["inputs"][0]["shape"] = [1, 1]
    with urllib.request.urlopen(
        f"{server.url}/v2/models/looked_up/infer", json.dumps(body).encode()
    ) as reply:
        row = json.loads(json.load(reply)["outputs"][0]["data"][0])
    assert [row[name] for name in ("id", "rank", "name")] == [3, None, "three"]


def test_an_answer_may_gain_a_gap_or_a_category(server):
    call = pd.DataFrame({"id": [3, 1, 4]})
    pd.testing.assert_frame_equal(server.client("looked_up").predict(call), specs.looked_up(call))


def test_an_answer_keeps_its_own_index(server):
    pd.testing.assert_frame_equal(server.client("daily").predict(SALES), specs.daily(SALES))


def test_answers_of_several_types_are_joined_without_rounding():
    parts = [pd.DataFrame({"n": [2**60 + 1]}), pd.DataFrame({"n": objects(None)})]
    schema = frames.schema_of(parts[0])
    rows = np.concatenate([frames.encode(part, schema) for part in parts])
    assert frames.decode(rows, schema)["n"].tolist() == [2**60 + 1, None]


def test_one_callers_gap_does_not_change_anothers_integers(server):
    calls = [pd.DataFrame({"n": [1]}), pd.DataFrame({"n": [np.nan]})]
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(server.client("paired").predict, calls))
    assert [answer.tolist() for answer in answers] == [specs.seen(call).tolist() for call in calls]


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
def test_an_earlier_model_gets_only_what_it_reads_correctly(entry, column, sent):
    spec = tb.TensorSpec("input", "BYTES", (-1,), "frame", schema=json.dumps([["x", *entry]]))
    if sent is None:
        with pytest.raises(tb.RequestError, match="build it again"):
            cast(pd.DataFrame({"x": column}), spec)
    else:
        assert cast(pd.DataFrame({"x": column}), spec).tolist() == [f'{{"x":{s}}}'.encode() for s in sent]


def test_json_keeps_its_missing_values(server):
    call = {"a": [None, np.nan, np.inf, 2**70]}
    assert repr(server.client("json").predict(call)) == repr(call)
    assert server.client("json").predict({"a": (np.int8(1), np.ones(1))}) == {"a": [1, [1.0]]}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([{"b": {1: 2}}], "dict key int 1"),
        ({None: 2}, "dict key NoneType"),
        (date(2024, 1, 1), "but got date"),
        (pd.NA, "but got NAType"),
        (np.datetime64(1, "ns"), r"datetime64\[ns\]"),
        (MASKED, "mask would be lost"),
        (pd.Series({"a": 1}), "labels would be lost"),
    ],
)
def test_what_json_would_change_is_refused(server, value, message):
    with pytest.raises(tb.RequestError, match=message):
        server.client("json").predict({"a": value})
    with pytest.raises(tb.RequestError, match=message):
        server.client("counted").predict({"a": 1}, parameters={"key": value})


def test_an_answer_with_an_integer_key_is_refused(server):
    with pytest.raises(tb.InferenceError, match="dict key int 5"):
        server.client("counted").predict({"a": 1}, parameters={"key": 5})


def test_a_mask_is_never_dropped(server):
    client = server.client("network")
    for call in (MASKED, [MASKED[0]], [list(MASKED[0])], MASKED.astype(np.float32)):
        with pytest.raises(tb.RequestError, match="mask would be lost"):
            client.predict(call)
    np.testing.assert_array_equal(
        client.predict(np.ma.masked_array(MASKED.data)), client.predict(MASKED.data)
    )
    with pytest.raises(tb.RequestError, match="but got NAType"):
        client.predict(pd.Series([1, 2, 3, None], dtype="Int64"))


@pytest.mark.parametrize(
    ("source", "example", "message"),
    [
        (specs.echo, MASKED, "mask would be lost"),
        (lambda x: np.ma.masked_less(x, 2), ONE, "mask would be lost"),
        (specs.echo, {"a": {1: 2}}, "dict key int 1"),
        (lambda x: {0: x}, ONE, "dict with the key int 0"),
        (specs.echo, np.array([1], "datetime64[s]"), "is datetime64"),
        (specs.echo, pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicate columns"),
        (specs.echo, pd.DataFrame({"__index__": [1]}), "reserved"),
        (lambda frame: frame.sum(), pd.DataFrame({"a": [1]}), "labels would be lost"),
    ],
)
def test_a_build_refuses_what_would_change(repo, source, example, message):
    with pytest.raises(tb.BuildError, match=message):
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


def test_a_missing_locale_is_no_failure(monkeypatch):
    def refuse(*arguments):
        raise locale.Error("unsupported locale setting")

    monkeypatch.setattr(locale, "getpreferredencoding", lambda _: "ANSI_X3.4-1968")
    monkeypatch.setattr(locale, "setlocale", refuse)
    loading._set_text_encoding()
