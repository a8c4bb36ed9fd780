"""Running the user's code in this process, through the backend's own conversions, to learn what it does."""

import contextlib
import copy
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, hooks, kinds, nesting
from tritonbuild._backends.python.arrays import Unfit, object_array
from tritonbuild._backends.python.interface import Interface
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.engines.python.describe import Side, describe_inputs, describe_outputs
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.parity.variants import variants
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import Signature, signature_to_json

# A stream may be endless, so each is followed only this far.
_MAX_PIECES = 1000
_MAX_SECONDS = 3


class Observed:
    """The loaded spec. Call it with tensors by name. For one of `examples`, it gets the user's own values.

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
        # Rows of text and tensors arrive as arrays by design. Other values should arrive as they are.
        self._given = {
            id(example): own
            for call, example in zip(code.calls, self.examples, strict=False)
            if call is not given and (own := _given_values(call, self.inputs))
        }
        if any(_has_own_index(v) for c in code.calls for v in _values(c)):
            self.notes.append("a frame's index stays with the client, so the spec sees rows numbered from 0")
        with _blaming(f"{code.description} fails to load"):
            self._hooks = hooks.Hooks(code.payload, model_dir, "cpu")
        self._interface = self._connect(Side("single", ()))
        results, yields = [], set()
        for number, example in enumerate(self.examples, 1):
            with _blaming(f"{code.description} fails on example {number}"):
                result = self._invoke(example)
                yields.add(isinstance(result, Iterator))
                results += self._first_pieces(result) if isinstance(result, Iterator) else [result]
        if len(yields) > 1 or not results:
            raise BuildError(
                f"{code.description} must either return its answer, or yield at least one piece of it."
            )
        self.streams = yields == {True}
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
    def has_given_values(self) -> bool:
        return bool(self._given)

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
        argument = self._interface.arguments({name: a.copy() for name, a in inputs.items()})
        given = self._given.get(id(inputs), {})
        renumbered = {p: v.reset_index(drop=True) for p, v in given.items() if _has_own_index(v)}

        def ask(values: dict["nesting.Path", Any]) -> Any:
            return self._hooks(
                nesting.substitute(argument, copy.deepcopy(values)) if values else argument, {}
            )

        result = ask({**given, **renumbered})
        # The answer's own index is the client's business. Its values must not depend on the frame's.
        return (
            _with_indices(ask(given), result) if renumbered and not isinstance(result, Iterator) else result
        )

    def _different_rows(self) -> Tensors:
        """The first example's first row, and a variant of it."""
        call = {}
        for spec in self.inputs.specs:
            row = self.examples[0][spec.name][:1]
            other = row
            if spec.kind:
                other = object_array(variants(list(row.flat), spec.kind)[:1] * row.size, row.shape)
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
        signature = Signature(self.inputs.specs, outputs.specs)
        return Interface(signature_to_json(signature), self.inputs.form, outputs.form)


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except TritonBuildError:
        raise
    except Exception as error:
        hint = " Only what `files` names is in model_dir." if isinstance(error, FileNotFoundError) else ""
        raise BuildError(f"{what}: {describe(error)}.{hint}") from error


def _given_values(call: Any, inputs: Side) -> dict["nesting.Path", Any]:
    """An example's frames, JSON values and images, by their places in the spec's argument."""
    found: dict[nesting.Path, Any] = {}
    for index, spec in enumerate(inputs.specs):
        paths: dict[str, nesting.Path] = {"single": (), "tuple": (index,), "dict": (spec.name,)}
        path = paths[inputs.form]
        value = call[path[0]] if path else call
        if spec.kind in ("json", "image") and spec.shape:
            value = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
        is_image = spec.kind == "image" and all(map(kinds.is_image, value if spec.shape else [value]))
        if spec.kind == "json" or is_image or frames.is_frame(value):
            found[path] = value
    return found


def _has_own_index(value: Any) -> bool:
    return frames.is_frame(value) and frames.has_own_index(value)


def _with_indices(result: Any, like: Any) -> Any:
    """A result whose frames have the indices of those in `like`."""
    own, others = (
        {path: leaf for path, leaf in nesting.leaves(value, frames.is_frame) if frames.is_frame(leaf)}
        for value in (result, like)
    )
    same = {
        p: leaf.set_axis(others[p].index)
        for p, leaf in own.items()
        if len(others.get(p, ())) == len(leaf) > 0
    }
    return nesting.substitute(result, same) if same else result


def _values(call: Any) -> Iterable[Any]:
    return call.values() if isinstance(call, dict) else call if isinstance(call, tuple) else [call]
