"""INT8 weights and activations, with scales calibrated beforehand, as the Q/DQ nodes that TensorRT takes too."""

import logging
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.onnx_graph import GraphError, strip_metadata
from tritonbuild.host.noise import quiet_logging
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)


def to_static_int8(
    path: Path, calls: Sequence[Tensors], scratch: Path, for_tensorrt: bool
) -> tuple[ir.Model, int]:
    """The quantised model, whose weights stay in `scratch`, and how many of its tensors are quantised."""
    from onnxruntime import quantization

    class Calls(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(calls)

        def get_next(self) -> Tensors | None:
            return next(self.remaining, None)

    scratch.mkdir()
    try:
        with quiet_logging():
            quantization.quantize_static(
                path,
                scratch / "quantised.onnx",
                Calls(),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=["Conv", "Gemm", "MatMul"],
                per_channel=True,
                reduce_range=not for_tensorrt,  # Without VNNI, x86 overflows on weights of 8 bits.
                activation_type=quantization.QuantType.QInt8,
                weight_type=quantization.QuantType.QInt8,
                use_external_data_format=len(list(path.parent.iterdir())) > 1,
                calibration_providers=["CPUExecutionProvider"],
                # TensorRT takes no zero point but 0, and no bias in INT32.
                extra_options={"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False},
            )
    except OSError:
        raise
    except Exception as error:
        logger.debug("Quantising failed", exc_info=True)
        raise GraphError(f"ONNX Runtime cannot quantise it: {error}") from error
    model = ir.load(scratch / "quantised.onnx")
    passes.RemoveUnusedOpsetsPass()(model)
    strip_metadata(model)
    return model, sum(node.op_type == "DequantizeLinear" for node in model.graph.all_nodes())
