"""Running the user's code in this process, through the backend's own conversions, to learn what it does."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, hooks
from tritonbuild._backends.python.arrays import Unfit, object_array
from tritonbuild._backends.python.interface import Interface
from tritonbuild.builder.proof.variants import variants
from tritonbuild.builder.spec.describe import Side, describe_inputs, describe_outputs
from tritonbuild.builder.spec.source import Code
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.repository.dtypes import Tensors

# A stream may be endless, so each is followed only this far.
_MAX_PIECES = 1000
_MAX_SECONDS = 3


class Observed:
    """The loaded spec. Call it with tensors by name.

    For a spec that yields, a call returns each output's pieces laid end to end, which is enough to compare.

    Attributes:
        examples: The example calls, as tensors.
        streams: Whether it yields.
        seen: Every call that it has answered: the inputs, and the pieces of the answer.
    """

    def __init__(self, code: Code, model_dir: Path) -> None:
        given = describe_inputs(code.calls)
        self.inputs, self.examples = given.side, given.examples
        self.notes = list(code.notes)
        self.seen: list[tuple[Tensors, list[Tensors]]] = []
        self._limit: int | None = None
        if any(frames.is_frame(v) and frames.has_own_index(v) for c in code.calls for v in _values(c)):
            self.notes.append("a frame's index stays with the client, so the spec sees rows numbered from 0")
        with _blaming(f"{code.description} fails to load"):
            self._hooks = hooks.Hooks(code.payload, model_dir, "cpu")
        self._interface = self._connect(Side("single", ()))
        results, kinds = [], set()
        for number, example in enumerate(self.examples, 1):
            with _blaming(f"{code.description} fails on example {number}"):
                result = self._invoke(example)
                kinds.add(isinstance(result, Iterator))
                results += self._first_pieces(result) if isinstance(result, Iterator) else [result]
        if len(kinds) > 1 or not results:
            raise BuildError(
                f"{code.description} must either return its answer, or yield at least one piece of it."
            )
        self.streams = kinds == {True}
        first = next(iter(self.examples[0].values()))
        if not self.streams:
            with contextlib.suppress(Exception):  # Only different rows show that a list of lists is ragged.
                results.append(self._invoke(self._different_rows()))
        self.outputs = describe_outputs(results, len(first) if first.ndim else None)
        self._interface = self._connect(self.outputs)

    def __call__(self, inputs: Tensors) -> Tensors:
        result = self._invoke(inputs)
        try:
            pieces = self.limited(map(self._tensors, result)) if self.streams else [self._tensors(result)]
        except Unfit as error:
            raise BuildError(f"{error}.") from error
        finally:
            if self.streams:
                hooks.close(result)
        self.seen.append((inputs, pieces))
        return self.comparable(pieces)

    @property
    def is_cut_short(self) -> bool:
        """Whether some example's stream was longer than it was followed."""
        return self._limit is not None

    def limited(self, pieces: Iterable[Tensors]) -> list[Tensors]:
        return list(itertools.islice(pieces, self._limit or _MAX_PIECES))

    def comparable(self, pieces: Sequence[Tensors]) -> Tensors:
        if not self.streams:
            return pieces[0]
        names = [spec.name for spec in self.outputs.specs]
        return {
            name: np.concatenate([piece[name].ravel() for piece in pieces] or [np.empty(0)]) for name in names
        }

    def _invoke(self, inputs: Tensors) -> Any:
        # Copies, since the spec may write into its input.
        return self._hooks(self._interface.arguments({name: a.copy() for name, a in inputs.items()}), {})

    def _different_rows(self) -> Tensors:
        """The first example's first row, and a variant of it."""
        call = {}
        for spec in self.inputs.specs:
            row = self.examples[0][spec.name][:1]
            other = (
                object_array(variants(list(row.flat), spec.kind)[:1] * row.size, row.shape)
                if spec.kind
                else row
            )
            call[spec.name] = np.concatenate([row, other])
        return call

    def _tensors(self, result: Any) -> Tensors:
        return {name: array.copy() for name, array in self._interface.tensors(result).items()}

    def _first_pieces(self, result: Iterator[Any]) -> list[Any]:
        pieces: list[Any] = []
        start = 0.0
        for piece in result:
            start = time.monotonic() if not pieces else start
            pieces.append(piece)
            if len(pieces) >= _MAX_PIECES or time.monotonic() > start + _MAX_SECONDS:
                self._limit = min(len(pieces), self._limit or len(pieces))
                break
        hooks.close(result)
        return pieces

    def _connect(self, outputs: Side) -> Interface:
        signature = {
            "inputs": list(map(asdict, self.inputs.specs)),
            "outputs": list(map(asdict, outputs.specs)),
        }
        return Interface(signature, self.inputs.form, outputs.form)


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except TritonBuildError:
        raise
    except Exception as error:
        hint = " Only what `files` names is in model_dir." if isinstance(error, FileNotFoundError) else ""
        raise BuildError(f"{what}: {describe(error)}.{hint}") from error


def _values(call: Any) -> Iterable[Any]:
    return call.values() if isinstance(call, dict) else call if isinstance(call, tuple) else [call]
