"""PyTorch's two ONNX exporters, behind one flat interface."""

import contextlib
import io
import logging
import numbers
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
import torch

from tritonbuild._backends.python import nesting
from tritonbuild._backends.python.arrays import as_array
from tritonbuild.builder.calls import name_outputs
from tritonbuild.builder.engines.network import Export, Exporter, ExportJob
from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.exact_sums import make_sums_exact
from tritonbuild.builder.graph.guards import index_guards, size_guard
from tritonbuild.builder.graph.onnx_graph import GraphError, ValueBranchError
from tritonbuild.builder.graph.optimize import optimize
from tritonbuild.builder.sources.binding import Arrange
from tritonbuild.builder.sources.pytorch.checks import Guarded, record_frozen
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import require
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array, Tensors, dtype_name

logger = logging.getLogger(__name__)

_NATIVE_OPSET = 18  # What the dynamo exporter writes without converting, and release 23.03 on reads.
_LATER_OPSET = 20  # The tracer's last. It adds operators such as AffineGrid and 5-D GridSample.
_LONGEST_SUSPECT = 4096  # A longer probe would cost too much.
# With these, a TorchScript module may count an index from the end.
_FROM_THE_END = re.compile(r"aten::(index|index_put_?|take|Int)\(")


class FlatModule(torch.nn.Module):  # type: ignore[misc]
    """A module as a function from tensors to tensors, which is all that ONNX can express."""

    def __init__(self, model: Any, inputs: list[str], arrange: Arrange, notes: list[str]) -> None:
        """`arrange` makes the model's args and kwargs from tensors by name. Findings are added to `notes`."""
        super().__init__()
        self.model = model
        self.training = False
        self._inputs, self._arrange, self._notes = inputs, arrange, notes

    def train(self, mode: bool = True) -> "FlatModule":
        return self  # The tracer sets the mode, which an exported program refuses.

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(_as_tensor(leaf) for _, leaf in self._call(tensors) if _is_output(leaf))

    def run(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            found = self._call([to_tensor(inputs[name]) for name in self._inputs])
        arrays = {}
        for name, leaf in name_outputs(found, _is_output, self._inputs, self._notes).items():
            dtype_of(tensor := _as_tensor(leaf), f"Output '{name}'")
            arrays[name] = as_array(tensor).copy()
        return arrays

    def _call(self, tensors: Sequence[Any]) -> list[tuple["nesting.Path", Any]]:
        args, kwargs = self._arrange(dict(zip(self._inputs, tensors, strict=True)))
        return list(nesting.leaves(self.model(*args, **kwargs), torch.is_tensor))


def to_tensor(array: Array) -> Any:
    """A copy, since a model may write into its input."""
    if array.dtype == NUMPY_TYPES["BF16"]:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


def dtype_of(tensor: Any, subject: str) -> str:
    if tensor.dtype == torch.bfloat16:
        return "BF16"
    with contextlib.suppress(TypeError):
        if name := dtype_name(torch.empty(0, dtype=tensor.dtype).numpy().dtype):
            return name
    fix = " Use torch.view_as_real." if tensor.dtype.is_complex else ""
    raise BuildError(f"{subject} is {tensor.dtype}, a type that Triton does not have.{fix}")


def exporters(flat: FlatModule, limit: int | None) -> list[Exporter]:
    """Both exporters at the widest opset, and then at a later one where the target allows it."""
    require("onnxscript", "torch")
    opsets = [min(_NATIVE_OPSET, limit or _NATIVE_OPSET)]
    if (limit or _LATER_OPSET) >= _LATER_OPSET:
        opsets.append(_LATER_OPSET)
    ways = {"dynamo": _dynamo, "tracer": _tracer}
    if isinstance(flat.model, torch.jit.ScriptModule):  # There is no Python code for dynamo to follow.
        del ways["dynamo"]
    return [
        Exporter(name, partial(way, flat, opset), opset) for opset in opsets for name, way in ways.items()
    ]


def _dynamo(flat: FlatModule, opset: int, job: ExportJob) -> Export:
    shapes = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis, label in enumerate(job.axes.labels[name]) if label}
        for name in job.sample
    )
    guarded = Guarded(flat, job)
    with _exporting():
        program = torch.onnx.export(
            guarded,
            tuple(map(to_tensor, job.sample.values())),
            dynamo=True,
            dynamic_shapes=(shapes,) if any(shapes) else None,
            opset_version=opset,
            optimize=False,
            verbose=logger.isEnabledFor(logging.DEBUG),
        )
        optimize(program.model)
    placeholders = [value.name for value in program.model.graph.inputs]
    guards = guarded.take_guards(program.model)
    model = _finish(program.model, placeholders, job)
    suspects, notes, limits = _assumed_ranges(program.exported_program, job)
    guards += [size_guard(model, *limit) for limit in limits if job.guarded]
    return Export(model, notes, suspects, guards=guards)


