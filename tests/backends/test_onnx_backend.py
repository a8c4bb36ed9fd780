"""Tests the embedded runtime's ONNX backend with hand-written model repositories."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from support import FLOAT, WEIGHTS, linear, rows, save_graph

import tritonbuild as tb
from tritonbuild._backends.onnxruntime.onnx_rules import Graph, GraphTensor, located_faults
from tritonbuild._backends.onnxruntime.onnx_session import session_options
from tritonbuild.errors import LoadFailure

X = 'input { name: "x" data_type: TYPE_FP32 dims: [4] }'
Y = 'output { name: "y" data_type: TYPE_FP32 dims: [3] }'
# With this long queue delay, a batch runs only when it is full, so the tests control which requests share one.
WAITING = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 60000000 } instance_group { count: 1 }"


def configure(folder, text):
    (folder / "config.pbtxt").write_text(f'backend: "onnxruntime"\n{text}')


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repo = tmp_path_factory.mktemp("backend")
    linear(repo / "bare" / "1" / "model.onnx")
    linear(repo / "named" / "1" / "net.onnx")
    configure(repo / "named", f'max_batch_size: 2 default_model_filename: "net.onnx" {X} {Y}')
    linear(repo / "folder" / "1" / "model.onnx" / "model.onnx", save_as_external_data=True, size_threshold=0)
    (repo / "folder" / "config.pbtxt").write_text('platform: "onnxruntime_onnx" max_batch_size: 16')

    tensor = (FLOAT, ["n", 1])
    nodes = [helper.make_node("ReduceSum", ["x"], ["total"]), helper.make_node("Add", ["x", "total"], ["y"])]
    save_graph(repo / "summing" / "1" / "model.onnx", nodes, {"x": tensor}, {"y": tensor})
    configure(repo / "summing", WAITING)
    nodes = [helper.make_node("Gather", ["table", "x"], ["y"])]
    index = {"x": (TensorProto.INT64, ["n"])}
    save_graph(
        repo / "lookup" / "1" / "model.onnx", nodes, index, {"y": (FLOAT, ["n", 3])}, {"table": WEIGHTS}
    )
    configure(repo / "lookup", WAITING)
    with tb.serve(repo) as running:
        yield running
        running.stop(0)


@pytest.mark.parametrize(("name", "limit"), [("bare", 4), ("named", 2), ("folder", 16)])
def test_file_names_and_auto_completion(server, name, limit):
    client = server.client(name)
    assert client.signature.max_batch_size == limit
    np.testing.assert_allclose(client.predict(rows(5)), rows(5) @ WEIGHTS, rtol=1e-5)


def test_a_schedulers_batch_is_one_call(server):
    """The model adds the sum of the whole batch to each row, which shows which requests were batched together."""
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(server.client("summing").predict, [[[1]], [[2]], [[3]], [[4]]])
    assert [output.item() for output in outputs] == [11, 12, 13, 14]


def test_a_bad_request_does_not_fail_the_rest_of_its_batch(server):
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(server.client("lookup").predict, [[index]]) for index in (0, 1, 99, 3)]
    assert "out of data bounds" in str(calls[2].exception())
    for index in (0, 1, 3):
        np.testing.assert_array_equal(calls[index].result()[0], WEIGHTS[index])


def test_triton_rejects_a_config_that_does_not_match_the_graph(repo, monkeypatch):
    """Tests the backend's own check, by disabling the check that runs before the server starts."""
    monkeypatch.setattr("tritonbuild.server.api.require_valid", lambda *args, **options: None)
    linear(repo / "model" / "1" / "model.onnx", batch=1)
    configure(repo / "model", f"max_batch_size: 1 {X} {Y}")
    with pytest.raises(LoadFailure, match=r"'x'.*\[1, 4\].*max_batch_size: 0") as raised:
        tb.serve(repo)
    assert not raised.value.needs_nvidia_backend


def test_a_feature_that_only_nvidias_backend_has(repo):
    flat = (FLOAT, ["n"])
    save_graph(repo / "model/1/model.onnx", [helper.make_node("Neg", ["x"], ["y"])], {"x": flat}, {"y": flat})
    configure(
        repo / "model", f"{X.replace('[4]', '[-1] allow_ragged_batch: true')} {Y.replace('[3]', '[-1]')}"
    )
    with pytest.raises(LoadFailure, match="allow_ragged_batch") as raised:
        tb.serve(repo, args=["--disable-auto-complete-config"])
    assert raised.value.needs_nvidia_backend


def tensor(name, dims, data_type="TYPE_FP32", **more):
    return {"name": name, "dims": dims, "data_type": data_type, **more}


GRAPH = Graph({"x": GraphTensor("TYPE_FP32", (-1, -1))}, {"y": GraphTensor("TYPE_FP32", (-1, 3, -1))}, {})
INPUT, OUTPUT = ("input", 0), ("output", 0)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, {}),
        ({"input": [tensor("x", [7])]}, {}),
        ({"input": [tensor("x", [2, 4], reshape={"shape": [8]})]}, {}),
        ({"max_batch_size": 0, "input": [tensor("x", [1, -1])], "output": [tensor("y", [-1, 3, -1])]}, {}),
        ({"input": [tensor("x", [-1, -1])]}, {(*INPUT, "dims"): "graph-shape-mismatch"}),
        ({"input": [tensor("z", [-1])]}, {(*INPUT, "name"): "not-in-graph"}),
        ({"input": []}, {("input",): "graph-input-count"}),
        ({"input": [tensor("x", [-1], "TYPE_FP16")]}, {(*INPUT, "data_type"): "graph-type-mismatch"}),
        (
            {"input": [tensor("x", [-1], optional=True)]},
            {("input",): "graph-input-count", (*INPUT, "optional"): "optional-with-batching"},
        ),
        (
            {"input": [tensor("x", [-1], allow_ragged_batch=True)]},
            {(*INPUT, "allow_ragged_batch"): "graph-not-ragged"},
        ),
        ({"output": [tensor("y", [-1, -1])]}, {(*OUTPUT, "dims"): "graph-shape-mismatch"}),
        ({"output": [tensor("y", [3, 5])]}, {(*OUTPUT, "dims"): "graph-shape-mismatch"}),
        ({"max_batch_size": 0}, dict.fromkeys([(*INPUT, "dims"), (*OUTPUT, "dims")], "graph-shape-mismatch")),
    ],
)
def test_nvidias_rules(change, expected):
    config = {"max_batch_size": 8, "input": [tensor("x", [-1])], "output": [tensor("y", [3, -1])], **change}
    assert {problem.field: problem.code for problem in located_faults(config, GRAPH, ())} == expected


@pytest.mark.fast
def test_thread_and_optimization_parameters():
    values = {
        "intra_op_thread_count": "3",
        "inter_op_thread_count": "2",
        "execution_mode": "1",
        "enable_mem_arena": "0",
    }
    options = session_options({"parameters": {key: {"string_value": value} for key, value in values.items()}})
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (3, 2)
    assert options.execution_mode == ort.ExecutionMode.ORT_PARALLEL
    assert (options.enable_cpu_mem_arena, options.enable_mem_pattern) == (False, True)
    for level, name in ((0, "ENABLE_ALL"), (-1, "ENABLE_BASIC"), (1, "ENABLE_EXTENDED"), (2, "DISABLE_ALL")):
        options = session_options({"optimization": {"graph": {"level": level}}})
        assert options.graph_optimization_level.name == f"ORT_{name}"
