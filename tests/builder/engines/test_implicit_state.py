"""ONNX models whose state Triton passes from one request to the next."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
import torch
from naming import any_names, naming
from onnx import TensorProto, helper
from support import FLOAT, build, rows, save_graph, snapshot, statuses

import tritonbuild as tb
from tritonbuild.deploy.replay import replay

ROW = (FLOAT, ["n", 4])
MIXING = rows(4, seed=9)
INITIAL = rows(1, seed=8)
START = {"name": "start", "control": [{"kind": "CONTROL_SEQUENCE_START", "fp32_false_true": [0, 1]}]}


def at(number, start=False, end=False):
    return {"sequence_id": number, "sequence_start": start, "sequence_end": end}


def state(name="h", output="h_next", dims=(4,), **more):
    return {"input_name": name, "output_name": output, "data_type": "TYPE_FP32", "dims": list(dims), **more}


def batcher(*states, **more):
    return {"sequence_batching": {"state": list(states), **more}}


def cell(path, with_start=False):
    """Save a recurrent cell: h_next = tanh(h @ MIXING + x), and y = -h_next or h_next + start."""
    nodes = [
        helper.make_node("MatMul", ["h", "w"], ["mixed"]),
        helper.make_node("Add", ["mixed", "x"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["h_next"]),
        helper.make_node(*(("Add", ["h_next", "start"]) if with_start else ("Neg", ["h_next"])), ["y"]),
    ]
    inputs = {"x": ROW, "h": ROW, **({"start": (FLOAT, ["n", 1])} if with_start else {})}
    return save_graph(path, nodes, inputs, {"y": ROW, "h_next": ROW}, {"w": MIXING})


def unrolled(path, steps, h):
    session = ort.InferenceSession(path)
    has_start = len(session.get_inputs()) == 3
    for number, x in enumerate(steps):
        start = {"start": np.float32([[number == 0]])} if has_start else {}
        y, h = session.run(None, {"x": x[None], "h": h, **start})
        yield y[0]


def direct_config(folder):
    initial = {
        "name": "learned",
        "data_type": "TYPE_FP32",
        "dims": [4],
        "data_file": str(folder / "initial.bin"),
    }
    return batcher(state(initial_state=[initial]), direct={}, control_input=[START])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def built(folder):
    path, plain = folder / "models", cell(folder / "plain.onnx")
    INITIAL.tofile(folder / "initial.bin")
    config = direct_config(folder)
    build(cell(folder / "direct.onnx", True), path, name="direct", examples=rows(2), config=config)
    build(plain, path, name="unbatched", config=batcher(state(dims=[1, 4])), examples=rows(1))
    text = (TensorProto.STRING, ["n"])
    nodes = [helper.make_node("Concat", ["seen", "word"], ["seen_next"], axis=0)]
    growing = save_graph(folder / "growing.onnx", nodes, {"word": text, "seen": text}, {"seen_next": text})
    config = batcher(state("seen", "seen_next", [-1], data_type="TYPE_STRING"))
    build(growing, path, name="growing", examples=[["a"]], config=config)
    return tb.build(plain, path, name="plain", examples=rows(3), config=batcher(state()), instances=2)


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built) as running:
        yield running


def test_the_build_hides_the_state_and_checks_sequences(built):
    signature, report = built.signature("plain"), built.report("plain")
    assert [spec.name for spec in (*signature.inputs, *signature.outputs)] == ["x", "y"]
    assert signature.max_batch_size == 32
    assert statuses(report) == {"parity": "passed", "sequence": "passed", "triton": "passed"}
    assert any_names(report.notes, "h", "zeros")
    assert [finding for finding in tb.check(built) if finding.severity == "error"] == []


@pytest.mark.parametrize(
    ("name", "file", "initial"),
    [("plain", "plain", 0 * INITIAL), ("unbatched", "plain", 0 * INITIAL), ("direct", "direct", INITIAL)],
)
def test_concurrent_sequences_match_the_unrolled_graph(folder, built, server, name, file, initial):
    client, ids, steps = server.client(name), [1, "1", 2, "caller", 5], 6
    data = [rows(steps, seed=seed) for seed in range(len(ids))]

    def converse(number, own):
        return [client.predict(x, parameters=at(number, n == 0, n == steps - 1)) for n, x in enumerate(own)]

    with ThreadPoolExecutor(len(ids)) as pool:
        for own, outputs in zip(data, pool.map(converse, ids, data), strict=True):
            np.testing.assert_allclose(
                outputs, list(unrolled(folder / f"{file}.onnx", own, initial)), atol=1e-5
            )
    assert replay(client, built, False, None).status == "passed"


def test_a_state_that_grows(server):
    client = server.client("growing")
    client.predict(["a"], parameters=at(1, start=True))
    # The initial value of a dynamic axis has size 1.
    assert client.predict(["b", "c"], parameters=at(1, end=True)).tolist() == ["", "a", "b", "c"]


def test_a_rebuild_changes_nothing_and_stores_no_path(folder, built):
    before = snapshot(built.path / "direct")
    assert not any(str(folder).encode() in content for content in before.values())
    config = direct_config(folder)
    build(folder / "direct.onnx", built.path, name="direct", examples=rows(2), config=config)
    assert snapshot(built.path / "direct") == before


def test_a_torch_cell(repo):
    module = torch.nn.GRUCell(4, 4)
    config = batcher(state("hx", "output"))
    built = tb.build(module, repo, examples=(rows(2), rows(2, seed=1)), config=config)
    assert [spec.name for spec in built.signature().inputs] == ["input"]
    assert statuses(built.report()) == {"parity": "passed", "sequence": "passed", "triton": "passed"}
    assert not any_names(built.report().notes, "hx", "required")


MISTAKES = [
    (batcher(state(name="hidden")), "not-in-graph", ["hidden"]),
    (batcher(state(output="next")), "not-in-graph", ["next", "h_next"]),
    (batcher(state(dims=[5])), "graph-shape-mismatch", ["h", "[5]", "[4]"]),
    (batcher(state(data_type="TYPE_INT32")), "graph-type-mismatch", ["h", "TYPE_INT32"]),
]


@pytest.mark.parametrize(("config", "code", "named"), MISTAKES)
def test_build_and_check_reject_the_same_mistakes(repo, config, code, named):
    path = cell(repo / "model" / "1" / "model.onnx")
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(path, repo.with_name("other"), examples=rows(1), config=config)
    own = config["sequence_batching"]["state"][0]
    (repo / "model" / "config.pbtxt").write_text(
        f"""backend: "onnxruntime" max_batch_size: 2
        input {{ name: "x" data_type: TYPE_FP32 dims: [4] }} output {{ name: "y" data_type: TYPE_FP32 dims: [4] }}
        sequence_batching {{ state {{ input_name: "{own["input_name"]}" output_name: "{own["output_name"]}"
                                      data_type: {own["data_type"]} dims: {own["dims"]} }} }}"""
    )
    assert {finding.code for finding in tb.check(repo) if finding.severity == "error"} == {code}


def test_states_that_triton_would_mix_up(repo, tmp_path):
    nodes = [helper.make_node("Add", ["x", name], [f"{name}_next"]) for name in ("h", "h_len")]
    path = save_graph(
        tmp_path / "two.onnx",
        nodes,
        dict.fromkeys(("x", "h", "h_len"), ROW),
        {"h_next": ROW, "h_len_next": ROW},
    )
    with pytest.raises(tb.BuildError, match=naming("h_len_next", "alphabetical")):
        build(path, repo, config=batcher(state(), state("h_len", "h_len_next")))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"warmup": True}, ["warmup"]),
        ({"config": batcher(state(), control_input=[{**START, "name": "x"}])}, ["x", "[batch, 1]"]),
        (
            {"config": batcher(state(initial_state=[{"dims": [4], "data_file": "absent.bin"}]))},
            ["absent.bin"],
        ),
    ],
)
def test_settings_that_cannot_work(repo, tmp_path, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(cell(tmp_path / "cell.onnx"), repo, **{"config": batcher(state()), **options})
