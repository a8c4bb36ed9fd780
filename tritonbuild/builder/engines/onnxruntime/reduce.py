"""From a proven FP32 model to one of reduced precision that has passed a gate of its own."""

import logging
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.onnxruntime.speed import compare_speed
from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.fp16 import to_fp16
from tritonbuild.builder.graph.int8_dynamic import to_dynamic_int8
from tritonbuild.builder.graph.int8_static import to_static_int8
from tritonbuild.builder.graph.onnx_graph import GraphError
from tritonbuild.builder.graph.ranges import load_typed, measure_ranges
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.settings import Options
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.gate import Gate
from tritonbuild.parity.policy import reduction_of
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)

_NAMES = {"fp16": "FP16", "int8-dynamic": "dynamic INT8", "int8-static": "static INT8"}
_FIRST_OPSETS = {"fp16": 9, "int8-dynamic": 11, "int8-static": 13}
_WAYS_OUT = {
    "fp16": "Keep precision='fp32'",
    "int8-dynamic": "Try precision='fp16'",
    "int8-static": "Give more examples to calibrate on, or try precision='int8-dynamic' or 'fp16'",
}


def reduce_precision(full: Artifact, gate: Gate, axes: Axes, workspace: Path) -> Artifact:
    options = full.options
    method, folder = _method(options), workspace / "reduced"
    name, source = _NAMES[method], full.folder / onnx_graph.MODEL_FILE
    logger.info("Converting to %s", name)
    rows = full.signature.max_batch_size
    # The graph is fitted to one set of probes and judged on another.
    fitted_to = [case.inputs for case in (*gate.examples, *gate.prober.near(axes, rows, "for calibration"))]
    probes = gate.prober.near(axes, rows)
    judge = gate.judge.reduced(reduction_of(method))
    try:
        if full.requires["onnx_opset"] < _FIRST_OPSETS[method]:
            raise GraphError(f"that takes opset {_FIRST_OPSETS[method]} or later; export it again with one")
        model, notes = _convert(source, method, fitted_to, workspace / "fitting", options)
        folder.mkdir()
        path = onnx_graph.save(model, folder)
        logger.info("Comparing the %s model with the source", name)
        # TensorRT's weights of 8 bits would overflow some CPUs' INT8 kernels.
        emulated = {"session.disable_quant_qdq": "1"} if options.format == "tensorrt" else {}
        outcome = judge.compare(OnnxRunner(path, emulated), [*gate.examples, *probes]).require()
    except GraphError as error:
        raise BuildError(f"{full.report.source} cannot be converted to {name}: {error}.") from error
    except ParityError as error:
        raise ParityError(
            f"In {name}, {full.report.source} is too far from the source: {error}. {_WAYS_OUT[method]}; or, if "
            "that is acceptable, set `tolerance`."
        ) from error
    before, after = folder_size(full.folder), folder_size(folder)
    detail = (
        f"{name} is within its limits on the examples and {len(probes)} probes near them, at "
        f"{after / before:.0%} of FP32's {human_size(before)}"
    )
    report = replace(
        full.report,
        artifact=f"{name} " + full.report.artifact.replace(human_size(before), human_size(after)),
        checks=(*full.report.checks, outcome.check("precision", detail)),
        outputs=outcome.outputs,
        notes=(*full.report.notes, *notes),
        speed=None if options.format == "tensorrt" else _speed(source, path, gate, options, name),
    )
    return replace(full, folder=folder, report=report, judge=judge, probes=probes, precision=method)


def _method(options: Options) -> str:
    """A GPU has no kernels for dynamic quantisation."""
    if options.precision != "int8":
        return options.precision
    return "int8-static" if options.insists_on_gpu else "int8-dynamic"


def _convert(
    path: Path, method: str, calls: list[Tensors], scratch: Path, options: Options
) -> tuple[ir.Model, list[str]]:
    if method == "int8-static":
        model, converted, notes = to_static_int8(path, calls, scratch, options)
    elif method == "int8-dynamic":
        converted, notes = to_dynamic_int8(model := load_typed(path))
    else:
        converted, notes = to_fp16(model := load_typed(path), measure_ranges(path, calls, scratch))
    if not converted:
        raise GraphError("it has no FP32 layer that could be. Leave `precision` out")
    return model, notes


def _speed(full: Path, reduced: Path, gate: Gate, options: Options, name: str) -> str:
    logger.info("Timing it against FP32")
    on_cpu = all(group.device == "cpu" for group in options.groups)
    largest = max(gate.examples, key=lambda case: sum(array.size for array in case.inputs.values()))
    finding, is_gain = compare_speed(full, reduced, largest.inputs, not on_cpu and "dynamic" not in name)
    if not is_gain:
        logger.warning("Model '%s' in %s is %s.", options.name, name, finding)
    return finding
