"""Where reduced precision is refused, or brings no gain."""

import json

import numpy as np
import onnx
import pytest
from naming import names, naming
from onnx import helper
from specs import Double
from support import FLOAT, build, cli, linear, rows, save_graph

import tritonbuild as tb


def outlier(path):
    """One huge input that the layer ignores leaves INT8 no levels for the others."""
    weights = {"w": np.float32([[0, 0], [1, -1], [-1, 1], [1, 0]])}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["logits"])]
    return save_graph(path, nodes, {"x": (FLOAT, ["n", 4])}, {"logits": (FLOAT, ["n", 2])}, weights)


@pytest.mark.fast
def test_a_model_that_int8_ruins_is_refused(tmp_path, repo):
    options = {"examples": rows(32) + np.float32([1e4, 0, 0, 0]), "precision": "int8"}
    with pytest.raises(tb.ParityError, match=naming("logits", "relative_error")):
        build(outlier(tmp_path / "m.onnx"), repo, **options)
    with pytest.raises(tb.ParityError, match=naming("logits", "top1")):
        build(tmp_path / "m.onnx", repo, tolerance=tb.Tolerance(relative_error=9, cosine=0), **options)
    build(tmp_path / "m.onnx", repo, tolerance=tb.Tolerance(relative_error=9, cosine=0, top1=0), **options)


@pytest.mark.fast
def test_a_result_that_is_no_faster_is_called_so(tmp_path, repo, caplog, monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter(range(10**6)).__next__)
    report = build(linear(tmp_path / "m.onnx"), repo, examples=rows(4), precision="fp16").report()
    assert names(report.speed, "1.00x")
    assert any(
        record.levelname == "WARNING" and names(record.getMessage(), "1.00x") for record in caplog.records
    )


def test_a_pipelines_precision_is_for_its_networks(tmp_path, repo):
    pipeline = tb.Pipeline(Double(), linear(tmp_path / "layer.onnx"))
    repository = tb.build(pipeline, repo, examples=rows(8), precision="int8")
    assert "MatMulInteger" in {
        node.op_type for node in onnx.load(repo / "model_layer/1/model.onnx").graph.node
    }
    assert repository.report().outputs[0].cosine > 0.99


@pytest.mark.fast
@pytest.mark.parametrize("source", [Double(), tb.Pipeline(Double())], ids=["spec", "pipeline"])
def test_python_code_has_no_precision(repo, source):
    with pytest.raises(tb.BuildError, match=naming("precision")):
        build(source, repo, examples=rows(2), precision="fp16")


@pytest.mark.fast
@pytest.mark.parametrize("precision", ["int8", "int4"], ids=["nothing to convert", "unknown"])
def test_a_precision_that_cannot_apply_is_refused(tmp_path, repo, precision):
    tensor = (FLOAT, ["n", 4])
    source = save_graph(
        tmp_path / "m.onnx", [helper.make_node("Relu", ["x"], ["y"])], {"x": tensor}, {"y": tensor}
    )
    with pytest.raises(tb.BuildError, match=naming("precision", precision)):
        build(source, repo, examples=rows(2), precision=precision)


def test_the_command_line(tmp_path, repo):
    command = ["build", linear(tmp_path / "m.onnx"), "-o", repo, "--precision", "int8", "--no-load-check"]
    report = json.loads(cli(*command, "--json").stdout)["report"]
    assert names(report["artifact"], "dynamic", "INT8")
    assert names(report["speed"], "FP32", "ms")
    assert names(cli(*command, "--relative-error", "1e-6").stderr, "relative_error", "1e-06")
