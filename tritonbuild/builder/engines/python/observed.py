"""Runs the user's code in this process and records its outputs, using the same conversions as the backend."""

import contextlib
import copy
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.common.sequences import Position, Sequences
from tritonbuild._backends.python import frames, hooks, kinds, nesting
from tritonbuild._backends.python.arrays import ConversionError, object_array
from tritonbuild._backends.python.interface import Interface
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.engines.python.describe import Side, describe_inputs, describe_outputs
from tritonbuild.errors import BuildError, ExampleError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.parity.variants import variants
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import Signature, signature_to_json

DATA_FILE_ADVICE = (
    "Add data files to the model with `tb.build(files=...)`, and open them inside the folder `model_dir` that "
    "`load` receives."
)

# A stream may be endless, so reading stops at these limits.
_MAX_CHUNKS = 1000
_MAX_SECONDS = 3


class Observed:
    """A loaded spec, which is called with a dict of named tensors.

    When it is called with one of `examples`, the spec receives the user's original values instead of decoded ones.
    For a spec that yields, a call returns the chunks of each output flattened and concatenated, which is enough
    for comparing them. For a spec that takes `sequence`, a call without a position is a sequence by itself.

    Attributes:
        examples: The examples as tensors.
        streams: Whether the spec yields its output in chunks.
        seen: The inputs and the output chunks of every successful call.
    """

    def __init__(self, code: Code, model_dir: Path, alone: Position | None = None) -> None:
        """`alone` is the position of a request that is a sequence by itself."""
        self.alone, self._sequences = alone, Sequences()
        given = describe_inputs(code.calls, code.payload.get("by_name", False))
        self.inputs, self.examples = given.side, given.examples
        self._originals = given.examples  # These must stay alive, because `_given` has their ids.
        self.notes = list(code.notes)
        self.seen: list[tuple[Tensors, list[Tensors]]] = []
        self._limit: int | None = None
        # Text and tensors reach the spec as arrays by design. Other values should reach it unchanged.
        self._given = {
            id(example): own
            for call, example in zip(code.calls, self.examples, strict=False)
            if call is not given and (own := _given_values(call, self.inputs))
        }
        if any(_has_own_index(v) for c in code.calls for v in _values(c)):
            self.notes.append(
                "a DataFrame's index is not sent to the server, so the spec sees rows numbered from 0"
            )
        with _as_build_error(f"{code.description} fails to load"):
            self._hooks = hooks.Hooks(code.payload, model_dir, "cpu")
        self._interface = self._create_interface(Side("single", ()))
        results, yields = [], set()
        read_as = ", ".join(map(str, self.inputs.specs))
        # The outputs take their types from the first result, which must be that of an example with every input.
        for number, example in sorted(enumerate(self.examples, 1), key=lambda pair: -len(pair[1])):
            with _as_build_error(
                f"{code.description} fails on example {number} (read as {read_as})", ExampleError, code.notes
            ):
                result = self._invoke(example)
                yields.add(isinstance(result, Iterator))
                results += self._first_chunks(result) if isinstance(result, Iterator) else [result]
        if len(yields) > 1:
            raise BuildError(
                f"{code.description} returns its output for some examples and yields it for others. Change it to "
                "always return or to always yield."
            )
        if not results:
            raise BuildError(
                f"{code.description} does not yield anything for the examples. Provide an example for which it "
                "yields at least one chunk."
            )
        self.streams = yields == {True}
        first = next(iter(self.fullest.values()))
        if not self.streams:
            # A list of lists can only be recognized as ragged if the input has rows that differ.
            with contextlib.suppress(Exception):
                results.append(self._invoke(self._different_rows()))
        self.outputs = describe_outputs(results, len(first) if first.ndim else None)
        self._interface = self._create_interface(self.outputs)

    def __call__(self, inputs: Tensors, position: Position | None = None) -> Tensors:
        result = self._invoke(inputs, position)
        try:
            chunks = self.limited(map(self._tensors, result)) if self.streams else [self._tensors(result)]
        except ConversionError as error:
            raise BuildError(f"{error}.") from error
        finally:
            if self.streams:
                hooks.close(result)
        self.seen.append((inputs, chunks))
        return self.comparable(chunks)

    @property
    def fullest(self) -> Tensors:
        """The first example that has every input."""
        return max(self.examples, key=len)

    @property
    def has_given_values(self) -> bool:
        return bool(self._given)

    @property
    def is_truncated(self) -> bool:
        """Whether the stream for any example reached a limit, and so was not read to its end."""
        return self._limit is not None

    def limited(self, chunks: Iterable[Tensors]) -> list[Tensors]:
        return list(itertools.islice(chunks, self._limit or _MAX_CHUNKS))

    def comparable(self, chunks: Sequence[Tensors]) -> Tensors:
        if not self.streams:
            return chunks[0]
        names = [spec.name for spec in self.outputs.specs]
        return {
            name: np.concatenate([chunk[name].ravel() for chunk in chunks] or [np.empty(0)]) for name in names
        }

    def _invoke(self, inputs: Tensors, position: Position | None = None) -> Any:
        # Pass copies, because the spec may modify its input.
        argument = self._interface.arguments({name: a.copy() for name, a in inputs.items()})
        given = self._given.get(id(inputs), {})
        renumbered = {p: v.reset_index(drop=True) for p, v in given.items() if _has_own_index(v)}

        def run(values: dict["nesting.Path", Any]) -> Any:
            value = nesting.substitute(argument, copy.deepcopy(values)) if values else argument
            return self._hooks(value, {}, self.alone and self._sequences.enter(position or self.alone))

        result = run({**given, **renumbered})
        # The client restores the index of the result, so ignore it. The values must not depend on the input's index.
        return (
            _with_indices(run(given), result) if renumbered and not isinstance(result, Iterator) else result
        )

    def _different_rows(self) -> Tensors:
        """Return a batch of two rows: the first row of the first example, and a variant of that row."""
        call = {}
        for spec in self.inputs.specs:
            row = self.fullest[spec.name][:1]
            other = row
            if spec.kind:
                other = object_array(variants(list(row.flat), spec.kind)[:1] * row.size, row.shape)
            call[spec.name] = np.concatenate([row, other])
        return call

    def _tensors(self, result: Any) -> Tensors:
        return {name: array.copy() for name, array in self._interface.tensors(result).items()}

    def _first_chunks(self, result: Iterator[Any]) -> list[Any]:
        chunks: list[Any] = []
        start = 0.0
        for chunk in result:
            start = time.monotonic() if not chunks else start
            chunks.append(chunk)
            if len(chunks) >= _MAX_CHUNKS or time.monotonic() > start + _MAX_SECONDS:
                self._limit = min(len(chunks), self._limit or len(chunks))
                break
        hooks.close(result)
        return chunks

    def _create_interface(self, outputs: Side) -> Interface:
        signature = Signature(self.inputs.specs, outputs.specs)
        return Interface(signature_to_json(signature), self.inputs.form, outputs.form)


@contextlib.contextmanager
def _as_build_error(
    what: str, kind: type[BuildError] = BuildError, notes: Sequence[str] = ()
) -> Iterator[None]:
    """Turn an exception from the user's code into a `BuildError` whose message starts with `what`.

    `notes` are the choices that the build has made so far, which may be the cause.
    """
    try:
        yield
    except TritonBuildError:
        raise
    except Exception as error:
        hint = f" {DATA_FILE_ADVICE}" if isinstance(error, FileNotFoundError) else ""
        hint += "".join(f" Note that {note}." for note in notes)
        raise kind(f"{what}: {describe(error)}.{hint}") from error


def _given_values(call: Any, inputs: Side) -> dict["nesting.Path", Any]:
    """Return the DataFrames, JSON values and images in an example, by their path in the spec's argument."""
    found: dict[nesting.Path, Any] = {}
    for index, spec in enumerate(inputs.specs):
        paths: dict[str, nesting.Path] = {"single": (), "tuple": (index,), "dict": (spec.name,)}
        path = paths[inputs.form]
        if inputs.form == "dict" and spec.name not in call:
            continue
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
    """Return `result` with the index of each DataFrame replaced by that of the matching DataFrame in `like`."""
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
