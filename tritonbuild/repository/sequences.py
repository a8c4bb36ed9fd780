"""The sequences that tritonbuild sends to check a model that is behind Triton's sequence batcher."""

from collections.abc import Mapping
from typing import Any

from tritonbuild._backends.common.sequences import Position as Position
from tritonbuild.repository.config import ModelConfig, type_name
from tritonbuild.repository.reader import Repository, readable_config, with_dependencies

SEQUENCE_PARAMETERS = ("sequence_id", "sequence_start", "sequence_end")
# The ID is fixed because an output may depend on it. It fits every integer type that a control input can have, and is
# far from the IDs that the callers of a deployed model count up from 1.
_FIRST_ID = 2_147_470_000


def sequence_id(config: ModelConfig, number: int = 0) -> int | str:
    """Return the ID of a test sequence. It is a string only if the config's control input requires that."""
    controls = (control for entry in config.sequence_batching.control_input for control in entry.control)
    is_text = any(type_name(control.data_type) == "TYPE_STRING" for control in controls)
    return str(_FIRST_ID + number) if is_text else _FIRST_ID + number


def whole_sequence(config: ModelConfig) -> Position | None:
    """Return the position of a request that is a sequence by itself, or None if the model has no sequence batcher."""
    return Position(sequence_id(config), True, True) if config.HasField("sequence_batching") else None


def whole_sequence_for(repository: Repository, name: str) -> Position | None:
    """Like `whole_sequence`, but also for a model that passes its requests on to one with a sequence batcher."""
    configs = (readable_config(repository, model) for model in with_dependencies(repository, [name]))
    return next(filter(None, map(whole_sequence, configs)), None)


def as_parameters(position: Position | None) -> dict[str, Any]:
    return dict(zip(SEQUENCE_PARAMETERS, position, strict=True)) if position else {}


def position_in(parameters: Mapping[str, Any]) -> Position:
    number, start, end = map(parameters.get, SEQUENCE_PARAMETERS)
    return Position(number or 0, bool(start), bool(end))
