"""examples.json: the build's examples with the source model's answers, kept for replaying them later."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.repository.dtypes import Tensors, dtype_name, from_bytes, to_bytes

EXAMPLES_FILE = "examples.json"
MAX_BYTES = 8_000_000


@dataclass(frozen=True)
class Example:
    inputs: Tensors
    outputs: Tensors


def write_examples(folder: Path, examples: Iterable[Example]) -> None:
    """Store the examples in a version's folder, leaving out those that would pass the size limit."""
    lines: list[str] = []
    room = MAX_BYTES
    for example in examples:
        if sum(a.nbytes for a in (*example.inputs.values(), *example.outputs.values())) < room:
            line = json.dumps({"inputs": _pack(example.inputs), "outputs": _pack(example.outputs)})
            if len(line) <= room:
                lines.append(line)
                room -= len(line)
    if lines:
        (folder / EXAMPLES_FILE).write_bytes(("[\n" + ",\n".join(lines) + "\n]\n").encode())


def read_examples(folder: Path) -> list[Example]:
    path = folder / EXAMPLES_FILE
    stored = json.loads(path.read_bytes()) if path.is_file() else []
    return [Example(_unpack(example["inputs"]), _unpack(example["outputs"])) for example in stored]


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
