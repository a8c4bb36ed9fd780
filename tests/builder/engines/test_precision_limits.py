"""Cases in which reduced precision is rejected or is not faster."""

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
    """A layer that ignores its first feature. A huge value there leaves no INT8 levels for the other features."""
    weights = {"w": np.float32([[0, 0], [1, -1], [-1, 1], [1, 0]])}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["logits"])]
    return save_graph(path, nodes, {"x": (FLOAT, ["n", 4])}, {"logits": (FLOAT, ["n", 2])}, weights)


@pytest.mark.fast
def test_a_model_that_is_inaccurate_in_int8_is_rejected(tmp_path, repo):
    options = {"examples": rows(32) + np.float32([1e4, 0, 0, 0]), "precision": "int8"}
    with pytest.raises(tb.ParityError, match=naming("logits", "relative_error")):
        build(outlier(tmp_path / "m.onnx"), repo, **options)
    with pytest.raises(tb.ParityError, match=naming("logits", "top1")):
        build(tmp_path / "m.onnx", repo, tolerance=tb.Tolerance(relative_error=9, cosine=0), **options)
    build(tmp_path / "m.onnx", repo, tolerance=tb.Tolerance(relative_error=9, cosine=0, top1=0), **options)


@pytest.mark.fast
def test_a_model_that_is_no_faster_gets_a_warning(tmp_path, repo, caplog, monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter(range(10**6)).__next__)
    report = build(linear(tmp_path / "m.onnx"), repo, examples=rows(4), precision="fp16").report()
    assert names(report.speed, "1.00x")
    assert any(
        record.levelname == "WARNING" and names(record.getMessage(), "1.00x") for record in caplog.records
    )


def test_the_precision_of_a_pipeline_applies_to_its_networks(tmp_path, repo):
    pipeline = tb.Pipeline(Double(), linear(tmp_path / "layer.onnx"))
    repository = tb.build(pipeline, repo, examples=rows(8), precision="int8")
    assert "MatMulInteger" in {
        node.op_type for node in onnx.load(repo / "model_layer/1/model.onnx").graph.node
    }
    assert repository.report().outputs[0].cosine > 0.99


@pytest.mark.fast
@pytest.mark.parametrize("source", [Double(), tb.Pipeline(Double())], ids=["spec", "pipeline"])
def test_reduced_precision_is_rejected_for_python_code(repo, source):
    with pytest.raises(tb.BuildError, match=naming("precision")):
        build(source, repo, examples=rows(2), precision="fp16")


@pytest.mark.fast
@pytest.mark.parametrize("precision", ["int8", "int4"], ids=["nothing to convert", "unknown"])
def test_a_precision_that_cannot_apply_is_rejected(tmp_path, repo, precision):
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
    assert names(cli(*command, "--relative-error", "1e-6").stderr, "--relative-error", "1e-06")
