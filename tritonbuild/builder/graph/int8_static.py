"""INT8 weights and activations, with scales calibrated beforehand, as the Q/DQ nodes that TensorRT takes too."""

import logging
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.onnx_graph import GraphError, save, strip_metadata
from tritonbuild.builder.graph.ranges import load_typed, measure_ranges
from tritonbuild.host.noise import quiet_logging
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)

_OUTLIER = 32  # Times the typical value, which then has only four levels left.
_LAYERS = ["Conv", "Gemm", "MatMul"]
# A CPU's INT8 convolution pays only if its neighbours stay in INT8 too.
_BETWEEN_CONVOLUTIONS = ["Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "MaxPool", "Relu"]
# Attention's own products, and what a linear layer returns, have outliers that one scale cannot hold.
_FOR_THE_CPU = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]}
# TensorRT takes no zero point but 0 and no bias in INT32, and it places the outputs' quantisation itself.
_FOR_TENSORRT = {
    "MatMulConstBOnly": True,
    "OpTypesToExcludeOutputQuantization": _LAYERS,
    "ActivationSymmetric": True,
    "QuantizeBias": False,
}


def to_static_int8(
    path: Path, calls: Sequence[Tensors], scratch: Path, for_gpu: bool, for_plan: bool
) -> tuple[ir.Model, int, list[str]]:
    """The quantised model, whose weights stay in `scratch`, how many of its tensors are quantised, and notes."""
    from onnxruntime import quantization

    class Calls(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(calls)

        def get_next(self) -> Tensors | None:
            return next(self.remaining, None)

    kinds = quantization.QuantType
    ranges = measure_ranges(path, calls, scratch / "ranges")
    model = load_typed(path)
    used = {node.op_type for node in model.graph}
    # A vision transformer has a convolution too, but does not count.
    convolves = "Conv" in used and not used & {"LayerNormalization", "Erf", "Gelu"}
    linear = [n for n in model.graph if n.op_type in ("Gemm", "MatMul") and _name(n, 1) not in ranges]
    spiky = [n.name for n in linear if (r := ranges.get(_name(n, 0))) and r.largest > _OUTLIER * r.typical]
    (scratch / "typed").mkdir()
    path = save(model, scratch / "typed")
    try:
        with quiet_logging():
            quantization.quantize_static(
                path,
                scratch / "quantised.onnx",
                Calls(),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=_LAYERS + (_BETWEEN_CONVOLUTIONS if convolves and not for_gpu else []),
                nodes_to_exclude=spiky,
                per_channel=True,
                reduce_range=not for_plan,  # Without VNNI, x86 overflows on weights of 8 bits.
                activation_type=kinds.QInt8 if for_gpu else kinds.QUInt8,
                weight_type=kinds.QInt8,
                use_external_data_format=len(list(path.parent.iterdir())) > 1,
                calibration_providers=["CPUExecutionProvider"],
                extra_options=_FOR_TENSORRT if for_gpu else _FOR_THE_CPU,
            )
    except OSError:
        raise
    except Exception as error:
        logger.debug("Quantising failed", exc_info=True)
        raise GraphError(f"ONNX Runtime cannot quantise it: {error}") from error
    model = ir.load(scratch / "quantised.onnx")
    passes.RemoveUnusedOpsetsPass()(model)
    strip_metadata(model)
    note = f"{len(spiky)} of {len(linear)} linear layers are kept in FP32, since their inputs have outliers"
    quantised = sum(node.op_type == "DequantizeLinear" for node in model.graph.all_nodes())
    return model, quantised, [note] if spiky else []


def _name(node: ir.Node, slot: int) -> str:
    return str(getattr(node.inputs[slot], "name", ""))
