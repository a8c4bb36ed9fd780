"""A large ONNX file is read without its weights, and still describes the same model."""

import onnx
import onnx_ir as ir
import pytest
from google.protobuf.message import DecodeError
from support import FLOAT, rows, save_graph

from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.reading import read_model

pytestmark = pytest.mark.fast


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "MAX_INLINE_BYTES", 0)
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])]
    return save_graph(
        tmp_path / "m.onnx", nodes, {"x": (FLOAT, ["n", 4])}, {"y": (FLOAT, None)}, {"w": rows(4, 300)}
    )


@pytest.mark.parametrize("states_location", [False, True])
def test_weights_stay_in_the_file(path, states_location):
    whole = onnx.load(path)
    whole.graph.initializer.append(
        onnx.helper.make_tensor("listed", onnx.TensorProto.INT64, [5000], range(5000))
    )
    if states_location:
        whole.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    onnx.save(whole, path)
    read = read_model(path)
    weight = ir.serde.deserialize_tensor(read.graph.initializer[0], path.parent)
    assert isinstance(weight, ir.ExternalTensor)
    assert weight.tobytes() == whole.graph.initializer[0].raw_data
    del read.graph.initializer[0], whole.graph.initializer[0]
    assert read == whole


@pytest.mark.parametrize(
    "damage", [lambda data: data[:2000], lambda data: b"\xff" * 100, lambda data: bytes(100)]
)
def test_a_damaged_file_is_rejected(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DecodeError):
        read_model(path)
