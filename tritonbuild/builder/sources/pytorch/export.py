"""A common interface to PyTorch's two ONNX exporters: dynamo and the TorchScript tracer."""

import contextlib
import io
import logging
import numbers
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
import torch

from tritonbuild._backends.python import nesting
from tritonbuild._backends.python.arrays import as_array
from tritonbuild.builder.engines.network import Export, Exporter, ExportJob
from tritonbuild.builder.examples import name_outputs
from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.exact_sums import make_sums_exact
from tritonbuild.builder.graph.guards import index_guards, size_guard
from tritonbuild.builder.graph.onnx_graph import GraphError, ValueBranchError
from tritonbuild.builder.graph.optimize import optimize
from tritonbuild.builder.graph.reading import read_model
from tritonbuild.builder.sources.advice import Frozen, OperatorError
from tritonbuild.builder.sources.binding import Arrange
from tritonbuild.builder.sources.pytorch.checks import Guarded, record_frozen
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import require
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array, Tensors, dtype_name

logger = logging.getLogger(__name__)

# The dynamo exporter writes this opset without conversion. Triton 23.03 and later load it.
_NATIVE_OPSET = 18
_LATER_OPSET = 20  # The tracer's highest opset. It adds operators such as AffineGrid and 5-D GridSample.
_MAX_PROBE_LENGTH = 4096  # A longer probe would be too expensive.
# With these operators, a TorchScript module may validly use negative indices.
_FROM_THE_END = re.compile(r"aten::(index|index_put_?|take|Int)\(")
_OPERATOR_ERRORS = ("DispatchError", "UnsupportedOperatorError")  # Those of dynamo and of the tracer.


class FlatModule(torch.nn.Module):  # type: ignore[misc]
    """Wraps a module as a function from flat tensors to flat tensors, which is all that ONNX can express."""

    def __init__(self, model: Any, inputs: list[str], arrange: Arrange, notes: list[str]) -> None:
        """`arrange` creates the model's args and kwargs from named tensors. Report notes are appended to `notes`."""
        super().__init__()
        self.model = model
        self.training = False
        self._inputs, self._arrange, self._notes = inputs, arrange, notes

    def train(self, mode: bool = True) -> "FlatModule":
        return self  # The tracer calls train(), which an exported program does not support.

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
    """Copy the array, because a model may modify its input in place."""
    if array.dtype == NUMPY_TYPES["BF16"]:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


def dtype_of(tensor: Any, subject: str) -> str:
    if tensor.dtype == torch.bfloat16:
        return "BF16"
    with contextlib.suppress(TypeError):
        if name := dtype_name(torch.empty(0, dtype=tensor.dtype).numpy().dtype):
            return name
    fix = (
        "Convert it to real numbers with torch.view_as_real."
        if tensor.dtype.is_complex
        else "Convert it to float32 with `.float()`, which for a weight is `model.float()`."
    )
    raise BuildError(f"{subject} has the type {tensor.dtype}, which Triton does not support. {fix}")


def exporters(flat: FlatModule, frozen: dict[str, Frozen], limit: int | None) -> list[Exporter]:
    """Both exporters at the most widely supported opset, and then at a later opset if the target allows it.

    The tracer adds to `frozen` each source line at which it treats a tensor's value as a constant.
    """
    require("onnxscript", "torch")
    opsets = [min(_NATIVE_OPSET, limit or _NATIVE_OPSET)]
    if (limit or _LATER_OPSET) >= _LATER_OPSET:
        opsets.append(_LATER_OPSET)
    methods: dict[str, Callable[..., Export]] = {"dynamo": _dynamo, "tracer": partial(_tracer, frozen)}
    if isinstance(flat.model, torch.jit.ScriptModule):  # TorchScript has no Python code for dynamo to trace.
        del methods["dynamo"]
    return [
        Exporter(name, partial(method, flat, opset), opset)
        for opset in opsets
        for name, method in methods.items()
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


def _tracer(all_frozen: dict[str, Frozen], flat: FlatModule, opset: int, job: ExportJob) -> Export:
    placeholders = [f"tritonbuild_input_{index}" for index in range(len(job.sample))]
    dynamic = {
        placeholder: {
            axis: f"{placeholder}_{axis}" for axis, label in enumerate(job.axes.labels[name]) if label
        }
        for placeholder, name in zip(placeholders, job.sample, strict=True)
    }
    path = job.scratch / "traced.onnx"  # The weights can exceed 2 GB only when the tracer writes to a file.
    tensors = tuple(map(to_tensor, job.sample.values()))
    guarded, is_script = Guarded(flat, job), isinstance(flat.model, torch.jit.ScriptModule)
    frozen: dict[str, Frozen] = {}
    with _exporting():
        warnings.showwarning = partial(record_frozen, frozen)
        # Tracing preserves a TorchScript module's control flow, but exporting it from a Python wrapper does not.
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
    all_frozen.update(frozen)
    model = ir.from_proto(read_model(path))
    ir.external_data.set_base_dir(model.graph, job.scratch)
    guards = guarded.take_guards(model)
    _finish(model, placeholders, job)
    if is_script and job.guarded and not _FROM_THE_END.search(str(module.inlined_graph)):
        guards = index_guards(model)  # TorchScript calls bypass Python, so `Watch` cannot see them.
    # A loop over a tensor fixes a size and not a value, which the probes at other sizes detect.
    frozen_at = [line for line, kind in frozen.items() if kind is not Frozen.LOOP]
    return Export(model, frozen_at=frozen_at, guards=guards)


def _finish(model: ir.Model, placeholders: Sequence[str], job: ExportJob) -> ir.Model:
    onnx_graph.strip_metadata(model)
    onnx_graph.name_interface(model, placeholders, job.sample, job.outputs)
    onnx_graph.declare_inputs(model, job.sample, job.axes)
    make_sums_exact(model)
    return model


def _assumed_ranges(
    program: Any, job: ExportJob
) -> tuple[dict[str, list[int]], list[str], list[tuple[str, int, int]]]:
    """Find the size ranges that dynamo assumed. A branch or an assertion on a length narrows them silently.

    Returns the sizes just outside those ranges by axis label, notes for the report, and an (input, axis, maximum)
    for each upper limit.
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
            if assumed.upper < _MAX_PROBE_LENGTH:
                suspects.setdefault(label, []).append(int(assumed.upper) + 1)
                limits.append((name, axis, int(assumed.upper)))
            elif assumed.upper < 2**31 - 2:
                notes.append(
                    f"the export assumes that axis {axis} of input '{name}' has a size of at most {assumed.upper}"
                )
    return suspects, notes, limits


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Hide the exporter's output unless debug logging is on, and reduce a failure to its root cause."""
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
    kind = OperatorError if type(error).__name__ in _OPERATOR_ERRORS else GraphError
    return kind(re.sub(r"\s+", " ", first)[:400].rstrip(".") or type(error).__name__)


def _is_output(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | numbers.Real | torch.SymInt | torch.SymFloat)


def _as_tensor(leaf: Any) -> Any:
    if torch.is_tensor(leaf):
        return leaf
    whole = torch.int64 if isinstance(leaf, int | torch.SymInt) else None
    dtype = torch.bool if isinstance(leaf, bool) else whole
    return torch.scalar_tensor(leaf, dtype=dtype)
