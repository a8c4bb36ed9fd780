"""Reads and writes examples.json, which stores a build's examples and the source model's outputs for replay."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.dtypes import MALFORMED, Tensors, dtype_name, from_bytes, to_bytes

EXAMPLES_FILE = "examples.json"
MAX_BYTES = 8_000_000
MAX_REPLAYED = 64


@dataclass(frozen=True)
class Example:
    """A request, the source model's outputs, and the data needed to check other outputs without the source model.

    Attributes:
        allowance: The rounding allowance: for each output, how far rounding can move each of the source model's values.
            It is stored only for outputs in which that exceeds the tolerance.
        scales: The usual magnitude of each column and JSON field. Only the first example stores them.
    """

    inputs: Tensors
    outputs: Tensors
    allowance: Tensors = field(default_factory=dict)
    scales: Tensors = field(default_factory=dict)


def write_examples(folder: Path, examples: Iterable[Example], scales: Tensors) -> None:
    """Store the examples in a version's folder, leaving out any that would exceed the size limit.

    The file is always written, because git and S3 would drop an ensemble's version folder if it were empty.
    """
    lines: list[str] = []
    room = MAX_BYTES
    for example in examples:
        if sum(a.nbytes for a in (*example.inputs.values(), *example.outputs.values())) < room:
            parts = {"inputs": _pack(example.inputs), "outputs": _pack(example.outputs)}
            if (size := len(json.dumps(parts))) <= room:
                extras = {"slack": example.allowance, "scales": {} if lines else scales}
                lines.append(json.dumps({**parts, **{key: _pack(own) for key, own in extras.items() if own}}))
                room -= size
    (folder / EXAMPLES_FILE).write_bytes(("[\n" + ",\n".join(lines) + "\n]\n").encode())


def read_examples(folder: Path) -> list[Example]:
    path = folder / EXAMPLES_FILE
    try:
        stored = json.loads(path.read_bytes()) if path.is_file() else []
        return [
            Example(
                *map(_unpack, (own["inputs"], own["outputs"], own.get("slack", {}), own.get("scales", {})))
            )
            for own in stored
        ]
    except MALFORMED as error:
        raise TritonBuildError(
            f"The stored examples in {path} are damaged ({error}). Restore the file, or remove the folder "
            f"{folder.parent} and build the model again."
        ) from error


def _pack(tensors: Tensors) -> dict[str, Any]:
    return {
        name: {
            "dtype": dtype_name(array.dtype),
            "shape": array.shape,
            "base64": base64.b64encode(to_bytes(array)).decode(),
        }
        for name, array in tensors.items()
    }


def _unpack(packed: dict[str, Any]) -> Tensors:
    return {
        name: from_bytes(base64.b64decode(t["base64"]), t["dtype"], t["shape"]) for name, t in packed.items()
    }
