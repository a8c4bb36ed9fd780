"""An ONNX file as a source."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.calls import match_calls
from tritonbuild.builder.engines.network import Export, Exporter, Network
from tritonbuild.builder.graph.onnx_graph import GraphError, opset_of
from tritonbuild.builder.graph.rounding import with_other_rounding
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.sources.base import NetworkAdapter, has_suffix
from tritonbuild.builder.sources.made_up import MADE_UP, made_up_example
from tritonbuild.errors import BuildError
from tritonbuild.parity.policy import coarsest
from tritonbuild.repository.targets import WIDEST, resolve_target

_MOST_BYTES_TWICE = 1 << 29  # A larger model is not loaded again for other rounding.
_WEIGHT_TYPES = {ir.DataType.FLOAT: "FP32", ir.DataType.FLOAT16: "FP16", ir.DataType.BFLOAT16: "BF16"}


def is_onnx_file(source: Any) -> bool:
    return has_suffix(source, ".onnx") and Path(source).is_file()


class OnnxAdapter(NetworkAdapter):
    def network(self, examples: Any, stack: contextlib.ExitStack) -> Network:
        return _open(Path(self.source), examples)


def _open(path: Path, examples: Any) -> Network:
    model = _load(path)
    try:
        runner = OnnxRunner(path)
    except GraphError as error:
        has_maps = any(node.op_type == "ZipMap" for node in model.graph)
        hint = " A scikit-learn classifier needs zipmap=False." if has_maps else ""
        raise BuildError(f"{path} cannot be served: {error}.{hint}") from error
    for value in model.graph.inputs:
        if value.shape is None and not value.is_initializer():
            raise BuildError(f"Input '{value.name}' of {path} declares no shape. Export it with one.")
    calls = match_calls(examples, runner.inputs)
    notes = [] if calls else [MADE_UP]
    weights = [
        value.const_value for value in model.graph.initializers.values() if value.const_value is not None
    ]
    precision = coarsest(_WEIGHT_TYPES.get(tensor.dtype) for tensor in weights if tensor.size > 1)
    opset = opset_of(model)

    def exporters(limit: int | None) -> Sequence[Exporter]:
        wanted = limit or resolve_target(WIDEST).max_opset
        as_it_is = Exporter("none", lambda job: Export(_load(path)), converts=False)
        lowered = Exporter(
            f"none; lowered from opset {opset}", lambda job: Export(_load(path, wanted)), converts=False
        )
        return [as_it_is] if opset <= wanted else [lowered] if limit else [lowered, as_it_is]

    advice = "Export the model again with a lower opset, or choose a later target."
    calls = calls or [made_up_example(runner, runner.inputs, str(path))]
    is_small = sum(tensor.nbytes for tensor in weights) < _MOST_BYTES_TWICE
    rounded = with_other_rounding(lambda: _load(path)) if is_small else None
    network = Network(path.name, calls, runner, exporters, precision, {}, advice, runner.inputs, notes)
    return replace(network, rounded=lambda axes: rounded)


def _load(path: Path, opset: int | None = None) -> ir.Model:
    """Read the graph, lowered to `opset` if one is given. Weights in other files stay there."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # protobuf's DecodeError, mostly.
        with path.open("rb") as stream:
            pointer = stream.read(40).startswith(b"version https://git-lfs")
        cause = "it is a Git LFS pointer; run `git lfs pull`" if pointer else error
        raise BuildError(f"{path} is not an ONNX model: {cause}.") from error
    if not proto.graph.output:
        raise BuildError(f"{path} is not an ONNX model: it holds no graph with outputs.")
    if opset is not None:
        proto = _lowered(proto, opset)
    model = ir.from_proto(proto)
    _locate_weights(model, path)
    return passes.RemoveUnusedOpsetsPass()(model).model


def _lowered(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    with contextlib.suppress(Exception):
        return onnx.version_converter.convert_version(proto, opset)
    # The converter lacks most steps down, though most operators only gained element types on the way up.
    # Loading and the parity gate show whether that holds for this graph.
    for entry in (*proto.opset_import, *(entry for f in proto.functions for entry in f.opset_import)):
        if entry.domain in ("", "ai.onnx"):
            entry.version = min(entry.version, opset)
    return proto


def _locate_weights(model: ir.Model, path: Path) -> None:
    """Point external weights at their real files, which must lie beside the model or beside its link's target.

    The second is how the Hugging Face cache stores a model.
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
                        f"{path} keeps its weights in '{tensor.location}', which is not a file in its folder. "
                        "Put that file beside it."
                    )
                value.const_value = ir.ExternalTensor(
                    file, tensor.offset, tensor.length, tensor.dtype, shape=tensor.shape, name=str(value.name)
                )
