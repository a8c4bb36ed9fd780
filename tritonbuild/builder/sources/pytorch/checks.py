"""Keeping the checks that torch and a module's Python code make on their input, which exporters drop."""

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
from tritonbuild.repository.dtypes import Tensors

_FIRST_INTEGERS = ("embedding", "embedding_bag", "one_hot")
_THIRD_ARGUMENT = (
    "gather",
    "index_add",
    "index_copy",
    "index_reduce",
    "index_select",
    "scatter",
    "scatter_add",
    "scatter_reduce",
)
_BETWEEN = (__file__, torch.overrides.__file__)


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees a module's torch calls.

    Attributes:
        checks: What is the matter, a tensor that holds a True where it is, and the line if it is about a branch.
        branches: By line, which ways the branches on a tensor's value went.
    """

    def __init__(self, guarded: Mapping[str, set[bool]] | None = None) -> None:
        """`guarded` are the `branches` of a plain run. While tracing, sizes are tensors too, and they are not."""
        super().__init__()
        self._guarded = guarded or {}
        self.checks: list[tuple[str, Any, str | None]] = []
        self.branches: dict[str, set[bool]] = defaultdict(set)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if torch.compiler.is_dynamo_compiling():  # Inside torch.cond, from where no tensor may leave.
            return result
        name = getattr(function, "__name__", "").partition(".")[0]
        if name != "__bool__":
            self.checks += [(*check, None) for check in _checks(name.rstrip("_"), args, kwargs)]
        elif site := calling_line():
            self.branches[site].add(result)
            if self._guarded.get(site) == {result}:
                about = f"it takes another branch at {site} than the examples do"
                self.checks.append((about, ~args[0].bool() if result else args[0].bool(), site))
        return result


class Guarded(torch.nn.Module):  # type: ignore[misc]
    """A `FlatModule` with a further output for each check that it makes on its input."""

    def __init__(self, flat: Any, job: ExportJob) -> None:
        super().__init__()
        self.flat, self.training = flat, False
        self._seen: dict[int, Watch] = {}
        plain = self._watch(job.sample) if job.guarded else Watch()
        self._branches = plain.branches if plain.checks or plain.branches else None
        checks: list[tuple[str, str | None]] = []
        # Not a list in an attribute, which torch.export would put back as it was.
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
        """Remove those outputs from the exported graph."""
        extra = [model.graph.outputs.pop() for _ in self._checks()][::-1]
        given = depending_on(model.graph, model.graph.inputs)
        return [
            Guard(about, broken, partial(self._turns, site), site)
            for (about, site), broken in zip(self._checks(), extra, strict=True)
            if broken in given
        ]

    def _watch(self, call: Tensors) -> Watch:
        if id(call) not in self._seen:
            with Watch() as self._seen[id(call)]:
                self.flat.run(call)
        return self._seen[id(call)]

    def _turns(self, site: str | None, call: Tensors) -> bool:
        """Whether the call takes another branch at this line than the export did."""
        return bool(site and self._branches and self._watch(call).branches[site] - self._branches[site])


def calling_line() -> str | None:
    """The line that is calling torch, unless it is torch's own."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename in _BETWEEN or frame.f_globals["__name__"] == "warnings"):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename.startswith(str(Path(torch.__file__).parent)):
        return None
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"


def record_frozen(lines: dict[str, None], message: Any, *details: Any) -> None:
    """As `warnings.showwarning`: note the line at which the tracer took a tensor's value for a constant."""
    starts = ("Converting a tensor to a Python", "Converting a tensor to a NumPy", "Iterating over a tensor")
    if str(message).startswith(starts) and (line := calling_line()):
        lines[line] = None


def _checks(name: str, args: Any, kwargs: Any) -> Iterator[tuple[str, Any]]:
    if name in _FIRST_INTEGERS:
        index, *offsets = (
            a for a in (*args, *kwargs.values()) if torch.is_tensor(a) and not a.is_floating_point()
        )
        yield NEGATIVE_INDEX, index < 0
        if offsets:
            yield "the first offset is not 0", offsets[0][:1] != 0
            yield "an offset is past the end", offsets[0] > index.shape[0]
        classes = (
            kwargs.get("num_classes", args[-1] if len(args) > 1 else None) if name == "one_hot" else None
        )
        if isinstance(classes, int) and classes > 0:
            yield f"a class is {classes} or more", index >= classes
    elif name in _THIRD_ARGUMENT:
        yield NEGATIVE_INDEX, (kwargs["index"] if "index" in kwargs else args[2]) < 0
    elif name == "_pack_padded_sequence" and torch.is_tensor(args[1]):
        yield "a length is less than 1", args[1] < 1
    elif name == "repeat_interleave" and len(args) > 1 and torch.is_tensor(args[1]):
        yield "a number of repeats is negative", args[1] < 0
    elif name in ("_assert", "_assert_async") and args and torch.is_tensor(args[0]):
        yield "it fails an assertion of the model", ~args[0].bool()
