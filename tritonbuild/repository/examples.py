"""examples.json: the build's examples with the source model's answers, kept for replaying them later."""

import base64
import json
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.dtypes import MALFORMED, Tensors, dtype_name, from_bytes, to_bytes

EXAMPLES_FILE = "examples.json"
MAX_BYTES = 8_000_000


@dataclass(frozen=True)
class Example:
    inputs: Tensors
    outputs: Tensors


def write_examples(folder: Path, examples: Iterable[Example], unstable: Container[str] = ()) -> None:
    """Store the examples in a version's folder, leaving out those that would pass the size limit.

    `unstable` outputs differ from call to call, so they are not stored. The file is always written,
    since git and S3 would drop an ensemble's version folder if it were empty.
    """
    lines: list[str] = []
    room = MAX_BYTES
    for example in examples:
        if sum(a.nbytes for a in (*example.inputs.values(), *example.outputs.values())) < room:
            outputs = {name: array for name, array in example.outputs.items() if name not in unstable}
            line = json.dumps({"inputs": _pack(example.inputs), "outputs": _pack(outputs)})
            if len(line) <= room:
                lines.append(line)
                room -= len(line)
    (folder / EXAMPLES_FILE).write_bytes(("[\n" + ",\n".join(lines) + "\n]\n").encode())


def read_examples(folder: Path) -> list[Example]:
    path = folder / EXAMPLES_FILE
    try:
        stored = json.loads(path.read_bytes()) if path.is_file() else []
        return [Example(_unpack(example["inputs"]), _unpack(example["outputs"])) for example in stored]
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