def _tracer(flat: FlatModule, opset: int, job: ExportJob) -> Export:
    placeholders = [f"tritonbuild_input_{index}" for index in range(len(job.sample))]
    dynamic = {
        placeholder: {
            axis: f"{placeholder}_{axis}" for axis, label in enumerate(job.axes.labels[name]) if label
        }
        for placeholder, name in zip(placeholders, job.sample, strict=True)
    }
    path = job.scratch / "traced.onnx"  # A file, because only then can the weights pass 2 GB.
    tensors = tuple(map(to_tensor, job.sample.values()))
    guarded, is_script = Guarded(flat, job), isinstance(flat.model, torch.jit.ScriptModule)
    frozen: dict[str, None] = {}
    with _exporting():
        warnings.showwarning = partial(record_frozen, frozen)
        # A TorchScript module keeps its control flow, but only where it is not called from Python.
        module = torch.jit.trace(flat, tensors, check_trace=False) if is_script else guarded
        torch.onnx.export(
            module,
            tensors,
            str(path),
            dynamo=False,
            input_names=placeholders,
            dynamic_axes=dynamic,
            opset_version=opset,
        )
    model = ir.load(path)
    guards = guarded.take_guards(model)
    _finish(model, placeholders, job)
    if is_script and job.guarded and not _FROM_THE_END.search(str(module.inlined_graph)):
        guards = index_guards(model)  # Its calls do not pass through Python, where they could be watched.
    return Export(model, frozen_at=list(frozen), guards=guards)


def _finish(model: ir.Model, placeholders: Sequence[str], job: ExportJob) -> ir.Model:
    onnx_graph.strip_metadata(model)
    onnx_graph.name_interface(model, placeholders, job.sample, job.outputs)
    onnx_graph.declare_inputs(model, job.sample, job.axes)
    make_sums_exact(model)
    return model


def _assumed_ranges(
    program: Any, job: ExportJob
) -> tuple[dict[str, list[int]], list[str], list[tuple[str, int, int]]]:
    """Sizes just outside those that the export is valid for, notes, and each input's axis with its limit.

    A branch or an assertion on a length narrows the range silently.
    """
    nodes = {node.name: node for node in program.graph.nodes if node.op == "placeholder"}
    suspects: dict[str, list[int]] = {}
    notes, limits = [], []
    for name, placeholder in zip(job.sample, program.graph_signature.user_inputs, strict=True):
        for axis, size in enumerate(nodes[placeholder].meta["val"].shape):
            label = job.axes.labels[name][axis]
            assumed = (
                program.range_constraints.get(size.node.expr) if isinstance(size, torch.SymInt) else None
            )
            if label is None or assumed is None:
                continue
            if assumed.lower > 2:
                suspects.setdefault(label, []).append(int(assumed.lower) - 1)
            if assumed.upper < _LONGEST_SUSPECT:
                suspects.setdefault(label, []).append(int(assumed.upper) + 1)
                limits.append((name, axis, int(assumed.upper)))
            elif assumed.upper < 2**31 - 2:
                notes.append(f"the export assumes at most {assumed.upper} along axis {axis} of '{name}'")
    return suspects, notes, limits


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Keep the exporter's noise for debug logging, and reduce its failure to the cause."""
    with contextlib.ExitStack() as stack:
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        stack.enter_context(torch.no_grad())
        if not logger.isEnabledFor(logging.DEBUG):
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)  # torch's loggers have handlers of their own.
            # The tracer prints the whole graph from C++ when it fails.
            stack.enter_context(mock.patch.object(torch._C, "_jit_onnx_log", create=True))
        try:
            yield
        except Exception as error:
            logger.debug("The exporter failed", exc_info=True)
            raise _explained(error) from error
        finally:
            for warning in caught:
                logger.debug("%s: %s", warning.category.__name__, warning.message)


def _explained(error: BaseException) -> GraphError:
    while error.__cause__ is not None:
        error = error.__cause__
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    if "data-dependent" in text:  # Inside torch.cond, a branch has no exception type of its own.
        return ValueBranchError("the model's Python code branches on the values in a tensor")
    first = " ".join(text.split("\n\n")[0].splitlines()[:2])
    return GraphError(re.sub(r"\s+", " ", first)[:400].rstrip(".") or type(error).__name__)


def _is_output(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | numbers.Real | torch.SymInt | torch.SymFloat)


def _as_tensor(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return leaf
    whole = torch.int64 if isinstance(leaf, int | torch.SymInt) else None
    dtype = torch.bool if isinstance(leaf, bool) else whole
    return torch.scalar_tensor(leaf, dtype=dtype)
