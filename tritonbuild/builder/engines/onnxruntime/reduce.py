"""Converts an FP32 export to FP16 or INT8, and runs the accuracy check on the result."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.onnxruntime.export import Exported, describe_graph
from tritonbuild.builder.engines.onnxruntime.speed import compare_speed
from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.fp16 import to_fp16
from tritonbuild.builder.graph.int8_dynamic import to_dynamic_int8
from tritonbuild.builder.graph.int8_static import to_static_int8
from tritonbuild.builder.graph.onnx_graph import GraphError
from tritonbuild.builder.graph.ranges import load_typed, measure_ranges
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.parity.cases import counted
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)


class _Method(NamedTuple):
    name: str
    first_opset: int
    advice: str  # What to try if the model fails the accuracy check.


_METHODS = {
    Precision.FP16: _Method("FP16", 9, 'Keep full precision with `tb.build(precision="fp32")`'),
    Precision.INT8_DYNAMIC: _Method("dynamic INT8", 11, 'Try `tb.build(precision="fp16")`'),
    Precision.INT8_STATIC: _Method(
        "static INT8", 13, 'Provide more examples for calibration, or try `tb.build(precision="fp16")`'
    ),
}


def reduce_precision(exported: Exported, precision: Precision, for_plan: bool = False) -> Artifact:
    """Return the export in the given precision. `for_plan` is True if only TensorRT will run the graph."""
    full, parity_check, axes = exported.artifact, exported.parity_check, exported.axes
    if precision is Precision.FP32:
        return full
    name, first_opset, advice = _METHODS[precision]
    if precision is Precision.INT8_STATIC and not full.serving.requires_gpu:  # Dynamic INT8 needs a CPU.
        advice += ' or `tb.build(precision="int8-dynamic")`'
    folder = full.folder.with_name("reduced")
    logger.info("Converting to %s", name)
    rows = full.signature.max_batch_size
    # Calibrate on one set of probes and check the accuracy on another.
    calibration = [
        case.inputs
        for case in (*parity_check.examples, *parity_check.prober.near(axes, rows, "for calibration"))
    ]
    probes = parity_check.prober.near(axes, rows)
    comparator = parity_check.comparator.reduced(precision.reduction)
    try:
        if full.requires["onnx_opset"] < first_opset:
            raise GraphError(
                f"the conversion requires opset {first_opset} or later, but the graph has opset "
                f"{full.requires['onnx_opset']}. Export the source model again with a later opset"
            )
        model, notes = _convert(full, precision, calibration, for_plan)
        folder.mkdir()
        path = onnx_graph.save(model, folder)
        logger.info("Comparing the %s model with the source model", name)
        # Weights for TensorRT use all 8 bits, which overflows the INT8 kernels of some CPUs, so emulate INT8.
        emulated = {"session.disable_quant_qdq": "1"} if for_plan else {}
        outcome = comparator.compare(OnnxRunner(path, emulated), [*parity_check.examples, *probes]).require()
    except GraphError as error:
        raise BuildError(f"{full.report.source} cannot be converted to {name}: {error}.") from error
    except ParityError as error:
        raise ParityError(
            f"The {name} version of {full.report.source} failed the accuracy check: {error}. {advice}. If this loss "
            "of accuracy is acceptable, relax the tolerance."
        ) from error
    before, after = folder_size(full.folder), folder_size(folder)
    detail = (
        f"the {name} model is within the accuracy limits on the examples and "
        f"{counted(len(probes), 'similar test input')}; its size is {after / before:.0%} of the "
        f"FP32 model's {human_size(before)}"
    )
    reduced = replace(
        full.expecting(comparator=comparator, probes=probes), folder=folder, precision=precision
    )
    return reduced.with_notes(*notes).reporting(
        artifact=f"{name} {describe_graph(folder, full.requires)}",
        checks=(*full.report.checks, outcome.check("precision", detail)),
        outputs=outcome.outputs,
        speed=None if for_plan else _speed(full, path, precision),
    )


def _convert(
    full: Artifact, precision: Precision, calls: list[Tensors], for_plan: bool
) -> tuple[ir.Model, list[str]]:
    path, scratch = full.folder / onnx_graph.MODEL_FILE, full.folder.with_name("fitting")
    if precision is Precision.INT8_STATIC:
        model, converted, notes = to_static_int8(path, calls, scratch, full.serving.requires_gpu, for_plan)
    elif precision is Precision.INT8_DYNAMIC:
        converted, notes = to_dynamic_int8(model := load_typed(path))
    else:
        converted, notes = to_fp16(model := load_typed(path), measure_ranges(path, calls, scratch))
    if not converted:
        raise GraphError("it has no FP32 layers that can be converted. Remove the argument `precision`")
    return model, notes


def _speed(full: Artifact, reduced: Path, precision: Precision) -> str:
    logger.info("Comparing its speed with the FP32 model")
    on_cpu = precision is Precision.INT8_DYNAMIC or all(
        group.device == "cpu" for group in full.serving.groups
    )
    largest = max(
        full.expectation.examples, key=lambda case: sum(array.size for array in case.inputs.values())
    )
    summary, is_faster = compare_speed(
        full.folder / onnx_graph.MODEL_FILE, reduced, largest.inputs, not on_cpu
    )
    if not is_faster:
        logger.warning(
            "The %s version of model '%s' is %s. If the server has similar hardware, the only benefit is a "
            "smaller file.",
            _METHODS[precision].name,
            full.name,
            summary,
        )
    return summary
