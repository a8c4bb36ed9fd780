"""Matrix products in INT8, with a separate scale for each row of the input.

ONNX Runtime's own dynamic quantization uses one scale for the whole batch, so the output for one request would
depend on the other requests in the batch.
"""

import numpy as np
import onnx_ir as ir

from tritonbuild.builder.graph.editor import CONTRIB, GraphEditor
from tritonbuild.repository.dtypes import Array

LEVELS = 127
_ZERO = np.uint8(128)
# x86 CPUs without VNNI add the products of each two neighboring weights in 16 bits, and an input can be 255. The sum
# of the two weights can therefore be 128 at most, after each has gained up to a half from rounding.
_PAIR_LEVELS = 127.5
_BLOCK = 16  # The number of channels that are rotated together.
_MIN_ROTATED_OUTPUTS = 64  # With fewer outputs, the rotation would cost about as much as INT8 saves.


class IntegerLayers:
    """Writes the INT8 form of linear layers that share an input, which is quantized only once.

    A few large values in a row would leave few levels for the others. If the `sizes` of the input's channels are known
    from calibration, the input is therefore smoothed and rotated first, and the weights get the inverse of both.
    """

    def __init__(self, x: ir.Value, weights: list[Array], sizes: Array | None, opset: int) -> None:
        self._x, self._opset, self._is_calibrated = x, opset, sizes is not None
        self._rows: tuple[ir.Value, ir.Value] | None = None
        self._smoothing = self._rotation = None
        if sizes is None:
            return
        outputs = sum(weight.shape[1] for weight in weights)
        if outputs >= _MIN_ROTATED_OUTPUTS and len(sizes) % _BLOCK == 0:
            self._rotation = _hadamard()
        # The large values within a feed-forward block are in other channels for each token, so only rotation helps.
        if self._rotation is None or len(sizes) < 2 * outputs:
            self._smoothing = _smoothing(sizes, np.hstack(weights))

    def product(self, edit: GraphEditor, weight: Array) -> ir.Value:
        self._rows = self._rows or self._quantize_rows(edit)
        quantized, largest = self._rows
        if self._smoothing is not None:
            weight = weight * self._smoothing[:, None]
        if self._rotation is not None:
            weight = (self._rotation @ weight.reshape(-1, _BLOCK, weight.shape[1])).reshape(weight.shape)
        levels, scales = _quantize_columns(weight)
        if self._is_calibrated:
            return edit.add(
                "MatMulIntegerToFloat", quantized, levels, largest, scales / LEVELS, _ZERO, domain=CONTRIB
            )
        # The same in standard operators, so that a user's own graph stays portable.
        sums = edit.add(
            "Cast", edit.add("MatMulInteger", quantized, levels, _ZERO), to=ir.DataType.FLOAT.value
        )
        return edit.add("Mul", edit.add("Mul", sums, scales / LEVELS), largest)

    def _quantize_rows(self, edit: GraphEditor) -> tuple[ir.Value, ir.Value]:
        x = self._x if self._smoothing is None else edit.add("Mul", self._x, 1 / self._smoothing)
        if self._rotation is not None:
            blocks = edit.add("MatMul", edit.add("Reshape", x, [-1, _BLOCK]), self._rotation)
            x = edit.add("Reshape", blocks, edit.add("Shape", x))
        largest = edit.reduce("ReduceMax", edit.add("Abs", x), -1, self._opset)
        # A row of zeros gets arbitrary levels, which its scale of zero cancels.
        unit = edit.add("Mul", x, edit.add("Reciprocal", largest))
        return edit.add("QuantizeLinear", unit, np.float32(1 / LEVELS), _ZERO), largest


def _smoothing(sizes: Array, weight: Array) -> Array:
    """Return the divisor for each input channel that makes it as large as its weights, as in SmoothQuant."""
    # A channel that was silent during calibration must not be amplified without limit.
    inputs, weights = (
        np.maximum(own, max(np.median(own) / 4, own.max() / 1e4, 1e-15))
        for own in (sizes, np.sqrt(np.mean(weight**2, 1)))
    )
    return np.asarray(np.sqrt(inputs / weights), np.float32)


def _hadamard() -> Array:
    """Return a rotation that spreads each channel evenly over its block. It is its own inverse."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < _BLOCK:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / np.float32(np.sqrt(_BLOCK)))


def _quantize_columns(weight: Array) -> tuple[Array, Array]:
    """Return the INT8 weights and the scale of each column, using as many levels as cannot overflow."""
    pairs = np.abs(weight[:-1:2] + weight[1::2]).max(0, initial=1e-30)
    scales = np.maximum(np.abs(weight).max(0) / LEVELS, pairs / _PAIR_LEVELS).astype(np.float32)
    return np.ascontiguousarray(np.rint(weight / scales).astype(np.int8)), scales
