"""Chooses the advice for a failed ONNX export, based on why it failed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from tritonbuild.builder.graph.onnx_graph import GraphError, ValueBranchError
from tritonbuild.builder.job import Job
from tritonbuild.errors import ParityError
from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import Tensors, dtype_name

_OTHER_FLOATS = {"BF16": "bfloat16", "FP16": "float16", "FP64": "float64"}


class OperatorError(GraphError):
    """The exporter has no ONNX equivalent for an operator."""


class TracingError(GraphError):
    """TensorFlow cannot trace the model's Python code into a graph."""


class Frozen(Enum):
    """How Python code used a tensor's value, which the tracer then treated as a constant."""

    BRANCH = auto()
    LOOP = auto()
    VALUE = auto()


_CODE_ERRORS = (OperatorError, TracingError, ValueBranchError)
_FROZEN_ADVICE = {
    Frozen.BRANCH: (
        "The model's Python code branches on a tensor{where}, and an export keeps only the path that one input "
        "takes. Rewrite the branch with torch.where or torch.cond."
    ),
    Frozen.LOOP: (
        "The model's Python code loops over a tensor{where}, and an export fixes the number of iterations. "
        "Replace the loop with tensor operations."
    ),
    Frozen.VALUE: (
        "The model converts a tensor to a Python or NumPy value{where}, and an export treats that value as a "
        "constant. Use torch operations instead."
    ),
}


@dataclass
class ExportAdvice:
    """What is known about a source model that decides the advice if none of its exports can be used.

    Attributes:
        to_float32: The sentence that says how to convert this kind of model to float32.
        can_be_python: Whether this kind of model can be served with `format="python"`.
        weights: The Triton names of the float types that its weights and layers use.
        is_from_hub: Whether it is the network of a Hugging Face model, whose code is not the user's.
        opset: For an ONNX file, the opset that it uses.
        frozen: The source lines at which torch's tracer treated a tensor's value as a constant.
    """

    to_float32: str
    can_be_python: bool
    weights: set[str | None] = field(default_factory=set)
    is_from_hub: bool = False
    opset: int | None = None
    frozen: dict[str, Frozen] = field(default_factory=dict)
    _types: set[str | None] = field(default_factory=set)
    _ranks: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def recording(self, run: Run) -> Run:
        """Wrap the source model to record the types of its inputs and outputs, and the ranks of its outputs."""

        def recorded(inputs: Tensors) -> Tensors:
            outputs = run(inputs)
            self._types.update(dtype_name(array.dtype) for array in (*inputs.values(), *outputs.values()))
            for name, array in outputs.items():
                self._ranks[name].add(array.ndim)
            return outputs

        return recorded

    @property
    def supports_python_format(self) -> bool:
        """The Python backend has no BF16 tensors, and each of its outputs must always have the same rank."""
        has_fixed_ranks = all(len(ranks) == 1 for ranks in self._ranks.values())
        return self.can_be_python and "BF16" not in self._types and has_fixed_ranks

    def after(self, failures: Sequence[Exception], job: Job) -> str:
        """Return the advice for the errors that the export attempts ended with."""
        fixes = [] if self.is_from_hub else list(self._fixes(failures))
        if self.opset and job.serving.target and self.opset > job.serving.target.max_opset:
            fixes.append(
                f"Export the model again with opset {job.serving.target.max_opset} or lower, or choose a later "
                "Triton release with `tb.build(target=...)`."
            )
        if self.supports_python_format:
            fixes.append(f"To serve the model without exporting it, use {job.python_format_advice()}.")
        return " ".join(fixes)

    def _fixes(self, failures: Sequence[Exception]) -> Iterator[str]:
        is_wrong = any(isinstance(error, ParityError) for error in failures)
        # The tracer also freezes harmless values, so they explain only an export whose outputs are wrong.
        frozen = self.frozen if is_wrong else {}
        has_type_error = any(map(is_type_error, failures))
        has_other_cause = frozen or any(isinstance(error, _CODE_ERRORS) for error in failures)
        # The exporters themselves also fail on bfloat16, with errors that have no type of their own.
        if has_type_error or ("BF16" in self.weights and not has_other_cause):
            yield self.for_types()
        has_branch = any(isinstance(error, ValueBranchError) for error in failures)
        for kind, text in _FROZEN_ADVICE.items():
            lines = [line for line, own in frozen.items() if own is kind]
            if lines or (kind is Frozen.BRANCH and has_branch and not frozen):
                yield text.format(where=f" ({'; '.join(lines[:3])})" if lines else "")
        if any(isinstance(error, TracingError) for error in failures):
            yield (
                "An export needs a model that tf.function can trace. Replace Python and NumPy code that reads "
                "tensor values, such as `.numpy()`, with TensorFlow operations."
            )
        if any(isinstance(error, OperatorError) for error in failures):
            yield "Replace the unsupported operator with operations that ONNX supports."

    def for_types(self) -> str:
        """The advice for a graph that ONNX Runtime rejects because of an operator's element type."""
        for dtype, name in _OTHER_FLOATS.items():
            if dtype in self.weights | self._types:
                return (
                    f"The model uses {name}, which ONNX Runtime does not support for many operators on the CPU. "
                    f"{self.to_float32}"
                )
        return (
            "ONNX Runtime does not support this operator for the type of its inputs. Cast them to float32 in the "
            "model, or to int64 if they must be integers."
        )


def is_type_error(error: Exception) -> bool:
    """Whether ONNX Runtime rejected a graph because it cannot run an operator on that element type."""
    cause = error.__cause__
    if not isinstance(error, GraphError) or not type(cause).__module__.startswith("onnxruntime"):
        return False
    # The first means that no kernel exists for the type. The second means that ONNX does not allow the type.
    return type(cause).__name__ == "NotImplemented" or "Type Error" in str(cause)
