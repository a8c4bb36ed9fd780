"""Reads model inputs from files and command-line arguments."""

import json
import logging
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild.client.table_inputs import table_inputs, takes_table
from tritonbuild.client.tables import SUFFIXES
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import MAX_TEXT_BYTES, decode_text, read_text_file
from tritonbuild.repository.signature import TensorSpec

logger = logging.getLogger(__name__)

_MAX_ROW_REQUESTS = 2000  # A measurement encodes all its requests before it starts.


def read_input(argument: str, specs: Sequence[TensorSpec] | None = None) -> Any:
    """Read the inputs of one request.

    `argument` is a .json, .npy, .npz or .txt file, any other file (read as bytes), "-" for JSON on standard
    input, or a JSON string. If the model's inputs are given as `specs`, it can also be a table file.
    """
    if argument == "-":
        text = decode_text(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "standard input")
        return _read_json(text, "standard input")
    path = Path(argument)
    suffix = path.suffix.lower()
    if not _is_file(path):
        starts_as_json = argument.lstrip()[:1] in (*'[{"-0123456789', "")
        if starts_as_json and suffix not in (".json", ".npy", ".npz", *SUFFIXES):
            shown = argument if len(argument) <= 60 else f"{argument[:60]}..."
            # Under an ASCII locale, Python escapes the bytes of any other character in an argument.
            text = decode_text(argument.encode(errors="surrogateescape"), f"the input {shown!r}")
            return _read_json(text, f"the input {shown!r}")
        raise TritonBuildError(
            f"There is no input file named {argument}. Check the path. To send text instead of a file, write it as a "
            "JSON string, with both kinds of quotes: '\"some text\"'."
        )
    if specs is not None and takes_table(path, specs):
        return table_inputs(path, specs)
    if suffix == ".json":
        return _read_json(read_text_file(path), argument)
    if suffix in (".npy", ".npz"):
        return _read_numpy(path)
    return read_text_file(path).removesuffix("\n") if suffix == ".txt" else path.read_bytes()


def read_requests(path: Path, specs: Sequence[TensorSpec] | None = None) -> list[Any]:
    """Read one request per line of a .jsonl or .txt file, row of a table, item of a JSON list, or file in a folder."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return [
            read_input(str(file), specs)
            for file in sorted(path.iterdir())
            if file.is_file() and file.name[0] != "."
        ]
    if not _is_file(path):
        raise TritonBuildError(
            f"There is no file or folder named {path}. Check the path. It must be a file of requests (.jsonl, .json, "
            ".txt, .npy, .npz, .csv, .tsv or .parquet), or a folder with one file per request."
        )
    if suffix in (".jsonl", ".ndjson", ".txt"):
        lines = [(n, line) for n, line in enumerate(read_text_file(path).split("\n"), 1) if line.strip()]
        return [
            line if suffix == ".txt" else _read_json(line, f"line {number} of {path}")
            for number, line in lines
        ]
    if specs is not None and takes_table(path, specs):
        return _rows(table_inputs(path, specs), path)
    value = read_input(str(path))
    return [_from_request(item, str(path)) for item in value] if isinstance(value, list) else [value]


def parse_json(text: str, origin: str) -> Any:
    """Parse JSON, rejecting duplicate keys. `origin` names the file or value in error messages."""
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise TritonBuildError(
            f"Cannot parse {origin} as JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column "
            f"{error.colno}. It must be a single JSON value, with double quotes around strings and no comments or "
            "trailing commas."
        ) from error
    except RecursionError:
        raise TritonBuildError(
            f"Cannot parse {origin} as JSON, because it is nested too deeply. A tensor can have at most 32 axes."
        ) from None
    except ValueError as error:
        raise TritonBuildError(f"Cannot parse {origin} as JSON: {error}.") from error


def _rows(inputs: dict[str, Any], path: Path) -> list[Any]:
    count = len(next(iter(inputs.values())))
    if count > _MAX_ROW_REQUESTS:
        logger.warning("Only the first %d of the %d rows in %s are sent.", _MAX_ROW_REQUESTS, count, path)
    rows = range(min(count, _MAX_ROW_REQUESTS))
    return [{name: value[row : row + 1] for name, value in inputs.items()} for row in rows]


def _read_json(text: str, origin: str) -> Any:
    return _from_request(parse_json(text, origin), origin)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # The argument is JSON that is too long to be a file name.
        return False


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key '{key}' appears twice in one object. Remove one of the two")
        found[key] = value
    return found


def _from_request(value: Any, origin: str) -> Any:
    """Extract the tensors from a request in Triton's JSON format. Any other value is returned unchanged."""
    tensors = value.get("inputs") if isinstance(value, dict) else None
    if not isinstance(tensors, list) or not tensors:
        return value
    if not all(isinstance(tensor, dict) and {"name", "shape", "data"} <= set(tensor) for tensor in tensors):
        return value
    inputs = {}
    for tensor in tensors:
        try:
            inputs[tensor["name"]] = np.array(tensor["data"], dtype=object).reshape(tensor["shape"]).tolist()
        except (ValueError, TypeError) as error:
            raise TritonBuildError(
                f"In {origin}, the data of input {tensor['name']!r} does not match its shape {tensor['shape']}: "
                f"{error}. Correct its 'data' or its 'shape'."
            ) from error
    return inputs


def _read_numpy(path: Path) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            arrays = dict(loaded)
    except PermissionError as error:
        raise TritonBuildError(
            f"Cannot read {path}: {error.strerror}. Check the file's permissions."
        ) from error
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise TritonBuildError(
            f"Cannot read {path}, because it is not a valid NumPy file or it contains object arrays. Write it with "
            "numpy.save or numpy.savez, using only arrays of numbers or strings."
        ) from error
    by_position = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    return tuple(arrays.values()) if by_position else arrays
