"""Inputs from files and arguments."""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import MAX_TYPED_BYTES, decode_typed_text, read_typed_text


def read_input(argument: str) -> Any:
    """One call's input: a .json, .npy, .npz or .txt file, any other file as bytes, "-", or JSON itself."""
    if argument == "-":
        text = decode_typed_text(sys.stdin.buffer.read(MAX_TYPED_BYTES + 1), "standard input")
        return _from_request(parse_json(text, "standard input"))
    path = Path(argument)
    suffix = path.suffix.lower()
    if not _is_file(path):
        starts_as_json = argument.lstrip()[:1] in (*'[{"-0123456789', "")
        if starts_as_json and suffix not in (".json", ".npy", ".npz"):
            return _from_request(parse_json(argument, "the argument"))
        raise TritonBuildError(
            f"There is no file {argument}. To pass text itself, quote it as JSON: '\"text\"'."
        )
    if suffix == ".json":
        return _from_request(parse_json(read_typed_text(path), argument))
    if suffix in (".npy", ".npz"):
        return _read_numpy(path)
    return read_typed_text(path).removesuffix("\n") if suffix == ".txt" else path.read_bytes()


def read_calls(path: Path) -> list[Any]:
    """Many calls: one for each line of a .jsonl or .txt file, item of a JSON list, or file of a folder."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return [
            read_input(str(file)) for file in sorted(path.iterdir()) if file.is_file() and file.name[0] != "."
        ]
    if not _is_file(path):
        raise TritonBuildError(
            f"There is no file {path}. Inputs are a list of calls, or a file or folder of them."
        )
    if suffix in (".jsonl", ".ndjson", ".txt"):
        lines = [(n, line) for n, line in enumerate(read_typed_text(path).split("\n"), 1) if line.strip()]
        return [
            line if suffix == ".txt" else _from_request(parse_json(line, f"Line {number} of {path}"))
            for number, line in lines
        ]
    value = read_input(str(path))
    return [_from_request(item) for item in value] if isinstance(value, list) else [value]


def parse_json(text: str, origin: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise TritonBuildError(
            f"{origin} is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}. "
            "JSON is one value, with double quotes and without comments or trailing commas."
        ) from error
    except RecursionError:
        raise TritonBuildError(f"{origin} is nested too deeply. A tensor has at most 32 axes.") from None
    except ValueError as error:
        raise TritonBuildError(f"{origin} cannot be read: {error}.") from error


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
    if not isinstance(tensors, list) or not tensors:
        return value
    if not all(isinstance(tensor, dict) and {"name", "shape", "data"} <= set(tensor) for tensor in tensors):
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
