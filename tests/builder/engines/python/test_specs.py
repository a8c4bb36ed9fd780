"""Python code as a model: each spec is built, served by real Triton, and compared with plain Python."""

import asyncio
import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import specs
import torch
from PIL import Image
from support import build, cli, eventually, rows, snapshot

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
def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Dropout())


@pytest.fixture(scope="module")
def built(tmp_path_factory, network):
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
        "centred": (specs.centred, {"examples": ONE}),
        "noisy": (specs.noisy, {"examples": ONE}),
        "sliced": (specs.positives, {"examples": ONE, "dynamic": {"output": [1]}}),
        "words": (specs.Words(), {"examples": ["a b"]}),
        "count_up": (specs.count_up, {"examples": ONE}),
        "chunks": (specs.chunks, {"examples": b"ab"}),
        "endless": (specs.endless, {"examples": ONE}),
        "torch": (network, {"examples": ONE, "format": "python"}),
    }
    for name, (source, options) in sources.items():
        repository = build(source, folder / "models", name=name, **options)
    return repository


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built) as running:
        yield running


@pytest.fixture(params=["served", "local"])
def connect(request, built, server):
    """Clients through Triton, or through `load`, which must behave alike."""
    with contextlib.ExitStack() as stack:
        open_client = server.client if request.param == "served" else lambda name: tb.load(built, name)
        yield lambda name: stack.enter_context(open_client(name))


def test_arrays(connect):
    client = connect("double")
    assert str(client.signature) == "input   input: FP32[batch, 3]\noutput  output: FP32[batch, 3]"
    np.testing.assert_array_equal(client.predict(rows(70, 3)), rows(70, 3) * 2)


def test_hooks_files_parameters_and_device(connect):
    answer = connect("hooked").predict([1, 2, 3], parameters={"factors": [4, 6]})
    assert (answer["values"].tolist(), answer["device"]) == ([120, 130, 140], "cpu")


def test_text_and_bytes(connect):
    answer = connect("strings").predict(["straße", ""], [b"\x00\x01\x00", b""])
    assert answer["shout"].tolist() == ["STRASSE", ""]
    assert answer["reversed"].tolist() == [b"\x00\x01\x00", b""]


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


def test_frames_keep_their_types_and_index(connect):
    given = frame(3, index=[7, 7, 2])
    pd.testing.assert_frame_equal(connect("frame").predict(given), specs.with_area(given))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="name"), "lacks the column 'name'"),
        (lambda f: f.assign(extra=1), "unknown column 'extra'"),
        (lambda f: f.assign(width=1.5), "'width' that is int32.* but got 1.5"),
        (lambda f: f.assign(kind=7), "'kind' that has the categories .* but got int 7"),
    ],
)
def test_a_frame_that_does_not_fit(server, change, message):
    with pytest.raises(tb.RequestError, match=message):
        server.client("frame").predict(change(frame(2)))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_images(server, mode):
    answer = server.client("image").predict(picture(3, mode))
    assert (answer.mode, answer.tobytes()) == (mode, specs.mirrored(picture(3, mode)).tobytes())


def test_an_image_as_the_bytes_of_its_file(server):
    picture(1).save(file := io.BytesIO(), "PNG")
    assert server.client("image").predict(file.getvalue()).tobytes() == specs.mirrored(picture(1)).tobytes()
    with pytest.raises(tb.InferenceError, match="Input 'input' does not hold image"):
        server.client("image").predict(b"no picture")


def test_a_torch_module_as_it_is(server, network):
    assert network.training
    with torch.no_grad():
        expected = network[0](torch.tensor(rows(5, 3)))
    np.testing.assert_allclose(server.client("torch").predict(rows(5, 3)), expected, rtol=1e-5)


def together(client, calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [pool.submit(client.predict, x, parameters=parameters) for x, parameters in calls]


def test_concurrent_requests_share_one_invoke(server, tmp_path):
    log = {"log": str(tmp_path / "log")}
    calls = together(server.client("recorded"), [([[n, n, 1]], log) for n in range(4)])
    assert [call.result().tolist() for call in calls] == [[1], [3], [5], [7]]
    assert (tmp_path / "log").read_text() == "4 3\n"


def test_only_equal_parameters_share_one(server, tmp_path):
    calls = together(server.client("recorded"), [(ONE, {"log": str(tmp_path / name)}) for name in "aaab"])
    assert [call.result() for call in calls] == [6] * 4
    assert [(tmp_path / name).read_text() for name in "ab"] == ["3 3\n", "1 3\n"]


def test_a_bad_request_fails_alone_with_its_cause(server):
    calls = together(server.client("recorded"), [([[n, 0, 0]], {}) for n in (11, 12, 13, 14)])
    assert [calls[index].result() for index in (0, 1, 3)] == [11, 12, 14]
    message = str(calls[2].exception())
    assert "ValueError: thirteen is unlucky" in message
    assert "Traceback" not in message
    assert 'raise ValueError(\\"thirteen is unlucky\\")' in server.logs()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("wraps", "Output 'small' is UINT8.* but got 257"),
        ("fraction", "but got 1.5"),
        ("shape", r"has shape \[1, 3\]"),
        ("rows", "2 rows for a batch of 1"),
        ("name", "returned other, but its outputs are small"),
        ("none", "returned NoneType"),
    ],
)
def test_outputs_are_checked(connect, how, message):
    client = connect("misbehaving")
    with pytest.raises(tb.InferenceError, match=message):
        client.predict(ONE, parameters={"how": how})
    answer = client.predict(ONE, parameters={"how": "wide"})
    assert (answer.dtype, answer.tolist()) == (np.uint8, [[255, 255]])


