"""From a proven FP32 model to one of reduced precision that has passed a gate of its own."""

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
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)


class _Method(NamedTuple):
    name: str
    first_opset: int
    way_out: str


_METHODS = {
    Precision.FP16: _Method("FP16", 9, "Keep precision='fp32'"),
    Precision.INT8_DYNAMIC: _Method("dynamic INT8", 11, "Try precision='fp16'"),
    Precision.INT8_STATIC: _Method(
        "static INT8", 13, "Give more examples to calibrate on, or try precision='int8-dynamic' or 'fp16'"
    ),
}


def reduce_precision(exported: Exported, precision: Precision, for_plan: bool = False) -> Artifact:
    """`for_plan` says that only TensorRT will run the graph."""
    full, gate, axes = exported.artifact, exported.gate, exported.axes
    if precision is Precision.FP32:
        return full
    name, first_opset, way_out = _METHODS[precision]
    folder = full.folder.with_name("reduced")
    logger.info("Converting to %s", name)
    rows = full.signature.max_batch_size
    # The graph is fitted to one set of probes and judged on another.
    fitted_to = [case.inputs for case in (*gate.examples, *gate.prober.near(axes, rows, "for calibration"))]
    probes = gate.prober.near(axes, rows)
    judge = gate.judge.reduced(precision.reduction)
    try:
        if full.requires["onnx_opset"] < first_opset:
            raise GraphError(f"that takes opset {first_opset} or later; export it again with one")
        model, notes = _convert(full, precision, fitted_to, for_plan)
        folder.mkdir()
        path = onnx_graph.save(model, folder)
        logger.info("Comparing the %s model with the source", name)
        # TensorRT's weights of 8 bits would overflow some CPUs' INT8 kernels.
        emulated = {"session.disable_quant_qdq": "1"} if for_plan else {}
        outcome = judge.compare(OnnxRunner(path, emulated), [*gate.examples, *probes]).require()
    except GraphError as error:
        raise BuildError(f"{full.report.source} cannot be converted to {name}: {error}.") from error
    except ParityError as error:
        raise ParityError(
            f"In {name}, {full.report.source} is too far from the source: {error}. {way_out}; or, if "
            "that is acceptable, set `tolerance`."
        ) from error
    before, after = folder_size(full.folder), folder_size(folder)
    detail = (
        f"{name} is within its limits on the examples and {len(probes)} probes near them, at "
        f"{after / before:.0%} of FP32's {human_size(before)}"
    )
    reduced = replace(full.proving(judge=judge, probes=probes), folder=folder, precision=precision)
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
        model, converted, notes = to_static_int8(path, calls, scratch, full.serving.insists_on_gpu, for_plan)
    elif precision is Precision.INT8_DYNAMIC:
        converted, notes = to_dynamic_int8(model := load_typed(path))
    else:
        converted, notes = to_fp16(model := load_typed(path), measure_ranges(path, calls, scratch))
    if not converted:
        raise GraphError("it has no FP32 layer that could be. Leave `precision` out")
    return model, notes


def _speed(full: Artifact, reduced: Path, precision: Precision) -> str:
    logger.info("Timing it against FP32")
    on_cpu = precision is Precision.INT8_DYNAMIC or all(
        group.device == "cpu" for group in full.serving.groups
    )
    largest = max(full.proof.examples, key=lambda case: sum(array.size for array in case.inputs.values()))
    finding, is_gain = compare_speed(full.folder / onnx_graph.MODEL_FILE, reduced, largest.inputs, not on_cpu)
    if not is_gain:
        logger.warning("Model '%s' in %s is %s.", full.name, _METHODS[precision].name, finding)
    return finding
