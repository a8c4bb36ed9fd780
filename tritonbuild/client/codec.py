"""From a caller's values to checked requests, and from the answers back. The same for every transport."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild._backends.python.arrays import Unfit, is_series
from tritonbuild.client.casting import cast
from tritonbuild.errors import InferenceError, RequestError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Array, Tensors
from tritonbuild.repository.signature import BATCH, PIECES, TensorSpec, fits, is_padded, to_wire

Parameters = dict[str, str | int | float | bool]

# Triton's scheduler reads these itself, so they always travel as they are.
SCHEDULING = ("sequence_id", "sequence_start", "sequence_end", "priority", "timeout")
_MAX_BYTES = 2**31


@dataclass(slots=True)
class Call:
    """One call of a model, ready to send.

    Attributes:
        requests: One request, or several where the batch is over the model's limit.
        single: The caller left out the batch axis, so the answer loses it too.
        sent_text: The caller passed `str`, which decides the type of BYTES outputs of unknown kind.
        index: That of the caller's frame. It stays here, and goes back on a frame with the same rows.
    """

    requests: list[Tensors]
    parameters: Parameters
    single: bool
    sent_text: bool
    index: Any = None


class Codec:
    """Encodes the calls of one model. Holds no state between them."""

    def __init__(self, name: str, config: ModelConfig) -> None:
        self.name = name
        self.config = config
        self.signature = configs.signature_of(config)
        self.decoupled: bool = config.model_transaction_policy.decoupled
        self.stream_model = configs.parameter(config, configs.STREAM_KEY)
        self._limit = config.max_batch_size
        self._inputs = {spec.name: spec for spec in self.signature.inputs}
        self._required = [spec for spec in self.signature.inputs if not spec.optional]
        self._outputs = {spec.name: spec for spec in self.signature.outputs}
        self._usual_outputs = [spec.name for spec in self.signature.outputs if not spec.optional]
        self._takes_json_parameters = configs.parameter(config, configs.PARAMETERS_KEY) == "json"
        self._has_bytes = any(spec.dtype == "BYTES" for spec in self.signature.inputs)

    def encode(self, inputs: Sequence[Any], parameters: Mapping[str, Any] | None) -> Call:
        values = self._by_name(inputs)
        tensors: Tensors = {}
        lacking, index = [], None
        for name, value in values.items():
            spec = self._inputs[name]
            if spec.kind == "frame" and frames.is_frame(value):
                index, value = value.index if index is None else index, value.reset_index(drop=True)
            array = cast(value, spec)
            if not fits(array.shape, spec.shape):
                array, added = self._mend_shape(array, spec)
                if added:
                    lacking.append(name)
            tensors[name] = array
        if len(tensors) > 1:
            self._check_together(tensors, lacking)
        sent_text = self._has_bytes and any(map(_holds_text, values.values()))
        encoded = self.encode_parameters(parameters) if parameters else {}
        return Call(self.requests(tensors), encoded, bool(lacking), sent_text, index)

    def decode(self, call: Call, answers: Sequence[Tensors]) -> Any:
        """Join the answers to a call's requests: one output as it is, several as a dict."""
        results = {
            name: self._decode_output(a, self._outputs[name], call)
            for name, a in self.outputs(answers).items()
        }
        if len(results) == 1 and list(results) == self._usual_outputs:
            return next(iter(results.values()))
        return results

    def _by_name(self, inputs: Sequence[Any]) -> Mapping[str, Any]:
        if len(inputs) == 1 and isinstance(inputs[0], Mapping) and not self._is_one_value(inputs[0]):
            named = inputs[0]
            for name in named:
                if name not in self._inputs:
                    raise RequestError(f"Model '{self.name}' has no input {name!r}. {self._takes()}")
            for spec in self._required:
                if spec.name not in named:
                    raise RequestError(f"Input '{spec.name}' is missing. {self._takes()}")
            return named
        if len(inputs) == len(self._inputs):
            return dict(zip(self._inputs, inputs, strict=True))
        if len(inputs) == len(self._required):
            return {spec.name: value for spec, value in zip(self._required, inputs, strict=True)}
        raise RequestError(
            f"Got {len(inputs)} inputs. {self._takes()} Pass them in that order, or as a dict."
        )

    def _is_one_value(self, mapping: Mapping[str, Any]) -> bool:
        """Whether a dict is the only input's JSON object or record, and not the inputs by name."""
        only = self.signature.inputs[0] if len(self._inputs) == 1 else None
        return only is not None and (
            only.kind == "json" or (only.kind == "frame" and list(mapping) != [only.name])
        )

    def _takes(self) -> str:
        return f"Model '{self.name}' takes {'; '.join(map(str, self.signature.inputs)) or 'no input'}."

    def _mend_shape(self, array: Array, spec: TensorSpec) -> tuple[Array, bool]:
        """Find the one thing that a shape can mean. Also says whether that added the batch axis."""
        shape, wanted = array.shape, spec.shape
        if is_padded(spec, self._limit) and shape[-1:] == (1,) and fits(shape[:-1], wanted):
            return array[..., 0], False
        # Hand-written configs declare one value a row as `dims: [1]`; a flat list is then a list of rows.
        one_value_a_row = len(wanted) == 2 and wanted[1] == 1
        if one_value_a_row and array.ndim == 1 and fits((len(array), 1), wanted):
            return array[:, None], False
        if one_value_a_row and array.ndim == 0 and fits((1, 1), wanted):
            return array.reshape(1, 1), True
        # Without a label, a missing first axis is a guess when the others could be of any size too.
        if (
            wanted
            and fits((1, *shape), wanted)
            and (spec.labels[0] == BATCH or -1 not in wanted[1:] or wanted[0] == 1)
        ):
            return array[None], True
        raise RequestError(f"Input '{spec.name}' has shape {list(shape)}, but the model takes {spec}.")

    def _check_together(self, tensors: Tensors, lacking: list[str]) -> None:
        seen: dict[str, tuple[str, int]] = {}
        for name, array in tensors.items():
            spec = self._inputs[name]
            if lacking and name not in lacking and spec.labels[:1] == (BATCH,):
                raise RequestError(
                    f"Input '{name}' has a batch axis and input '{lacking[0]}' has none. "
                    "Give it to all inputs or to none."
                )
            for label, size in zip(spec.labels, array.shape, strict=True):
                if label is not None and (first := seen.setdefault(label, (name, size)))[1] != size:
                    raise RequestError(
                        f"Axis '{label}' must have one size in all inputs, but has {first[1]} in "
                        f"'{first[0]}' and {size} in '{name}'."
                    )

    def requests(self, tensors: Tensors) -> list[Tensors]:
        """Tensors that fit the signature, as Triton takes them."""
        tensors = {name: to_wire(array, self._inputs[name], self._limit) for name, array in tensors.items()}
        if not self._limit or not tensors:
            return [_within_limit(tensors)]
        first = next(iter(tensors))
        rows = len(tensors[first])
        if rows == 0:
            raise RequestError(f"Input '{first}' has no rows. Triton takes at least one.")
        if rows <= self._limit:
            return [_within_limit(tensors)]
        starts = range(0, rows, self._limit)
        parts = ({name: a[start : start + self._limit] for name, a in tensors.items()} for start in starts)
        return list(map(_within_limit, parts))

    def outputs(self, answers: Sequence[Tensors]) -> Tensors:
        """The answers to `requests`, as tensors that fit the signature."""
        outputs = {}
        for name, spec in self._outputs.items():
            if name in answers[0]:
                array = answers[0][name] if len(answers) == 1 else self._join(name, answers)
                outputs[name] = array[..., 0] if array.shape[len(spec.shape) :] == (1,) else array
        return outputs

    def encode_parameters(self, parameters: Mapping[str, Any]) -> Parameters:
        try:
            plain = kinds.plain_json(dict(parameters))
        except Unfit as error:
            raise RequestError(f"Parameters must be JSON values. The argument {error}.") from None
        if self._takes_json_parameters:
            own = {key: plain.pop(key) for key in list(plain) if key not in SCHEDULING}
            # Requests with equal text are stacked. The order of a nested dict is part of its value.
            text = json.dumps(dict(sorted(own.items())))
            return {**plain, configs.PARAMETERS_KEY: text} if own else plain
        for key, value in plain.items():
            if not isinstance(value, str | int | float):
                raise RequestError(
                    f"Parameter '{key}' is a {type(value).__name__}, but model '{self.name}' takes only "
                    "Triton's own parameters: text, numbers and booleans."
                )
        return plain

    def _join(self, name: str, answers: Sequence[Tensors]) -> Array:
        try:
            return np.concatenate([answer[name] for answer in answers])
        except (ValueError, KeyError) as error:
            raise InferenceError(
                f"The batch went as several requests, and output '{name}' has a different shape in "
                f"each. Send at most {self._limit} rows a call."
            ) from error

    def _decode_output(self, array: Array, spec: TensorSpec, call: Call) -> Any:
        one_row = call.single and array.shape[:1] == (1,) and spec.labels[:1] != (PIECES,)
        if spec.dtype != "BYTES":
            return array[0] if one_row else array
        if one_row and spec.kind != "frame":
            array = array.reshape(array.shape[1:])
        try:
            value = kinds.decode(array, spec.kind or ("text" if call.sent_text else None), spec.schema)
        except Unfit as error:
            if spec.kind is None:
                return kinds.decode(array, None)
            raise InferenceError(f"Output '{spec.name}' {error}.") from None
        same_rows = call.index is not None and spec.kind == "frame" and spec.labels[:1] == (BATCH,)
        if same_rows and len(value) == len(call.index) and not frames.has_own_index(value):
            value.index = call.index
        return value


def _within_limit(tensors: Tensors) -> Tensors:
    for name, array in tensors.items():
        if array.nbytes >= _MAX_BYTES:
            raise RequestError(
                f"Input '{name}' is over 2 GB, which Triton's protocols cannot carry. Send less a call."
            )
    return tensors


def _holds_text(value: Any) -> bool:
    if is_series(value):
        return _holds_text(value.to_numpy())
    if isinstance(value, np.ndarray):
        return value.size > 0 and isinstance(value.flat[0], str)
    if isinstance(value, list | tuple):
        return len(value) > 0 and _holds_text(value[0])
    return isinstance(value, str)