def test_what_cannot_be_proven_is_reported(built, server):
    assert "rows are not independent" in built.report("centred").batching
    np.testing.assert_allclose(server.client("centred").predict(rows(50, 3)), specs.centred(rows(50, 3)))
    report = built.report("noisy")
    assert [output.name for output in report.outputs] == ["exact"]
    assert "'noise' differs from call to call" in report.batching


def test_a_check_that_compares_nothing_has_not_passed(repo):
    report = tb.build(specs.noise, repo, examples=ONE).report()
    assert [(check.status, check.compared) for check in report.checks] == [("skipped", 0)] * 2
    assert "triton    not checked" in str(report)


def test_the_spec_is_asked_with_the_example_as_it_was_given(repo):
    with pytest.raises(tb.ParityError, match="once an example has been sent.*Make the index a column"):
        build(lambda f: f.index.to_numpy(), repo, examples=frame(2, index=[7, 3]))
    with pytest.raises(tb.ParityError, match="once an example has been sent.*tuples"):
        build(lambda call: {"same": call["size"] == (2, 3)}, repo, examples={"size": (2, 3)})
    assert build(lambda f: f.dropna(), repo, examples=frame(3, index=[2, 0, 1])).report().checks[0].compared


def test_an_output_axis_named_in_dynamic(server):
    assert server.client("sliced").predict(ONE, parameters={"keep": 1}).tolist() == [[1]]


def test_a_plain_http_caller_needs_no_client_of_ours(server):
    body = {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [1], "data": ["a b"]}]}
    with urllib.request.urlopen(f"{server.url}/v2/models/words/infer", json.dumps(body).encode()) as answer:
        assert json.load(answer)["outputs"][0]["data"] == ["<a><b>"]


def test_streams_and_their_collected_form(connect):
    words, numbers = connect("words"), connect("count_up")
    assert list(words.stream("a é c")) == ["<a>", "<é>", "<c>"]
    assert words.predict("a é c") == "<a><é><c>"
    assert words.predict("") == ""
    assert [piece.tolist() for piece in numbers.stream([1, 2, 3])] == [[1, 2, 3], [2, 3, 4], [3, 4, 5]]
    np.testing.assert_array_equal(numbers.predict(rows(2, 3)), np.stack(list(specs.count_up(rows(2, 3))), 1))
    assert next(connect("endless").stream(ONE)) == "again"


@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_a_piece_arrives_before_the_next_is_made(server, tmp_path, protocol):
    pieces = tb.Client(getattr(server, protocol), "words").stream(
        "a b", parameters={"gate": str(tmp_path / "go")}
    )
    assert next(pieces) == "<a>"
    (tmp_path / "go").touch()
    assert list(pieces) == ["<b>"]


def test_a_cancelled_stream_stops_the_work(connect, tmp_path):
    words = [f"w{index}" for index in range(10_000)]
    pieces = connect("words").stream(
        " ".join(words), parameters={"pause": 0.01, "done": str(tmp_path / "done")}
    )
    assert next(pieces) == "<w0>"
    pieces.close()
    eventually(lambda: (tmp_path / "done").exists() and (tmp_path / "done").read_text())
    assert (tmp_path / "done").read_text() != words[-1]


def test_an_endless_stream_is_not_collected_for_ever(server):
    with pytest.raises(tb.InferenceError, match="over 100,000 pieces.*Call `stream`"):
        server.client("endless").predict(ONE)


def test_a_stream_that_fails_midway(server):
    for client in (server.client("words"), tb.Client(server.url, "words")):
        pieces = client.stream("a boom")
        assert next(pieces) == "<a>"
        with pytest.raises(tb.InferenceError, match="RuntimeError: it went boom"):
            next(pieces)
        with pytest.raises(tb.InferenceError, match="it went boom"):
            client.predict("a boom")


def test_the_server_survives_many_streams_that_fail(server):
    client = server.client("words")
    for _ in range(500):
        with pytest.raises(tb.InferenceError, match="it went boom"):
            list(client.stream("a boom"))


@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_async_streams(server, protocol):
    async def main():
        async with tb.AsyncClient(getattr(server, protocol), "count_up") as client:
            return [piece.tolist() async for piece in client.stream([0, 0, 1])]

    assert asyncio.run(main()) == [[0, 0, 1], [1, 1, 2], [2, 2, 3]]


def test_http_refuses_a_stream_that_json_cannot_carry(server):
    with pytest.raises(tb.RequestError, match="cannot carry.*gRPC port"):
        next(tb.Client(server.url, "chunks").stream(b"\xff"))
    assert list(server.client("chunks").stream(b"\xff\x00")) == [b"\xff", b"\x00"]


