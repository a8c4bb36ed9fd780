"""Models that compute almost nothing, so that a benchmark measures only the overhead around them."""

from pathlib import Path

import onnx
from onnx import helper

import tritonbuild as tb


def build_row_maximum(scratch: Path) -> tb.Repository:
    """Build a model that accepts a matrix of any size and returns the maximum of each row."""
    graph = helper.make_graph(
        [helper.make_node("ReduceMax", ["x"], ["y"], axes=[1])],
        "row_maximum",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", "width"])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", 1])],
    )
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
        scratch / "m.onnx",
    )
    return tb.build(scratch / "m.onnx", scratch / "models")
