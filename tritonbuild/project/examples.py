"""Builds a model with examples that are given as text: as files, as JSON or as "file.py:name"."""

import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tritonbuild.client.reading import read_input
from tritonbuild.client.tables import is_table_file
from tritonbuild.errors import BuildError, ExampleError
from tritonbuild.host.imports import attribute, import_file, split_reference
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.signature import BATCH, Signature

logger = logging.getLogger(__name__)


def build_with_examples(arguments: list[str], build: Callable[..., Repository]) -> Repository:
    """Call `build` with the examples that `arguments` name.

    Two kinds of argument are ambiguous, and only running the code shows which is meant. A JSON list of records is
    several examples for code that takes one record, and one example for code that takes a list. A table file is
    a table, unless the code parses the file's bytes itself.
    """
    separate: list[Any] = []
    whole: list[Any] = []
    tables: list[Path] = []
    for argument in arguments:
        if reference := split_reference(argument):
            value = attribute(import_file(reference[0]), reference[1])
            value = value() if callable(value) else value
            calls = value if isinstance(value, list) else [value]
            separate, whole = separate + calls, whole + calls
        elif is_table_file(argument) and os.path.isfile(argument):  # noqa: PTH113 - JSON can be too long for a path.
            tables.append(Path(argument))
            separate, whole = [*separate, tables[-1]], [*whole, tables[-1]]
        else:
            value = read_input(argument)
            separate += value if _is_list_of(value, dict | str) else [value]
            whole.append(value)
    if tables:
        return _build_with_tables(separate, build)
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
                "To pass another kind of value, such as a DataFrame, define it in a Python file, and give the "
                "example as file.py:name."
            ) from second


def _build_with_tables(examples: list[Any], build: Callable[..., Repository]) -> Repository:
    def with_bytes(reason: object) -> Repository:
        logger.info("Trying the file's bytes as the example")
        built = build(examples=[own.read_bytes() if isinstance(own, Path) else own for own in examples])
        logger.warning("The model takes the bytes of the example file, and not a table. %s", reason)
        return built

    try:
        built = build(examples=examples)
    except ExampleError as as_table:
        try:
            return with_bytes(as_table)
        except (BuildError, OSError) as as_bytes:
            raise ExampleError(
                f"{as_table}\nThe file's bytes do not work as an example either: {as_bytes}"
            ) from as_table
    # Code that loops over rows of bytes can also run on a DataFrame, where it loops over the column names instead.
    if not any(spec.labels[:1] == (BATCH,) for spec in built.signature().outputs):
        with contextlib.suppress(BuildError):
            return with_bytes("With a table, it does not return one output for each row.")
    return built


def takes_one_record(signature: Signature, value: Any) -> bool:
    """Whether `value` is a list of records, and the model is one that `build` would give them to separately."""
    if not _is_list_of(value, dict):
        return False
    takes_json = [(spec.kind, len(spec.shape)) for spec in signature.inputs] == [("json", 0)]
    return takes_json or set(value[0]) == {spec.name for spec in signature.inputs}


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)
