"""Examples from arguments, and answers as JSON or files."""

import base64
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild.client.reading import read_input
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.imports import attribute, import_file, split_reference
from tritonbuild.repository.dtypes import dtype_name


def read_examples(arguments: list[str]) -> list[Any] | None:
    """Each argument is one call, but a JSON list of objects or of strings is several, as a Python list is."""
    calls: list[Any] = []
    for argument in arguments:
        if reference := split_reference(argument):
            value = attribute(import_file(reference[0]), reference[1])
            value = value() if callable(value) else value
            several = isinstance(value, list)
        else:
            value = read_input(argument)
            several = isinstance(value, list) and bool(value) and isinstance(value[0], dict | str)
        calls += value if several else [value]
    return calls or None


def to_json(value: Any) -> Any:
    """An answer in JSON's types. Numbers that JSON lacks become text, and bytes become {"base64": …}."""
    if isinstance(value, np.ndarray | np.generic):
        if dtype_name(value.dtype) in ("FP16", "BF16", "FP32"):  # By their shortest spelling, not a double's.
            value = np.asarray(value).astype(np.float32).astype(str).astype(np.float64)
        return to_json(value.tolist())
    if frames.is_frame(value):
        return to_json(frames.records(value))
    if kinds.is_image(value):
        return to_json(kinds.encode(value, "image", 0).item())
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def write_answer(path: Path, outputs: dict[str, Any]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy" and len(outputs) > 1:
        raise TritonBuildError(
            f"The model has the outputs {', '.join(outputs)}, and .npy holds one. Use .npz."
        )
    try:
        if suffix == ".json":
            path.write_text(json.dumps(to_json(outputs), ensure_ascii=False) + "\n", encoding="utf-8")
            return
        arrays = {name: _storable(np.asarray(value)) for name, value in outputs.items()}
        with path.open("wb") as stream:
            np.save(stream, *arrays.values()) if suffix == ".npy" else np.savez(stream, **arrays)
    except OSError as error:
        raise TritonBuildError(f"Cannot write {path}: {error.strerror}.") from error


def _storable(array: Any) -> Any:
    """In a type that NumPy reads back without pickle or further packages."""
    if dtype_name(array.dtype) == "BF16":
        return array.astype(np.float32)
    plain = np.array(array.tolist()) if array.dtype.kind == "O" else array
    if plain.dtype.kind == "O":
        raise TritonBuildError(
            "An output holds Python objects, which a NumPy file cannot. Write a .json file."
        )
    return plain