def test_the_weights_of_a_stream_are_in_one_model(built):
    assert not built.config("words").model_transaction_policy.decoupled
    assert built.config("words_stream").model_transaction_policy.decoupled
    assert [path.parts[-3] for path in built.path.glob("words*/1/spec.pkl")] == ["words_stream"]


def test_a_companion_goes_when_the_spec_stops_yielding(repo):
    assert tb.build(specs.count_up, repo, examples=ONE).models == ["model", "model_stream"]
    with pytest.raises(tb.BuildError, match="is a part of model 'model'"):
        build(specs.Double(), repo, name="model_stream", examples=ONE)
    assert build(specs.Double(), repo, examples=ONE).models == ["model"]


def test_rebuilding_an_unchanged_spec_gives_no_diff(repo):
    tb.build(specs.Double(), repo, examples=ONE)
    first = snapshot(repo)
    assert tb.build(specs.Double(), repo, examples=ONE).report().checks[1].status == "passed"
    assert snapshot(repo) == first
    assert not any(str(repo.parent).encode() in data for data in first.values())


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
SHIPPED = ["helpers.py", "tools/__init__.py", "tools/constants.py", "tools/scaling.py"]


@pytest.mark.parametrize("form", ["script", "notebook", "file"])
def test_local_modules_travel_and_tritonbuild_does_not(tmp_path, repo, form):
    project = tmp_path / "project"
    write(project, **PROJECT)
    if form == "file":
        result = cli("build", project / "train.py:Spec", "-o", repo, "-e", "[[1.0, 1.0]]", "--no-load-check")
    else:
        source = ["train.py"] if form == "script" else ["-c", textwrap.dedent(SCRIPT)]
        result = subprocess.run([sys.executable, *source, repo], cwd=project, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    project.rename(tmp_path / "gone")

    assert sorted(snapshot(repo / "model" / "1" / "files")) == SHIPPED + ["train.py"] * (form == "file")
    python = "{}.{}".format(*sys.version_info)
    assert (f"tied to Python {python}" in tb.Repository(repo).report().exporter) == (form != "file")
    assert (f"no Triton image has Python {python}" in result.stderr) == (form != "file" and python == "3.11")
    with tb.serve(repo) as server:
        assert server.client().predict([1, 2]).tolist() == [6, 9]


def test_the_server_runs_without_tritonbuild(repo):
    with tb.serve(build(specs.where_am_i, repo, examples={"any": 1})) as server:
        question = (
            "[n for n, m in sys.modules.items() if n.startswith('tritonbuild') and '__file__' in vars(m)]"
        )
        assert server.client().predict({}, parameters={"ask": question}) == {"answer": []}


def test_a_module_that_only_a_data_file_names(tmp_path, repo, monkeypatch):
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


def test_code_by_value_is_refused_for_another_python(repo):
    other = "24.09" if sys.version_info[:2] == (3, 12) else "25.09"
    with pytest.raises(tb.BuildError, match="ties it to Python.*'file.py:Class'"):
        build(lambda x: x, repo, examples=ONE, target=other)


def test_state_that_does_not_travel_fails_the_build(tmp_path, repo, monkeypatch):
    write(tmp_path, stateful_py="FACTOR = 1\ndef scale(x): return x * FACTOR")
    monkeypatch.syspath_prepend(tmp_path)
    import stateful

    stateful.FACTOR = 2
    with pytest.raises(
        tb.ParityError, match="clean process.*output 'output'.*global that is set at run time"
    ):
        build(stateful.scale, repo, examples=ONE)


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def invoke(self, x, model):
        return x


class Scribbler(specs.Double):
    def load(self, model_dir):
        (model_dir / "cache.txt").touch()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (specs.Double(), {"examples": None}, "give it examples"),
        (specs.Double, {}, r"Pass an instance, as in Double\(\)"),
        (tb.InferenceSpec(), {}, "must define invoke"),
        (Locked(), {}, "cannot be pickled.*lock.*in `load`"),
        (Scribbler(), {}, "writes to files/cache.txt"),
        (specs.Hooked(), {}, r"fails to load: FileNotFoundError.*specs.py, line \d+.*`files`"),
        (specs.Recorded(), {"examples": ONE * 13}, "fails on example 1: ValueError: thirteen"),
        (specs.Double(), {"files": ["absent"]}, "absent, which does not exist"),
        (specs.Double(), {"files": {"../out": os.devnull}}, "outside the model's folder"),
        (specs.Double(), {"format": "onnx"}, "its format is 'python'"),
        (specs.centred, {"max_batch_size": 4}, "not independent"),
        (specs.count_up, {"max_batch_size": 4}, "one request at a time"),
        (lambda x: None, {}, "returned None"),
        (lambda x: object(), {}, "Output 'output' is object"),
        (lambda x: x * 1j, {}, "complex64, which a spec cannot carry"),
    ],
)
def test_mistakes_get_a_message(repo, source, options, message):
    with pytest.raises(tb.BuildError, match=message):
        build(source, repo, **{"examples": ONE, **options})
    assert list(repo.parent.iterdir()) == []
