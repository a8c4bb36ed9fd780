"""Running a batch in groups of rows, on a graph that reports the shape of the group that each row was in."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper
from support import save_graph

from tritonbuild.builder.graph.grouping import Grouping, run_in_groups, ungroup
from tritonbuild.builder.graph.onnx_graph import save
from tritonbuild.builder.graph.runner import OnnxRunner

pytestmark = pytest.mark.fast


def grouped(folder, grouping):
    nodes = [
        helper.make_node("ReduceSum", ["attention_mask", "axis"], ["length"]),
        helper.make_node("Sub", ["length", "length"], ["zero"]),
        helper.make_node("Shape", ["attention_mask"], ["shape"]),
        helper.make_node("Add", ["zero", "shape"], ["group"]),
    ]
    inputs = {"attention_mask": (TensorProto.INT64, ["n", "tokens"])}
    outputs = {"length": (TensorProto.INT64, ["n", 1]), "group": (TensorProto.INT64, ["n", 2])}
    model = ir.load(save_graph(folder / "m.onnx", nodes, inputs, outputs, {"axis": np.int64([1])}))
    run_in_groups(model, grouping)
    return model


def groups_of(model, folder, lengths, width):
    """Return the number of rows and the padded length of each row's group."""
    (folder / "saved").mkdir()
    outputs = OnnxRunner(save(model, folder / "saved"))(
        {"attention_mask": np.int64(np.arange(width) < np.c_[lengths])}
    )
    assert outputs["length"].ravel().tolist() == lengths
    return [tuple(row) for row in outputs["group"].tolist()]


def test_on_a_gpu_one_long_text_does_not_pad_the_others(tmp_path):
    lengths = [9, 500, *[20] * 10, 100, 70]
    found = groups_of(grouped(tmp_path, Grouping.GPU_TEXTS), tmp_path, lengths, 512)
    assert found == [(11, 20), (1, 500), *[(11, 20)] * 10, (2, 100), (2, 100)]


def test_on_a_gpu_a_batch_with_little_padding_stays_whole(tmp_path):
    assert groups_of(grouped(tmp_path, Grouping.GPU_TEXTS), tmp_path, [9, 100, 40], 128) == [(3, 100)] * 3


def test_images_run_one_by_one(tmp_path):
    assert groups_of(grouped(tmp_path, Grouping.SINGLE_IMAGES), tmp_path, [3, 1, 2], 4) == [(1, 4)] * 3


@pytest.mark.parametrize("grouping", [Grouping.GPU_TEXTS, Grouping.SINGLE_IMAGES])
def test_the_loop_can_be_removed_again(tmp_path, grouping):
    assert ungroup(model := grouped(tmp_path, grouping))
    assert [node.op_type for node in model.graph] == ["ReduceSum", "Sub", "Shape", "Add"]
    assert groups_of(model, tmp_path, [3, 1, 2], 4) == [(3, 4)] * 3
