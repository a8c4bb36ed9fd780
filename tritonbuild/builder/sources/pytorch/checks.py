"""Preserves the input checks that torch and a module's Python code perform, which the exporters would drop."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from tritonbuild.builder.engines.network import ExportJob
from tritonbuild.builder.graph.dataflow import depending_on
from tritonbuild.builder.graph.guards import NEGATIVE_INDEX, Guard
from tritonbuild.builder.sources.advice import Frozen
from tritonbuild.repository.dtypes import Tensors

_INDEX_IS_FIRST_INTEGER = ("embedding", "embedding_bag", "one_hot")
_INDEX_IS_THIRD_ARGUMENT = (
    "gather",
    "index_add",
    "index_copy",
    "index_reduce",
    "index_select",
    "scatter",
    "scatter_add",
    "scatter_reduce",
)
_TRACER_WARNINGS = {
    "Converting a tensor to a Python boolean": Frozen.BRANCH,
    "Converting a tensor to a Python": Frozen.VALUE,
    "Converting a tensor to a NumPy": Frozen.VALUE,
    "Iterating over a tensor": Frozen.LOOP,
}
_TORCH_FOLDER = str(Path(torch.__file__).parent)
_SKIPPED_FILES = (__file__, torch.overrides.__file__)


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Records the torch calls that a module makes.

    Attributes:
        checks: For each input check, a description of the problem, a tensor that contains True if the problem
            occurs, and the source line if the check guards a branch.
        branches: For each source line that branches on a tensor's value, the outcomes that were seen.
    """

    def __init__(self, guarded: Mapping[str, set[bool]] | None = None) -> None:
        """`guarded` is the `branches` of an untraced run, and only those branches get a check.

        During tracing, sizes are tensors too, so a branch on a size would look like a branch on a value.
        """
        super().__init__()
        self._guarded = guarded or {}
        self.checks: list[tuple[str, Any, str | None]] = []
        self.branches: dict[str, set[bool]] = defaultdict(set)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if torch.compiler.is_dynamo_compiling():  # This is inside torch.cond, where tensors must not escape.
            return result
        name = getattr(function, "__name__", "").partition(".")[0]
        if name != "__bool__":
            self.checks += [(*check, None) for check in _checks(name.rstrip("_"), args, kwargs)]
        elif site := calling_line():
            self.branches[site].add(result)
            if self._guarded.get(site) == {result}:
                about = f"the input takes a different branch at {site} than the examples do"
                self.checks.append((about, ~args[0].bool() if result else args[0].bool(), site))
        return result


class Guarded(torch.nn.Module):  # type: ignore[misc]
    """Wraps a `FlatModule`, and adds one output for each input check that it performs."""

    def __init__(self, flat: Any, job: ExportJob) -> None:
        super().__init__()
        self.flat, self.training = flat, False
        self._seen: dict[int, Watch] = {}
        plain = self._watch(job.sample) if job.guarded else Watch()
        self._branches = plain.branches if plain.checks or plain.branches else None
        checks: list[tuple[str, str | None]] = []
        # The list is kept in a closure, because torch.export would restore a list attribute to its earlier state.
        self._checks = lambda: checks

    def train(self, mode: bool = True) -> "Guarded":
        return self

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        if self._branches is None:
            return self.flat(*tensors)
        with Watch(self._branches) as watch:
            outputs = self.flat(*tensors)
        self._checks()[:] = [(about, site) for about, _, site in watch.checks]
        return (*outputs, *(broken for _, broken, _ in watch.checks))

    def take_guards(self, model: ir.Model) -> list[Guard]:
        """Remove the check outputs from the exported graph, and return those that depend on an input as guards."""
        extra = [model.graph.outputs.pop() for _ in self._checks()][::-1]
        given = depending_on(model.graph, model.graph.inputs)
        return [
            Guard(about, broken, partial(self._takes_other_branch, site), site)
            for (about, site), broken in zip(self._checks(), extra, strict=True)
            if broken in given
        ]

    def _watch(self, call: Tensors) -> Watch:
        if id(call) not in self._seen:
            with Watch() as self._seen[id(call)]:
                self.flat.run(call)
        return self._seen[id(call)]

    def _takes_other_branch(self, site: str | None, call: Tensors) -> bool:
        """Whether these inputs take a different branch at this line than the export did."""
        return bool(site and self._branches and self._watch(call).branches[site] - self._branches[site])


def calling_line() -> str | None:
    """The source line that is calling torch, or None if that line is inside torch."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename in _SKIPPED_FILES or frame.f_globals["__name__"] == "warnings"):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename.startswith(_TORCH_FOLDER):
        return None
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"


def record_frozen(lines: dict[str, Frozen], message: Any, _: Any, file: str, number: int, *rest: Any) -> None:
    """A `warnings.showwarning` that records each line where the tracer treated a tensor's value as a constant."""
    kind = next((kind for start, kind in _TRACER_WARNINGS.items() if str(message).startswith(start)), None)
    line = calling_line()
    if kind is Frozen.LOOP and not file.startswith(_TORCH_FOLDER):
        line = f"{Path(file).name}, line {number}"  # torch's `__iter__` warns, so the caller is one frame up.
    if kind and line:
        lines.setdefault(line, kind)


def _checks(name: str, args: Any, kwargs: Any) -> Iterator[tuple[str, Any]]:
    if name in _INDEX_IS_FIRST_INTEGER:
        index, *offsets = (
            a for a in (*args, *kwargs.values()) if torch.is_tensor(a) and not a.is_floating_point()
        )
        yield NEGATIVE_INDEX, index < 0
        if offsets:
            yield "the first offset is not 0", offsets[0][:1] != 0
            yield "an offset is past the end of the indices", offsets[0] > index.shape[0]
        classes = (
            kwargs.get("num_classes", args[-1] if len(args) > 1 else None) if name == "one_hot" else None
        )
        if isinstance(classes, int) and classes > 0:
            yield f"a class index is {classes} or more", index >= classes
    elif name in _INDEX_IS_THIRD_ARGUMENT:
        yield NEGATIVE_INDEX, (kwargs["index"] if "index" in kwargs else args[2]) < 0
    elif name == "_pack_padded_sequence" and torch.is_tensor(args[1]):
        yield "a sequence length is less than 1", args[1] < 1
    elif name == "repeat_interleave" and len(args) > 1 and torch.is_tensor(args[1]):
        yield "a number of repeats is negative", args[1] < 0
    elif name in ("_assert", "_assert_async") and args and torch.is_tensor(args[0]):
        yield "the input fails an assertion in the model", ~args[0].bool()
