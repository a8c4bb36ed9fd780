"""Exports with tf2onnx, through the same interface as the other exporters."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import tensorflow as tf
from onnx_ir.passes import common as passes

from tritonbuild._backends.python import nesting
from tritonbuild.builder.engines.network import Export, Exporter, ExportJob
from tritonbuild.builder.examples import name_outputs
from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.canonical import put_in_canonical_form
from tritonbuild.builder.graph.editor import GraphEditor
from tritonbuild.builder.graph.exact_sums import make_sums_exact
from tritonbuild.builder.graph.guards import index_guards
from tritonbuild.builder.graph.onnx_graph import GraphError
from tritonbuild.builder.sources.advice import OperatorError, TracingError
from tritonbuild.builder.sources.callee import Callee
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import require
from tritonbuild.host.quiet import is_debugging, quiet_logging
from tritonbuild.parity.axes import Axes
from tritonbuild.repository.dtypes import Tensors, dtype_name

logger = logging.getLogger(__name__)

_OPSET = 18  # The highest opset that tf2onnx writes.


class FlatFunction:
    """Wraps a callable as a function from named tensors to named tensors.

    Attributes:
        source: The object that owns the weights and the lookup tables.
    """

    def __init__(self, source: Any, callee: Callee) -> None:
        self.source = source
        self.notes = list(callee.notes)
        self._callee = callee

    def __call__(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        args, kwargs = self._callee.layout(tensors)
        found = list(nesting.leaves(self._callee.function(*args, **kwargs), tf.is_tensor))
        if len(self._callee.outputs) == len(found):
            found = [((name,), leaf) for name, (_, leaf) in zip(self._callee.outputs, found, strict=True)]
        # TensorFlow returns a signature's outputs in an order that changes from load to load.
        if isinstance(self._callee.function, tf.types.experimental.ConcreteFunction):
            found.sort(key=lambda pair: [(len(str(key)), str(key)) for key in pair[0]])
        named = name_outputs(found, tf.is_tensor, list(tensors), self.notes)
        for name, tensor in named.items():
            if isinstance(tensor, tf.RaggedTensor | tf.SparseTensor):
                raise BuildError(
                    f"Output '{name}' is a {type(tensor).__name__}, but Triton supports only dense tensors. "
                    "Convert it in the model, with `.to_tensor()` if it is ragged or `tf.sparse.to_dense` if it "
                    "is sparse."
                )
        return {name: tf.convert_to_tensor(tensor) for name, tensor in named.items()}

    def run(self, inputs: Tensors) -> Tensors:
        with quietly():
            return as_arrays(self({name: tf.constant(array) for name, array in inputs.items()}))


def as_arrays(outputs: Mapping[str, Any]) -> Tensors:
    arrays = {
        name: np.array(tensor.numpy(), object if tensor.dtype == tf.string else None)
        for name, tensor in outputs.items()
    }
    for name, array in arrays.items():
        if dtype_name(array.dtype) is None:
            raise BuildError(
                f"Output '{name}' has the type {array.dtype}, which Triton does not support. Convert it in the "
                "model to a supported type, such as float32."
            )
    return arrays


def tensor_specs(sample: Tensors, axes: Axes) -> dict[str, Any]:
    """The specs to trace with. They have placeholder names, because TensorFlow would alter the real input names."""
    return {
        name: tf.TensorSpec(
            [None if label else size for size, label in zip(array.shape, axes.labels[name], strict=True)],
            tf.string if array.dtype.kind == "O" else tf.as_dtype(array.dtype),
            f"tritonbuild_input_{index}",
        )
        for index, (name, array) in enumerate(sample.items())
    }


def exporters(flat: FlatFunction, limit: int | None) -> list[Exporter]:
    require("tf2onnx", "tensorflow")
    opset = min(_OPSET, limit or _OPSET)
    return [Exporter("tf2onnx", partial(_export, flat, opset), opset)]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Run TensorFlow on the CPU, and hide its output unless debug logging is on.

    A GPU would round to TF32, and return zeros for an invalid index. stderr is redirected because TensorFlow's
    C++ code writes directly to it, for example for each probe that the model rejects.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(quiet_logging())
        if not is_debugging():
            stack.callback(os.close, stderr := os.dup(2))
            stack.callback(os.dup2, stderr, 2)
            os.dup2(stack.enter_context(Path(os.devnull).open("wb")).fileno(), 2)
        stack.enter_context(tf.device("/cpu:0"))
        yield


def _export(flat: FlatFunction, opset: int, job: ExportJob) -> Export:
    specs = tensor_specs(job.sample, job.axes)

    def positional(*tensors: Any) -> list[Any]:
        outputs = flat(dict(zip(specs, tensors, strict=True)))
        return [outputs[name] for name in job.outputs]

    traced = None
    try:
        with quietly():
            traced = tf.function(positional).get_concrete_function(*specs.values())
            placeholders = [tensor.name for tensor in traced.inputs[: len(specs)]]
            model = ir.from_proto(_convert(flat.source, traced, placeholders, opset))
    except Exception as error:
        logger.debug("The exporter failed", exc_info=True)
        raise (TracingError if traced is None else GraphError)(_cause(error)) from error
    _fill_in_operators(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    onnx_graph.strip_metadata(model)
    onnx_graph.name_interface(model, placeholders, job.sample, job.outputs)
    put_in_canonical_form(model)
    onnx_graph.declare_inputs(model, job.sample, job.axes)
    make_sums_exact(model)
    return Export(model, guards=index_guards(model) if job.guarded else ())


def _convert(source: Any, traced: Any, inputs: Sequence[str], opset: int) -> onnx.ModelProto:
    """Like `tf2onnx.convert.from_function`, but also converts lookup tables, which that function leaves empty."""
    from tf2onnx import optimizer, tf_loader, tfonnx

    outputs = [tensor.name for tensor in traced.outputs]
    frozen, tables = tf_loader.from_trackable(source, traced, list(inputs), outputs, False)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
        converted = tfonnx.process_tf_graph(
            graph,
            # Keep unsupported operators in the graph, so that the error can name them.
            continue_on_error=True,
            opset=opset,
            input_names=list(inputs),
            output_names=outputs,
            initialized_tables=tables,
        )
        return optimizer.optimize_graph(converted).make_model("")


def _fill_in_operators(model: ir.Model) -> None:
    """Rewrite the operators that tf2onnx did not convert, and raise an error that names any that remain."""
    missing = set()
    for node in list(model.graph.all_nodes()):
        if node.domain or onnx.defs.has(node.op_type, onnx_graph.opset_of(model)):
            continue
        if node.op_type not in ("Erfc", "Expm1", "Log1p"):
            missing.add(node.op_type)
            continue
        edit, x = GraphEditor(node), node.inputs[0]
        one = edit.add("CastLike", np.float32(1), x)
        if node.op_type == "Erfc":  # GELU uses Erfc.
            edit.replace_with(edit.add("Sub", one, edit.add("Erf", x)))
        elif node.op_type == "Expm1":
            edit.replace_with(edit.add("Sub", edit.add("Exp", x), one))
        else:
            edit.replace_with(edit.add("Log", edit.add("Add", x, one)))
    if missing:
        noun = "operator" if len(missing) == 1 else "operators"
        raise OperatorError(f"tf2onnx cannot convert the TensorFlow {noun} {', '.join(sorted(missing))}")


def _cause(error: BaseException) -> str:
    """Extract the message, without the traceback that Autograph prepends or the arguments that Keras appends."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).split("Arguments received by")[0]
    if "in user code:" in text:
        text = re.split(r"^ +\w*Error: ", text, flags=re.MULTILINE)[-1]
    return " ".join(text.split())[:400].rstrip(".") or type(error).__name__
