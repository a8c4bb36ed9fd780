"""The adapter for an ONNX file."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Export, Exporter, Network
from tritonbuild.builder.engines.onnxruntime.state import examples_with_state, has_state
from tritonbuild.builder.examples import match_examples
from tritonbuild.builder.graph.onnx_graph import GraphError, opset_of
from tritonbuild.builder.graph.reading import read_model
from tritonbuild.builder.graph.rounding import with_rounding_noise
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.builder.sources.advice import ExportAdvice, is_type_error
from tritonbuild.builder.sources.base import NetworkAdapter, has_suffix
from tritonbuild.builder.sources.generated_inputs import NO_EXAMPLES_NOTE, generate_example
from tritonbuild.errors import BuildError
from tritonbuild.parity.policy import coarsest
from tritonbuild.repository.targets import DEFAULT_RELEASE, resolve_target

_MAX_RELOAD_BYTES = 1 << 29  # A larger model is not loaded a second time to simulate rounding differences.
_KNOWN_DOMAINS = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}  # ONNX Runtime includes their operators.
_EXPORT_AGAIN = "Check that the file is complete, or export the model again"
_WEIGHT_TYPES = {ir.DataType.FLOAT: "FP32", ir.DataType.FLOAT16: "FP16", ir.DataType.BFLOAT16: "BF16"}
_FLOAT_TYPES: dict[ir.DataType, str] = {**_WEIGHT_TYPES, ir.DataType.DOUBLE: "FP64"}
_CONVERT = "Convert the original model to float32, export it again, and use float32 examples."


def is_onnx_file(source: Any) -> bool:
    return has_suffix(source, ".onnx") and Path(source).is_file()


class OnnxAdapter(NetworkAdapter):
    _serving: Serving | None = None  # It says which of the graph's inputs Triton generates.

    def build(self, job: Job) -> list[Artifact]:
        self._serving = job.serving
        return super().build(job)

    def network(self, examples: Any, stack: contextlib.ExitStack) -> Network:
        return _open(Path(self.source), examples, self._serving)


def _open(path: Path, examples: Any, serving: Serving | None = None) -> Network:
    model = _load(path)
    weights = [
        value.const_value for value in model.graph.initializers.values() if value.const_value is not None
    ]
    opset = opset_of(model)
    types = {value.dtype for value in model.graph.inputs} | {weight.dtype for weight in weights}
    floats: set[str | None] = {name for dtype, name in _FLOAT_TYPES.items() if dtype in types}
    advice = ExportAdvice(_CONVERT, can_be_python=False, weights=floats, opset=opset)
    try:
        runner = OnnxRunner(path)
    except GraphError as error:
        reason = str(error).rstrip(".")
        raise BuildError(f"{path} cannot be served: {reason}.{_load_advice(model, error, advice)}") from error
    for value in model.graph.inputs:
        if value.shape is None and not value.is_initializer():
            raise BuildError(
                f"Input '{value.name}' of {path} does not declare a shape. Export the model again with a shape "
                "for this input. The sizes of its axes may be dynamic."
            )
    if serving and has_state(serving):
        calls = examples_with_state(examples, runner, serving)
    else:
        calls = match_examples(examples, runner.inputs)
    notes = [] if calls else [NO_EXAMPLES_NOTE]
    precision = coarsest(_WEIGHT_TYPES.get(tensor.dtype) for tensor in weights if tensor.size > 1)

    def exporters(limit: int | None) -> Sequence[Exporter]:
        wanted = limit or resolve_target(DEFAULT_RELEASE).max_opset
        unchanged = Exporter("none", lambda job: Export(_load(path)), converts=False)
        lowered = Exporter(
            f"none; lowered from opset {opset}", lambda job: Export(_load(path, wanted)), converts=False
        )
        return [unchanged] if opset <= wanted else [lowered] if limit else [lowered, unchanged]

    calls = calls or [generate_example(runner, runner.inputs, str(path))]
    is_small = sum(tensor.nbytes for tensor in weights) < _MAX_RELOAD_BYTES
    rounded = with_rounding_noise(lambda: _load(path)) if is_small else None
    network = Network(path.name, calls, runner, exporters, precision, {}, advice, runner.inputs, notes)
    return replace(network, rounded=lambda axes: rounded)


def _load_advice(model: ir.Model, error: GraphError, advice: ExportAdvice) -> str:
    """The advice for a file that ONNX Runtime cannot load, with a leading space. Empty for an unknown cause."""
    if any(node.op_type == "ZipMap" for node in model.graph):
        return " Convert the scikit-learn classifier again with zipmap=False."
    if is_type_error(error):
        return f" {advice.for_types()}"
    domains = {node.domain for node in model.graph.all_nodes()} - {domain for domain, _, _ in model.functions}
    if error.__cause__ and (custom := sorted(domains - _KNOWN_DOMAINS)):
        return f" It uses custom operators from {', '.join(custom)}. Export it again with standard ONNX operators."
    return ""


def _load(path: Path, opset: int | None = None) -> ir.Model:
    """Read the graph, and lower it to `opset` if one is given. Large and external weights stay on disk."""
    try:
        proto = read_model(path)
    except Exception as error:  # Usually protobuf's DecodeError.
        with path.open("rb") as stream:
            pointer = stream.read(40).startswith(b"version https://git-lfs")
        cause = (
            "it is a Git LFS pointer. Download the model with `git lfs pull`"
            if pointer
            else f"{error}. {_EXPORT_AGAIN}"
        )
        raise BuildError(f"{path} is not an ONNX model: {cause}.") from error
    if not proto.graph.output:
        raise BuildError(f"{path} is not an ONNX model: it contains no graph with outputs. {_EXPORT_AGAIN}.")
    if opset is not None:
        proto = _lowered(proto, opset)
    model = ir.from_proto(proto)
    _locate_weights(model, path)
    return passes.RemoveUnusedOpsetsPass()(model).model


def _lowered(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    with contextlib.suppress(Exception):
        return onnx.version_converter.convert_version(proto, opset)
    # ONNX's converter cannot downgrade most operators, although most newer versions only added element types. So
    # just relabel the opset. Loading the graph and the parity check show whether that was valid.
    for entry in (*proto.opset_import, *(entry for f in proto.functions for entry in f.opset_import)):
        if entry.domain in ("", "ai.onnx"):
            entry.version = min(entry.version, opset)
    return proto


def _locate_weights(model: ir.Model, path: Path) -> None:
    """Resolve the paths of external weights.

    They must be in the model's folder or, if the model is a symbolic link, in the folder of the link's target.
    The Hugging Face cache stores models in the second way.
    """
    attributes = [a for node in model.graph.all_nodes() for a in node.attributes.values()]
    if any(isinstance(attribute.value, ir.ExternalTensor) for attribute in attributes):
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    homes = (path.parent.resolve(), path.resolve().parent)
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(tensor := value.const_value, ir.ExternalTensor):
                file = (path.parent / tensor.location).resolve()
                if not any(file.is_relative_to(home) for home in homes) or not file.is_file():
                    raise BuildError(
                        f"{path} stores its weights in '{tensor.location}', but its folder contains no such file. "
                        "Copy the weights file into the model's folder."
                    )
                value.const_value = ir.ExternalTensor(
                    file, tensor.offset, tensor.length, tensor.dtype, shape=tensor.shape, name=str(value.name)
                )
