"""Static INT8 quantization: both weights and activations use INT8, with scales calibrated at build time.

The result uses QuantizeLinear and DequantizeLinear (Q/DQ) nodes, which TensorRT also accepts.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.onnx_graph import GraphError, save, strip_metadata
from tritonbuild.builder.graph.ranges import load_typed, measure_ranges
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)

# A value is an outlier above this multiple of the typical value. Typical values would get only four INT8 levels.
_OUTLIER = 32
_LAYERS = ["Conv", "Gemm", "MatMul"]
# On a CPU, an INT8 convolution is only faster if the operators around it also run in INT8.
_BETWEEN_CONVOLUTIONS = ["Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "MaxPool", "Relu"]
# The matrix products inside attention and the outputs of linear layers have outliers that a single scale cannot
# cover, so they are not quantized.
_FOR_THE_CPU = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]}
# TensorRT requires a zero point of 0, does not accept INT32 biases, and decides itself where to quantize outputs.
_FOR_TENSORRT = {
    "MatMulConstBOnly": True,
    "OpTypesToExcludeOutputQuantization": _LAYERS,
    "ActivationSymmetric": True,
    "QuantizeBias": False,
}


def to_static_int8(
    path: Path, requests: Sequence[Tensors], scratch: Path, for_gpu: bool, for_plan: bool
) -> tuple[ir.Model, int, list[str]]:
    """Return the quantized model, the number of quantized tensors, and notes for the report.

    The returned model reads its weights from `scratch`, so that folder must exist until the model is saved.
    """
    from onnxruntime import quantization

    class CalibrationData(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(requests)

        def get_next(self) -> Tensors | None:
            return next(self.remaining, None)

    kinds = quantization.QuantType
    ranges = measure_ranges(path, requests, scratch / "ranges")
    model = load_typed(path)
    used = {node.op_type for node in model.graph}
    # A vision transformer also contains a convolution, but must not be treated as a convolutional network.
    is_convnet = "Conv" in used and not used & {"LayerNormalization", "Erf", "Gelu"}
    linear = [n for n in model.graph if n.op_type in ("Gemm", "MatMul") and _name(n, 1) not in ranges]
    with_outliers = [
        n.name for n in linear if (r := ranges.get(_name(n, 0))) and r.largest > _OUTLIER * r.typical
    ]
    (scratch / "typed").mkdir()
    path = save(model, scratch / "typed")
    try:
        with quiet_logging():
            quantization.quantize_static(
                path,
                scratch / "quantized.onnx",
                CalibrationData(),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=_LAYERS + (_BETWEEN_CONVOLUTIONS if is_convnet and not for_gpu else []),
                nodes_to_exclude=with_outliers,
                per_channel=True,
                reduce_range=not for_plan,  # 8-bit weights overflow on x86 CPUs without VNNI.
                activation_type=kinds.QInt8 if for_gpu else kinds.QUInt8,
                weight_type=kinds.QInt8,
                use_external_data_format=len(list(path.parent.iterdir())) > 1,
                calibration_providers=["CPUExecutionProvider"],
                extra_options=_FOR_TENSORRT if for_gpu else _FOR_THE_CPU,
            )
    except OSError:
        raise
    except Exception as error:
        logger.debug("Quantization failed", exc_info=True)
        raise GraphError(f"ONNX Runtime failed to quantize the model: {error}") from error
    model = ir.load(scratch / "quantized.onnx")
    passes.RemoveUnusedOpsetsPass()(model)
    strip_metadata(model)
    note = (
        f"{len(with_outliers)} of {len(linear)} linear layers stay in FP32 because their inputs have outliers"
    )
    quantized = sum(node.op_type == "DequantizeLinear" for node in model.graph.all_nodes())
    return model, quantized, [note] if with_outliers else []


def _name(node: ir.Node, slot: int) -> str:
    return str(getattr(node.inputs[slot], "name", ""))
