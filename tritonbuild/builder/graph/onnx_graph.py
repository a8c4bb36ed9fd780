"""Preparing an ONNX graph for Triton: setting its inputs, outputs and versions, and saving it."""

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
# Protobuf copies inline weights several times to read or write a file, whereas external weights are streamed.
MAX_INLINE_BYTES = 256 << 20
# Smaller constants always stay in the main file, because shape inference cannot read external data.
MIN_EXTERNAL_BYTES = 4096


class GraphError(Exception):
    """An exported graph cannot be used, although a different exporter may succeed.

    The message is a clause without a final period, which the caller includes in a longer error or a note.
    """


class ValueBranchError(GraphError):
    """The model's Python code branches on the values in a tensor."""


def opset_of(model: ir.Model) -> int:
    """Return the opset version that a runtime must support to load the model."""
    imports = model.opset_imports
    return max(imports.get("", imports.get("ai.onnx", 1)), ML_OPSETS.get(imports.get("ai.onnx.ml", 0), 1))


def lower_ir_version(model: ir.Model, limit: int) -> None:
    """Lower the model's IR version to `limit`, or to the minimum that its opset requires if that is higher.

    Exporters write the newest IR version that their ONNX library knows, which older runtimes reject.
    """
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset_of(model))], True)
    model.ir_version = min(model.ir_version, max(limit, needed))


def strip_metadata(model: ir.Model) -> None:
    """Remove the exporter's metadata, which contains stack traces with local paths."""
    passes.ClearMetadataAndDocStringPass()(model)
    for graph in model.graphs():
        for value in (*graph.inputs, *graph.initializers.values(), *(v for n in graph for v in n.outputs)):
            value.metadata_props.clear()


def name_interface(
    model: ir.Model, placeholders: Sequence[str], sample: Tensors, outputs: Sequence[str]
) -> None:
    """Rename the graph's inputs to the keys of `sample`, and its outputs to `outputs`, both by position.

    `placeholders` are the names that the exporter used for the inputs.
    """
    graph = model.graph
    if len(graph.outputs) != len(outputs):
        raise GraphError(
            f"the exported graph has {len(graph.outputs)} outputs, but the source model returns {len(outputs)}"
        )
    found = {value.name: value for value in graph.inputs}
    inputs = []
    for placeholder, array in zip(placeholders, sample.values(), strict=True):
        # The tracer drops unused inputs, but clients will still send them.
        unused = ir.Value(name=placeholder, type=ir.TensorType(ir.DataType.from_numpy(array.dtype)))
        inputs.append(found.get(placeholder, unused))
    graph.inputs[:] = inputs
    for index, value in enumerate(graph.outputs):
        # A value has only one name, so copy an output that is also an input, a constant or an earlier output.
        if value.producer() is None or value in graph.outputs[:index]:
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
                f"input '{value.name}' has type {value.dtype} in the exported graph, but "
                f"{dtype_name(array.dtype)} in the examples"
            )
        for axis, label in enumerate(axes.labels[value.name]):
            if label is not None and value.shape is not None and value.shape.is_static(axis):
                raise GraphError(
                    f"axis {axis} of input '{value.name}' should be dynamic, but the exported graph only accepts "
                    f"size {array.shape[axis]}"
                )
            own = label if label in axes.stated else f"{value.name}_{axis}"
            dims.append(array.shape[axis] if label is None else own or "")
        value.shape = ir.Shape(dims)


def declare_outputs(model: ir.Model, results: Sequence[Tensors], batches: Sequence[int] | None) -> None:
    """Correct the declared output shapes to match `results`, the outputs of the source model.

    `batches` has the batch size of each result, or is None if the model has no batch axis.
    """
    for value in model.graph.outputs:
        assert value.name is not None
        seen = [result[value.name].shape for result in results]
        if len({len(shape) for shape in seen}) > 1:
            shapes = " and ".join(
                str(list(shape)) for shape in {len(shape): shape for shape in seen}.values()
            )
            raise GraphError(
                f"output '{value.name}' has the shapes {shapes} for different inputs, but Triton requires a fixed "
                "number of axes. If the model calls `squeeze()` without an axis, specify the axis to remove"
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
    """Save the model into an empty folder. Large weights go into a separate file next to the graph."""
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    path = folder / MODEL_FILE
    if sum(tensor.nbytes for tensor in weights if tensor is not None) > MAX_INLINE_BYTES:
        ir.save(model, path, external_data=WEIGHTS_FILE, size_threshold_bytes=MIN_EXTERNAL_BYTES)
    else:
        ir.save(ir.external_data.load_to_model(model), path)
    return path


def pin_output_shapes(path: Path, inferred: dict[str, tuple[int, ...]]) -> None:
    """Write the output sizes that ONNX Runtime inferred into the saved graph.

    The output `dims` in the config must match those that the server's ONNX Runtime reports. The server may have
    an older version, which infers fewer sizes than the one used for the build.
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
