"""Python code as a model: each spec is built, served by real Triton, and compared with plain Python."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import specs
from naming import names, naming
from PIL import Image
from support import build, eventually, rows, snapshot

import tritonbuild as tb

ONE = np.float32([[1, 2, 3]])
WAIT_FOR_FOUR = {"max_batch_size": 4, "dynamic_batching": {"max_queue_delay_microseconds": 60_000_000}}


def frame(count, index=None):
    return pd.DataFrame(
        {
            "width": np.arange(count, dtype=np.int32) + 1,
            "height": [1.5, np.nan, 0.1][:count],
            "name": ["ä", None, "c"][:count],
            "kind": pd.Categorical(["x", "y", "x"][:count], ["x", "y"]),
            "when": pd.to_datetime(["2024-02-29 12:00", None, "2025-01-01 00:00"][:count]).tz_localize(
                "Asia/Tokyo"
            ),
            "count": pd.array([2**60, None, 3][:count], dtype="Int64"),
        },
        index=index,
    )


def picture(seed, mode="RGB"):
    pixels = np.random.default_rng(seed).integers(0, 256, (5 + seed, 7, 3), dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specs")
    (folder / "data").mkdir()
    (folder / "data" / "offset.txt").write_text("100")
    order = {"customer": "Ada", "items": [{"price": 1.5}]}
    sources = {
        "double": (specs.Double(), {"examples": ONE, "warmup": True}),
        "hooked": (specs.Hooked(), {"examples": ONE, "files": [folder / "data"]}),
        "recorded": (specs.Recorded(), {"examples": [ONE, ONE[:, :2]], "config": WAIT_FOR_FOUR}),
        "misbehaving": (specs.Misbehaving(), {"examples": ONE, "max_batch_size": 4}),
        "strings": (specs.text_and_bytes, {"examples": {"text": "a b", "data": b"\x00\xff"}}),
        "order": (specs.order_total, {"examples": order}),
        "records": (specs.word_counts, {"examples": [[{"id": 1, "text": "a b"}]]}),
        "ragged": (lambda texts: [text.split() for text in texts], {"examples": ["a b"]}),
        "columns": (lambda call: call["x"] * 2, {"examples": {"x": [[1.0, 2.0]]}}),
        "sized": (lambda order: np.arange(order["count"]), {"examples": {"count": 2}}),
        "frame": (specs.with_area, {"examples": frame(1)}),
        "image": (specs.mirrored, {"examples": picture(0)}),
        "centered": (specs.centered, {"examples": ONE}),
        "noisy": (specs.noisy, {"examples": ONE}),
        "sliced": (specs.positives, {"examples": ONE, "dynamic": {"output": [1]}}),
        "where": (specs.where_am_i, {"examples": {"any": 1}}),
    }
    for name, (source, options) in sources.items():
        repository = build(source, folder / "models", name=name, **options)
    return repository


def test_arrays(connect):
    client = connect("double")
    tensors = (*client.signature.inputs, *client.signature.outputs)
    assert list(map(str, tensors)) == ["input: FP32[batch, 3]", "output: FP32[batch, 3]"]
    assert names(str(client.signature), *tensors)
    np.testing.assert_array_equal(client.predict(rows(70, 3)), rows(70, 3) * 2)


def test_hooks_files_parameters_and_device(connect):
    result = connect("hooked").predict([1, 2, 3], parameters={"factors": [4, 6]})
    assert (result["values"].tolist(), result["device"]) == ([120, 130, 140], "cpu")


def test_text_and_bytes(connect):
    result = connect("strings").predict(["straße", ""], [b"\x00\x01\x00", b""])
    assert result["shout"].tolist() == ["STRASSE", ""]
    assert result["reversed"].tolist() == [b"\x00\x01\x00", b""]


def test_json(connect):
    order = {"customer": "名前", "items": [{"price": 2}, {"price": 0.25}]}
    assert connect("order").predict(order) == specs.order_total(order)
    records = [{"id": index, "text": "w " * index} for index in range(40)]
    assert connect("records").predict(records) == specs.word_counts(records)
    assert connect("records").predict(records[3]) == specs.word_counts(records)[3]


def test_shapes_that_the_examples_do_not_show(server):
    assert server.client("ragged").predict(["a", "b c d"]) == [["a"], ["b", "c", "d"]]
    assert server.client("columns").predict({"x": [[1, 2], [3, 4]]}).tolist() == [[2, 4], [6, 8]]
    assert server.client("sized").predict({"count": 3}).tolist() == [0, 1, 2]


def test_dataframes_keep_their_types_and_index(connect):
    given = frame(3, index=[7, 7, 2])
    pd.testing.assert_frame_equal(connect("frame").predict(given), specs.with_area(given))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda f: f.drop(columns="height"), ["height"]),
        (lambda f: f.assign(extra=1), ["extra"]),
        (lambda f: f.assign(width=1.5), ["width", "int32", 1.5]),
        (lambda f: f.assign(kind=7), ["kind", "x", "y", 7]),
    ],
)
def test_a_dataframe_that_does_not_match_the_schema_is_rejected(server, change, named):
    with pytest.raises(tb.RequestError, match=naming(*named)):
        server.client("frame").predict(change(frame(2)))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_images(server, mode):
    result = server.client("image").predict(picture(3, mode))
    assert (result.mode, result.tobytes()) == (mode, specs.mirrored(picture(3, mode)).tobytes())


def test_an_image_as_the_bytes_of_its_file(server):
    picture(1).save(file := io.BytesIO(), "PNG")
    assert server.client("image").predict(file.getvalue()).tobytes() == specs.mirrored(picture(1)).tobytes()
    with pytest.raises(tb.InferenceError, match=naming("input", "cannot identify image file")):
        server.client("image").predict(b"no picture")


def together(client, calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [pool.submit(client.predict, x, parameters=parameters) for x, parameters in calls]


def test_concurrent_requests_share_one_invoke(server, tmp_path):
    log = {"log": str(tmp_path / "log")}
    calls = together(server.client("recorded"), [([[n, n, 1]], log) for n in range(4)])
    assert [call.result().tolist() for call in calls] == [[1], [3], [5], [7]]
    assert (tmp_path / "log").read_text() == "4 3\n"


def test_only_requests_with_equal_parameters_share_one_invoke(server, tmp_path):
    calls = together(server.client("recorded"), [(ONE, {"log": str(tmp_path / name)}) for name in "aaab"])
    assert [call.result() for call in calls] == [6] * 4
    assert [(tmp_path / name).read_text() for name in "ab"] == ["3 3\n", "1 3\n"]


def test_a_bad_request_fails_alone_with_its_cause(server):
    calls = together(server.client("recorded"), [([[n, 0, 0]], {}) for n in (11, 12, 13, 14)])
    assert [calls[index].result() for index in (0, 1, 3)] == [11, 12, 14]
    message = str(calls[2].exception())
    assert names(message, "ValueError", "thirteen is unlucky")
    assert "Traceback" not in message
    # Triton's Python backend logs from another thread, so the response can arrive first.
    eventually(lambda: 'raise ValueError(\\"thirteen is unlucky\\")' in server.logs())


@pytest.mark.parametrize(
    ("how", "named"),
    [
        ("wraps", ["small", "UINT8", 257]),
        ("fraction", ["small", 1.5]),
        ("shape", ["small", [1, 3]]),
        ("rows", ["small", 2, 1]),
        ("name", ["other", "small"]),
        ("none", ["None"]),
    ],
)
def test_outputs_are_checked(connect, how, named):
    client = connect("misbehaving")
    with pytest.raises(tb.InferenceError, match=naming(*named)):
        client.predict(ONE, parameters={"how": how})
    result = client.predict(ONE, parameters={"how": "wide"})
    assert (result.dtype, result.tolist()) == (np.uint8, [[255, 255]])


def test_what_cannot_be_checked_is_reported(built, server):
    assert names(built.report("double").batching, "max_batch_size")  # Shown only if batching would work.
    assert not names(built.report("centered").batching, "max_batch_size")
    assert names(built.report("centered").batching, "output")
    np.testing.assert_allclose(server.client("centered").predict(rows(50, 3)), specs.centered(rows(50, 3)))
    report = built.report("noisy")
    assert [output.name for output in report.outputs] == ["exact"]
    assert names(report.batching, "noise")


def test_a_check_that_compares_nothing_has_not_passed(repo):
    report = tb.build(specs.noise, repo, examples=ONE).report()
    assert [(check.status, check.compared) for check in report.checks] == [("skipped", 0)] * 2
    assert not names(str(report), "passed")


def test_the_reference_output_uses_the_original_example(repo):
    with pytest.raises(tb.ParityError, match=naming("output", 7, 0)):
        build(lambda f: f.index.to_numpy(), repo, examples=frame(2, index=[7, 3]))
    with pytest.raises(tb.ParityError, match=naming("output", "True", "False")):
        build(lambda call: {"same": call["size"] == (2, 3)}, repo, examples={"size": (2, 3)})
    assert build(lambda f: f.dropna(), repo, examples=frame(3, index=[2, 0, 1])).report().checks[0].compared


def test_an_output_axis_named_in_dynamic(server):
    assert server.client("sliced").predict(ONE, parameters={"keep": 1}).tolist() == [[1]]


def test_the_server_runs_without_tritonbuild(server):
    question = "[n for n, m in sys.modules.items() if n.startswith('tritonbuild') and '__file__' in vars(m)]"
    assert server.client("where").predict({}, parameters={"ask": question}) == {"answer": []}


def test_rebuilding_an_unchanged_spec_writes_identical_files(repo):
    tb.build(specs.Double(), repo, examples=ONE)
    first = snapshot(repo)
    assert tb.build(specs.Double(), repo, examples=ONE).report().checks[1].status == "passed"
    assert snapshot(repo) == first
    assert not any(str(repo.parent).encode() in data for data in first.values())


def test_a_spec_that_runs_without_triton_gets_only_the_callers_parameters(repo):
    def names(x, parameters):
        return [",".join(parameters)] * len(x)

    with tb.load(build(names, repo, examples=np.ones((1, 2)))) as client:
        assert list(client.predict(np.ones((1, 2)), parameters={"gain": 2})) == ["gain"]


def test_a_spec_that_holds_arrow_strings_loads_in_the_embedded_server(repo):
    """pandas keeps text in pyarrow, whose recent releases do not import under the server's NumPy 1."""
    towns = pd.Series(["Oslo", "Lima"], dtype="string[pyarrow]")
    with tb.serve(build(lambda at: towns[at].tolist(), repo, examples=np.array([1, 0]))) as server:
        assert list(server.client().predict(np.array([1]))) == ["Lima"]
