"""Reads examples from command-line arguments, and writes outputs as JSON or files."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tritonbuild.client.reading import read_input
from tritonbuild.client.writing import to_json
from tritonbuild.errors import ExampleError, TritonBuildError
from tritonbuild.host.imports import attribute, import_file, split_reference
from tritonbuild.repository.dtypes import dtype_name
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)

_Built = TypeVar("_Built")


def build_with_examples(arguments: list[str], build: Callable[..., _Built]) -> _Built:
    """Call `build` with the examples that the command-line arguments name.

    A JSON list of records is ambiguous. It is several examples for code that takes one record, and one example
    for code that takes a list. Only running the code shows which it is.
    """
    separate: list[Any] = []
    whole: list[Any] = []
    for argument in arguments:
        if reference := split_reference(argument):
            value = attribute(import_file(reference[0]), reference[1])
            value = value() if callable(value) else value
            calls = value if isinstance(value, list) else [value]
            separate, whole = separate + calls, whole + calls
        else:
            value = read_input(argument)
            separate += value if _is_list_of(value, dict | str) else [value]
            whole.append(value)
    try:
        return build(examples=separate or None)
    except ExampleError as first:
        if list(map(id, whole)) == list(map(id, separate)):
            raise
        logger.info("Trying the whole list as one example")
        try:
            return build(examples=whole)
        except ExampleError as second:
            raise ExampleError(
                "The examples contain a JSON list, and the model accepts neither its items nor the whole list.\n"
                f"With each item as an example: {first}\nWith the whole list as one example: {second}\n"
                "To pass another kind of value, such as a DataFrame, define it in a file and use `-e file.py:name`."
            ) from second


def takes_one_record(signature: Signature, value: Any) -> bool:
    """Whether `value` is a list of records, and the model is one that `build` would give them to separately."""
    if not _is_list_of(value, dict):
        return False
    takes_json = [(spec.kind, len(spec.shape)) for spec in signature.inputs] == [("json", 0)]
    return takes_json or set(value[0]) == {spec.name for spec in signature.inputs}


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def write_outputs(path: Path, outputs: dict[str, Any]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy" and len(outputs) > 1:
        raise TritonBuildError(
            f"The model has several outputs ({', '.join(outputs)}), but a .npy file can store only one. "
            f"Use --output {path.with_suffix('.npz')}."
        )
    try:
        if suffix == ".json":
            path.write_text(json.dumps(to_json(outputs), ensure_ascii=False) + "\n", encoding="utf-8")
            return
        arrays = {name: _storable(name, np.asarray(value)) for name, value in outputs.items()}
        with path.open("wb") as stream:
            np.save(stream, *arrays.values()) if suffix == ".npy" else np.savez(stream, **arrays)
    except OSError as error:
        raise TritonBuildError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from error


def _storable(name: str, array: Any) -> Any:
    """Convert an array to a dtype that NumPy can load without pickle or extra packages."""
    if dtype_name(array.dtype) == "BF16":
        return array.astype(np.float32)
    plain = np.array(array.tolist()) if array.dtype.kind == "O" else array
    if plain.dtype.kind == "O":
        raise TritonBuildError(
            f"Output '{name}' contains Python objects, which a NumPy file cannot store. Use a .json file for --output."
        )
    return plain
