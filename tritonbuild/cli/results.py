"""Writes a model's outputs to the file that `predict --output` names. A file is written completely or not at all."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import typer

from tritonbuild.client import tables
from tritonbuild.client.table_outputs import encode_table
from tritonbuild.client.writing import to_json
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import replacing
from tritonbuild.host.imports import require_installed
from tritonbuild.repository.dtypes import dtype_name
from tritonbuild.repository.signature import TensorSpec

_SUFFIXES = (".json", ".npy", ".npz", *tables.SUFFIXES)


def check_output_path(path: Path) -> None:
    """Reject a file that cannot be written, before the model runs."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise typer.BadParameter(
            f"{path} has an unsupported extension. Use one of {', '.join(_SUFFIXES)}.", param_hint="--output"
        )
    if suffix in tables.SUFFIXES:
        require_installed(["pandas", *(["pyarrow"] if suffix == ".parquet" else [])], "tabular")


def write_outputs(
    path: Path, outputs: dict[str, Any], specs: Sequence[TensorSpec] = (), rows: int | None = None
) -> None:
    """Write the outputs in the format of the file's suffix. `rows` is the number of input rows, if it is known."""
    suffix = path.suffix.lower()
    if suffix in tables.SUFFIXES:
        data = encode_table(outputs, specs, rows, suffix)
    elif suffix == ".json":
        data = json.dumps(to_json(outputs), ensure_ascii=False).encode() + b"\n"
    else:
        data = _encode_arrays(path, outputs)
    try:
        with replacing(Path(os.path.realpath(path))) as draft:
            draft.write_bytes(data)
    except OSError as error:
        raise TritonBuildError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from error


def _encode_arrays(path: Path, outputs: dict[str, Any]) -> bytes:
    is_single = path.suffix.lower() == ".npy"
    if is_single and len(outputs) > 1:
        raise TritonBuildError(
            f"The model has several outputs ({', '.join(outputs)}), but a .npy file can store only one. "
            f"Use --output {path.with_suffix('.npz')}."
        )
    arrays = {name: _storable(name, np.asarray(value)) for name, value in outputs.items()}
    stream = io.BytesIO()
    np.save(stream, *arrays.values()) if is_single else np.savez(stream, **arrays)
    return stream.getvalue()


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
