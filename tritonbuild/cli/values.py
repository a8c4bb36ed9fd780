"""Inputs from files and arguments, and answers as JSON or files."""

import base64
import json
import math
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import decode_typed_text, read_typed_text
from tritonbuild.host.imports import attribute, import_file, split_reference
from tritonbuild.repository.dtypes import dtype_name

_TEXT_SUFFIXES = (".txt",)


def read_input(argument: str) -> Any:
    """One call's input: a .json, .npy, .npz or .txt file, any other file as bytes, "-", or JSON itself."""
    if argument == "-":
        return _from_request(
            parse_json(decode_typed_text(sys.stdin.buffer.read(), "standard input"), "standard input")
        )
    path = Path(argument)
    if not _is_file(path):
        if argument.lstrip()[:1] in (*'[{"-0123456789', "") and path.suffix.lower() not in (
            ".json",
            ".npy",
            ".npz",
        ):
            return _from_request(parse_json(argument, "the argument"))
        raise TritonBuildError(
            f"There is no file {argument}. To pass text itself, quote it as JSON: '\"text\"'."
        )
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _from_request(parse_json(read_typed_text(path), argument))
    if suffix in (".npy", ".npz"):
        return _read_numpy(path)
    return read_typed_text(path).removesuffix("\n") if suffix in _TEXT_SUFFIXES else path.read_bytes()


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


def parse_json(text: str, origin: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise TritonBuildError(
            f"{origin} is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}. "
            "JSON is one value, with double quotes and without comments or trailing commas."
        ) from error
    except (RecursionError, ValueError) as error:
        raise TritonBuildError(f"{origin} cannot be read: {error}.") from error


def to_json(value: Any) -> Any:
    """An answer in JSON's types. Numbers that JSON lacks become text, and bytes become {"base64": …}."""
    if isinstance(value, np.ndarray | np.generic):
        if dtype_name(value.dtype) in ("FP16", "BF16", "FP32"):  # By their shortest spelling, not a double's.
            value = np.asarray(value).astype(np.float32).astype(str).astype(np.float64)
        return to_json(value.tolist())
    if frames.is_frame(value):
        return [json.loads(row) for row in frames.encode(value, frames.schema_of(value))]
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


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # JSON too long to be a file's name.
        return False


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key '{key}' is there twice")
        found[key] = value
    return found


def _from_request(value: Any) -> Any:
    """The tensors of a request in Triton's own JSON form. Any other value is returned as it is."""
    tensors = value.get("inputs") if isinstance(value, dict) else None
    fields = {"name", "shape", "data"}
    if (
        not tensors
        or not isinstance(tensors, list)
        or not all(isinstance(t, dict) and fields <= set(t) for t in tensors)
    ):
        return value
    try:
        return {t["name"]: np.array(t["data"], dtype=object).reshape(t["shape"]).tolist() for t in tensors}
    except (ValueError, TypeError) as error:
        raise TritonBuildError(f"A tensor's data does not fill its shape: {error}.") from error


def _read_numpy(path: Path) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            arrays = dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise TritonBuildError(
            f"{path} is not a NumPy file of plain arrays. Write it with numpy.save or numpy.savez, with "
            "no arrays of objects."
        ) from error
    by_position = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    return tuple(arrays.values()) if by_position else arrays
