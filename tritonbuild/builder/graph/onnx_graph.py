"""Giving an ONNX graph the interface and the versions that Triton needs, and saving it."""

from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.checks.onnx_header import ML_OPSETS
from tritonbuild.parity.axes import Axes
from tritonbuild.repository.dtypes import Tensors, dtype_name
from tritonbuild.repository.signature import BATCH

MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "model.onnx.data"
_MAX_INLINE_BYTES = 1 << 30  # A protobuf message ends at 2 GB.


class GraphError(Exception):
    """This export cannot be used. Another exporter may do better."""


class ValueBranchError(GraphError):
    """The model's Python code takes a path that depends on the values in a tensor."""


def opset_of(model: ir.Model) -> int:
    """The opset that a runtime must know to load the model."""
    imports = model.opset_imports
    return max(imports.get("", imports.get("ai.onnx", 1)), ML_OPSETS.get(imports.get("ai.onnx.ml", 0), 1))


def lower_ir_version(model: ir.Model, limit: int) -> None:
    """Exporters stamp their library's newest IR version. Stamp `limit`, or what the opset needs."""
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset_of(model))], True)
    model.ir_version = min(model.ir_version, max(limit, needed))


def strip_metadata(model: ir.Model) -> None:
    """Drop the exporter's notes, which hold stack traces with local paths."""
    passes.ClearMetadataAndDocStringPass()(model)
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(v for n in graph for v in n.outputs)):
            value.metadata_props.clear()


def name_interface(
    model: ir.Model, placeholders: Sequence[str], sample: Tensors, outputs: Sequence[str]
) -> None:
    """Name the inputs, which the exporter knew as `placeholders`, after `sample`, and the outputs in order."""
    graph = model.graph
    if len(graph.outputs) != len(outputs):
        raise GraphError(f"the graph has {len(graph.outputs)} outputs where the source has {len(outputs)}")
    found = {value.name: value for value in graph.inputs}
    inputs = []
    for placeholder, array in zip(placeholders, sample.values(), strict=True):
        # The tracer drops an input that nothing reads, but callers will still send it.
        unused = ir.Value(name=placeholder, type=ir.TensorType(ir.DataType.from_numpy(array.dtype)))
        inputs.append(found.get(placeholder, unused))
    graph.inputs[:] = inputs
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:  # It cannot have two names.
            copy = ir.node("Identity", [value])
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.append(copy)
            graph.outputs[index] = copy.outputs[0]
    wanted = dict(zip([*graph.inputs, *graph.outputs], [*sample, *outputs], strict=True))
    reserved = set(wanted.values())
    for part in model.graphs():
        for value in [*part.inputs, *part.initializers.values(), *(v for n in part for v in n.outputs)]:
            if value.name in reserved and value not in wanted:
                value.name = f"{value.name}__inner"
    for value, name in wanted.items():
        value.name = name


def declare_inputs(model: ir.Model, sample: Tensors, axes: Axes) -> None:
    for value in model.graph.inputs:
        assert value.name is not None
        array, dims = sample[value.name], list[int | str]()
        if value.dtype != ir.DataType.from_numpy(array.dtype):
            raise GraphError(
                f"input '{value.name}' is {value.dtype} in the graph, not {dtype_name(array.dtype)}"
            )
        for axis, label in enumerate(axes.labels[value.name]):
            if label is not None and value.shape is not None and value.shape.is_static(axis):
                raise GraphError(
                    f"the model fixes axis {axis} of input '{value.name}' at {array.shape[axis]}"
                )
            own = label if label in axes.stated else f"{value.name}_{axis}"
            dims.append(array.shape[axis] if label is None else own or "")
        value.shape = ir.Shape(dims)


def declare_outputs(model: ir.Model, answers: Sequence[Tensors], batches: Sequence[int] | None) -> None:
    """Correct the outputs' declared shapes by the source's answers, at these batch sizes if it has any."""
    for value in model.graph.outputs:
        assert value.name is not None
        seen = [answer[value.name].shape for answer in answers]
        if len({len(shape) for shape in seen}) > 1:
            shapes = " and ".join(
                str(list(shape)) for shape in {len(shape): shape for shape in seen}.values()
            )
            raise GraphError(
                f"output '{value.name}' has shapes {shapes}, and Triton needs one number of axes. "
                "A `squeeze()` without an axis does this"
            )
        declared = value.shape if value.shape is not None and len(value.shape) == len(seen[0]) else None
        dims: list[int | str] = []
        for axis, sizes in enumerate(zip(*seen, strict=True)):
            if declared is not None and set(sizes) == {declared[axis]}:
                dims.append(sizes[0])
            else:
                dims.append(BATCH if axis == 0 and list(sizes) == batches else f"{value.name}_{axis}")
        value.shape = ir.Shape(dims)


def save(model: ir.Model, folder: Path) -> Path:
    """Write the model into an empty folder: one file, or with its weights in a second where they are large."""
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    path = folder / MODEL_FILE
    if sum(tensor.nbytes for tensor in weights if tensor is not None) > _MAX_INLINE_BYTES:
        # Shape inference reads small constants, and cannot where they are in another file.
        ir.save(model, path, external_data=WEIGHTS_FILE, size_threshold_bytes=4096)
    else:
        ir.save(ir.external_data.load_to_model(model), path)
    return path


def pin_output_shapes(path: Path, inferred: dict[str, tuple[int, ...]]) -> None:
    """Write the sizes that ONNX Runtime infers into the saved graph.

    A config must repeat the output dims that the server's ONNX Runtime reports, and an older one may
    infer less than ours.
    """
    proto = onnx.load(path, load_external_data=False)
    for output in proto.graph.output:
        for dim, size in zip(output.type.tensor_type.shape.dim, inferred[output.name], strict=False):
            if size != -1:
                dim.dim_value = size
    path.write_bytes(proto.SerializeToString())


def output_shapes(model: ir.Model) -> dict[str, tuple[int, ...]]:
    return {str(value.name): shape_of(value) for value in model.graph.outputs}


def shape_of(value: ir.Value) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) and size >= 0 else -1 for size in value.shape or ())
