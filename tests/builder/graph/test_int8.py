"""Dynamic INT8 on small graphs, compared with the same products in NumPy."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import FLOAT, rows, save_graph

from tritonbuild.builder.graph.int8_calibration import by_sensitivity, measure_channels
from tritonbuild.builder.graph.int8_dynamic import to_dynamic_int8
from tritonbuild.builder.graph.onnx_graph import save
from tritonbuild.builder.graph.ranges import load_typed
from tritonbuild.builder.graph.runner import OnnxRunner

pytestmark = pytest.mark.fast


def layer(folder, weight, opset=17):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    tensors = {"x": (FLOAT, ["n", len(weight)])}, {"y": (FLOAT, ["n", weight.shape[1]])}
    return save_graph(folder / "m.onnx", nodes, *tensors, {"w": np.float32(weight)}, opset=opset)


def quantized(path, calibration=None):
    sizes = (
        None if calibration is None else measure_channels(load_typed(path), [{"x": calibration}], path.parent)
    )
    to_dynamic_int8(model := load_typed(path), sizes)
    (folder := path.parent / f"int8-{calibration is None}").mkdir()
    runner = OnnxRunner(save(model, folder))
    return lambda x: runner({"x": np.float32(x)})["y"]


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("width", [1, 7, 64, 1027])
@pytest.mark.parametrize("count", [1, 5])
def test_the_largest_inputs_do_not_overflow(tmp_path, width, count):
    """On a processor without VNNI, plain 8-bit weights would be wrong by half here."""
    weight = np.abs(rows(width, 24)) + 9 * np.tile([1, -1, 0], 8)
    x = np.ones((count, width))
    assert error(quantized(layer(tmp_path, weight))(x), x @ weight) < 0.01


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_no_two_neighboring_weights_can_overflow_16_bits(tmp_path, is_calibrated):
    quantized(layer(tmp_path, rows(256, 512)), rows(8, 256) if is_calibrated else None)
    stored = map(numpy_helper.to_array, onnx.load(next(tmp_path.glob("int8-*/model.onnx"))).graph.initializer)
    [levels] = [array.astype(int) for array in stored if array.dtype == np.int8]
    assert 255 * np.abs(levels[::2] + levels[1::2]).max() < 2**15
    assert np.abs(levels).max() > 64


@pytest.mark.parametrize("opset", [11, 18])
def test_calibration_smooths_a_channel_that_is_always_large(tmp_path, opset):
    sizes = np.float32([200, *[1] * 39])
    weight, x = rows(40, 48) / sizes[:, None], rows(64, 40, seed=1) * sizes
    path = layer(tmp_path, weight, opset)
    assert error(quantized(path)(x), x @ weight) > 0.1
    assert error(quantized(path, rows(64, 40, seed=2) * sizes)(x), x @ weight) < 0.03


def test_calibration_spreads_outliers_that_move_between_channels(tmp_path):
    weight, x = rows(512, 64), rows(128, 512, seed=1) + 40 * np.eye(128, 512, dtype="f4")
    path = layer(tmp_path, weight)
    plain, calibrated = (error(quantized(path, own)(x), x @ weight) for own in (None, rows(16, 512, seed=2)))
    assert calibrated < plain / 2


def test_a_channel_that_was_silent_during_calibration_still_works(tmp_path):
    weight, x = rows(64, 64), rows(32, 64, seed=1)
    calibration = rows(32, 64, seed=2) * (np.arange(64) > 3)
    assert error(quantized(layer(tmp_path, weight), calibration)(x), x @ weight) < 0.03


@pytest.mark.parametrize("calibration", [None, rows(8, 64)])
def test_a_row_does_not_depend_on_the_others_and_may_be_zero(tmp_path, calibration):
    run = quantized(layer(tmp_path, rows(64, 64)), calibration)
    x = rows(3, 64, seed=1) * np.float32([[1], [1e6], [0]])
    np.testing.assert_allclose(run(x)[:1], run(x[:1]), rtol=1e-5)
    np.testing.assert_array_equal(run(x)[2], 0)


def test_the_layer_that_int8_harms_most_comes_first(tmp_path):
    """The second layer takes small differences between large values, which no smoothing preserves."""
    weights = {"w": rows(8, 8), "offset": np.full(8, 300, "f4"), "v": np.float32(np.eye(8) - 1 / 8)}
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Add", ["a", "offset"], ["b"]),
        helper.make_node("MatMul", ["b", "v"], ["c"]),
        helper.make_node("MatMul", ["c", "w"], ["y"]),
    ]
    path = save_graph(tmp_path / "m.onnx", nodes, {"x": (FLOAT, ["n", 8])}, {"y": (FLOAT, ["n", 8])}, weights)
    calls, x = [{"x": rows(16, 8, seed=1)}], rows(16, 8, seed=2)
    sizes = measure_channels(load_typed(path), calls, tmp_path)
    assert next(iter(by_sensitivity(load_typed(path), sizes, calls, tmp_path))) == "b"
    assert to_dynamic_int8(model := load_typed(path), sizes, ["b"])[0] == 2
    (tmp_path / "kept").mkdir()
    expected = (x @ weights["w"] + 300) @ weights["v"] @ weights["w"]
    assert error(OnnxRunner(save(model, tmp_path / "kept"))({"x": x})["y"], expected) < 0.03
