"""examples.json: the build's examples with the source model's answers, kept for replaying them later."""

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
MOST_REPLAYED = 64


@dataclass(frozen=True)
class Example:
    """A call with the source's answer, and what it takes to judge another answer without the source.

    Attributes:
        slack: By output, how far rounding moves each of the source's own values, where that passes the tolerance.
        scales: The usual size of each column and JSON field. Only the first example has them.
    """

    inputs: Tensors
    outputs: Tensors
    slack: Tensors = field(default_factory=dict)
    scales: Tensors = field(default_factory=dict)


def write_examples(folder: Path, examples: Iterable[Example], scales: Tensors) -> None:
    """Store the examples in a version's folder, leaving out those that would pass the size limit.

    The file is always written, since git and S3 would drop an ensemble's version folder if it were empty.
    """
    lines: list[str] = []
    room = MAX_BYTES
    for example in examples:
        if sum(a.nbytes for a in (*example.inputs.values(), *example.outputs.values())) < room:
            parts = {"inputs": _pack(example.inputs), "outputs": _pack(example.outputs)}
            if (size := len(json.dumps(parts))) <= room:
                extras = {"slack": example.slack, "scales": {} if lines else scales}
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
            f"{path} is damaged ({error}). Restore it, or build the model again."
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
