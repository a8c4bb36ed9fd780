"""Validates and encodes a caller's values as requests, and decodes the responses. All transports share this."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonbuild._backends.common.parameters import CHAT_KEY, EXAMPLE_PARAMETERS_KEY
from tritonbuild._backends.python import frames, kinds
from tritonbuild._backends.python.arrays import ConversionError, is_series
from tritonbuild.client import conversations
from tritonbuild.client.casting import cast
from tritonbuild.errors import InferenceError, RequestError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Array, Tensors
from tritonbuild.repository.sequences import SEQUENCE_PARAMETERS, position_in
from tritonbuild.repository.signature import (
    BATCH,
    CHUNKS,
    TensorSpec,
    dict_with_keys,
    fits,
    is_padded,
    to_wire,
)

Parameters = dict[str, str | int | float | bool]

# Triton's scheduler reads these itself, so they are always sent as plain Triton parameters.
SCHEDULING = (*SEQUENCE_PARAMETERS, "priority", "timeout")
_MAX_BYTES = 2**31
_RERANKER_INPUTS = tuple(TensorSpec(name, "BYTES", (-1,), "text", (BATCH,)) for name in ("text", "text_pair"))


@dataclass(slots=True)
class Call:
    """The encoded inputs of one `predict` or `stream` call, ready to send.

    Attributes:
        requests: One request, or several if the batch exceeds the model's maximum batch size.
        single: Whether the caller omitted the batch axis, in which case it is also removed from the outputs.
        sent_text: Whether the caller passed `str`. If so, BYTES outputs of unknown kind are decoded as text.
        index: The index of the caller's DataFrame. It is not sent, and it is restored on an output DataFrame
            that has the same rows.
    """

    requests: list[Tensors]
    parameters: Parameters
    single: bool
    sent_text: bool
    index: Any = None


class Codec:
    """Encodes the requests and decodes the responses of one model. It keeps no state between requests."""

    def __init__(self, name: str, config: ModelConfig) -> None:
        self.name = name
        self.config = config
        self.signature = configs.signature_of(config)
        self.decoupled: bool = config.model_transaction_policy.decoupled
        self.stream_model = configs.parameter(config, configs.STREAM_KEY)
        self.takes_conversations = CHAT_KEY in config.parameters
        self._limit = config.max_batch_size
        self._inputs = {spec.name: spec for spec in self.signature.inputs}
        self._required = [spec for spec in self.signature.inputs if not spec.optional]
        self._outputs = {spec.name: spec for spec in self.signature.outputs}
        self._usual_outputs = [spec.name for spec in self.signature.outputs if not spec.optional]
        self._takes_json_parameters = configs.parameter(config, configs.PARAMETERS_KEY) == "json"
        has_timeouts = config.dynamic_batching.default_queue_policy.allow_timeout_override
        # An ensemble passes a request's timeout on to its steps.
        self.drops_expired: bool = has_timeouts or config.HasField("ensemble_scheduling")
        # Whether this is a streaming model from tritonbuild, or its wrapper. Earlier builds ignore what they are told.
        self.watches_caller = self._takes_json_parameters and bool(self.decoupled or self.stream_model)
        self._has_bytes = any(spec.dtype == "BYTES" for spec in self.signature.inputs)
        self._has_optional = len(self._required) < len(self._inputs)
        self._has_sequences = config.HasField("sequence_batching")
        takes_text = [(spec.name, spec.kind) for spec in self.signature.inputs] == [("text", "text")]
        self.generates_text = takes_text and self._usual_outputs == ["generated_text"]
        self._reranks = self.signature.inputs == _RERANKER_INPUTS and self._usual_outputs == ["score"]

    @property
    def example_parameters(self) -> dict[str, Any]:
        """The request parameters that the model's stored examples are sent with."""
        return json.loads(configs.parameter(self.config, EXAMPLE_PARAMETERS_KEY) or "{}")

    def encode(self, inputs: Sequence[Any], parameters: Mapping[str, Any] | None) -> Call:
        return self.encode_named(self.by_name(inputs), parameters)

    def encode_named(self, values: Mapping[str, Any], parameters: Mapping[str, Any] | None) -> Call:
        if self.generates_text and conversations.has_conversations(values["text"]):
            if not self.takes_conversations:
                raise RequestError(
                    f"Model '{self.name}' has no chat template, so it cannot take a conversation. Send a prompt as "
                    "plain text. If its tokenizer does have a template, build the model again."
                )
            values = {"text": conversations.as_texts(values["text"])}
            parameters = {**(parameters or {}), "chat": True}
        if self._has_optional:
            values = self._without_left_out(values)
        if self._reranks:
            values = self._query_for_each_document(values)
        tensors: Tensors = {}
        unbatched, index = [], None
        for name, value in values.items():
            spec = self._inputs[name]
            if spec.kind == "frame" and frames.is_frame(value):
                index, value = value.index if index is None else index, value.reset_index(drop=True)
            array = cast(value, spec)
            if not fits(array.shape, spec.shape):
                array, added = self._adjust_shape(array, spec)
                if added:
                    unbatched.append(name)
            tensors[name] = array
        if len(tensors) > 1:
            self._check_shared_axes(tensors, unbatched)
        sent_text = self._has_bytes and any(map(_contains_text, values.values()))
        encoded = self.encode_parameters(parameters) if parameters else {}
        requests = self.requests(tensors)
        self.check_sequence(requests, encoded)
        return Call(requests, encoded, bool(unbatched), sent_text, index)

    def check_sequence(self, requests: Sequence[Tensors], parameters: Parameters) -> None:
        """Reject a call that the model's sequence batcher would refuse or misread."""
        if not self._has_sequences:
            return
        position = position_in(parameters)
        if not (isinstance(position.id, str) or (type(position.id) is int and position.id > 0)):
            raise RequestError(
                f"Model '{self.name}' keeps state between requests, so each request needs the parameter "
                "`sequence_id`, which is a positive integer or a string. Also set `sequence_start` to true in the "
                "first request of a sequence, and `sequence_end` in the last."
            )
        rows = sum(max(map(len, tensors.values()), default=0) for tensors in requests) if self._limit else 0
        # Every part of a split call has the same flags, so each would start or end the sequence again.
        if rows > len(requests) or (len(requests) > 1 and (position.start or position.end)):
            raise RequestError(
                f"Model '{self.name}' takes one row in each request of a sequence, but this request has {rows}. "
                "Send the rows one after another."
            )

    def decode(self, call: Call, responses: Sequence[Tensors]) -> Any:
        """Combine and decode the responses to a call. Return a single output directly, and several as a dict."""
        results = {
            name: self._decode_output(a, self._outputs[name], call)
            for name, a in self.outputs(responses).items()
        }
        if len(results) == 1 and list(results) == self._usual_outputs:
            return next(iter(results.values()))
        return results

    def by_name(self, inputs: Sequence[Any]) -> Mapping[str, Any]:
        if len(inputs) == 1 and isinstance(inputs[0], Mapping) and not self._is_one_value(inputs[0]):
            named = inputs[0]
            for name in named:
                if name not in self._inputs:
                    raise RequestError(
                        f"Model '{self.name}' has no input named {name!r}. {self._describe_inputs()}"
                    )
            for spec in self._required:
                if spec.name not in named:
                    raise RequestError(
                        f"The request for model '{self.name}' is missing the required input '{spec.name}'. "
                        f"{self._describe_inputs()}"
                    )
            return named
        if len(inputs) == len(self._inputs):
            return dict(zip(self._inputs, inputs, strict=True))
        if len(inputs) == len(self._required):
            return {spec.name: value for spec, value in zip(self._required, inputs, strict=True)}
        if len(inputs) < len(self._inputs) and all(s.optional for s in self.signature.inputs[len(inputs) :]):
            return dict(zip(self._inputs, inputs, strict=False))
        raise RequestError(
            f"Model '{self.name}' received the wrong number of inputs ({len(inputs)}). {self._describe_inputs()} "
            f"Pass them by name, as in {dict_with_keys(self._inputs)}."
        )

    def _without_left_out(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Remove the optional inputs that are None, except where that is a JSON value."""
        given = {
            name: value
            for name, value in values.items()
            if value is not None or not self._inputs[name].optional or self._inputs[name].kind == "json"
        }
        if not given and self._takes_json_parameters:
            raise RequestError(
                f"The request for model '{self.name}' has no inputs. Pass at least one. {self._describe_inputs()}"
            )
        return given

    def _query_for_each_document(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Repeat a reranker's query if there is only one. The model itself takes a pair of texts in each row."""
        query, documents = (cast(values[name], spec) for name, spec in self._inputs.items())
        if query.shape not in ((), (1,)) or documents.ndim != 1:
            return values
        return {"text": np.repeat(query, len(documents)), "text_pair": documents}

    def _is_one_value(self, mapping: Mapping[str, Any]) -> bool:
        """Whether a dict is the value of the only input (a JSON object or a record), not a dict of inputs by name."""
        only = self.signature.inputs[0] if len(self._inputs) == 1 else None
        return only is not None and (
            only.kind == "json" or (only.kind == "frame" and list(mapping) != [only.name])
        )

    def _describe_inputs(self) -> str:
        inputs = "; ".join(map(str, self.signature.inputs))
        return f"The model's inputs are {inputs}." if inputs else "The model has no inputs."

    def _adjust_shape(self, array: Array, spec: TensorSpec) -> tuple[Array, bool]:
        """Add or remove an axis of size 1 if that is the only way for the array to match the input's shape.

        Return the array, and whether the batch axis was added.
        """
        shape, wanted = array.shape, spec.shape
        if is_padded(spec, self._limit) and shape[-1:] == (1,) and fits(shape[:-1], wanted):
            return array[..., 0], False
        # Hand-written configs declare one value per row as `dims: [1]`. A flat list is then a list of rows.
        one_value_per_row = len(wanted) == 2 and wanted[1] == 1
        if one_value_per_row and array.ndim == 1 and fits((len(array), 1), wanted):
            return array[:, None], False
        if one_value_per_row and array.ndim == 0 and fits((1, 1), wanted):
            return array.reshape(1, 1), True
        # If the first axis is not labeled as the batch and other axes are dynamic, it is unclear which is missing.
        if (
            wanted
            and fits((1, *shape), wanted)
            and (spec.labels[0] == BATCH or -1 not in wanted[1:] or wanted[0] == 1)
        ):
            return array[None], True
        raise RequestError(
            f"Input '{spec.name}' has shape {list(shape)}, but model '{self.name}' expects {spec}. "
            "Pass a value of that shape."
        )

    def _check_shared_axes(self, tensors: Tensors, unbatched: list[str]) -> None:
        seen: dict[str, tuple[str, int]] = {}
        for name, array in tensors.items():
            spec = self._inputs[name]
            if unbatched and name not in unbatched and spec.labels[:1] == (BATCH,):
                raise RequestError(
                    f"Input '{name}' has a batch axis, but input '{unbatched[0]}' does not. "
                    "Include the batch axis in all inputs, or omit it from all of them."
                )
            for label, size in zip(spec.labels, array.shape, strict=True):
                if label is not None and (first := seen.setdefault(label, (name, size)))[1] != size:
                    raise RequestError(
                        f"Axis '{label}' must have the same size in all inputs, but it has size {first[1]} in "
                        f"input '{first[0]}' and size {size} in input '{name}'."
                    )

    def requests(self, tensors: Tensors) -> list[Tensors]:
        """Convert tensors that match the signature to Triton's shapes, and split them by the maximum batch size."""
        tensors = {name: to_wire(array, self._inputs[name], self._limit) for name, array in tensors.items()}
        if not self._limit or not tensors:
            return [_within_limit(tensors)]
        first = next(iter(tensors))
        rows = len(tensors[first])
        if rows == 0:
            raise RequestError(
                f"Input '{first}' has no rows. Send at least one row, because Triton rejects an empty batch."
            )
        if rows <= self._limit:
            return [_within_limit(tensors)]
        starts = range(0, rows, self._limit)
        parts = ({name: a[start : start + self._limit] for name, a in tensors.items()} for start in starts)
        return list(map(_within_limit, parts))

    def outputs(self, responses: Sequence[Tensors]) -> Tensors:
        """Concatenate the responses to `requests`, and convert them to the shapes in the signature."""
        outputs = {}
        for name, spec in self._outputs.items():
            if name in responses[0]:
                array = responses[0][name] if len(responses) == 1 else self._join(name, responses)
                outputs[name] = array[..., 0] if array.shape[len(spec.shape) :] == (1,) else array
        return outputs

    def encode_parameters(self, parameters: Mapping[str, Any]) -> Parameters:
        try:
            plain = kinds.plain_json(dict(parameters))
        except ConversionError as error:
            raise RequestError(f"The argument `parameters` {error}.") from None
        if self._takes_json_parameters:
            own = {key: plain.pop(key) for key in list(plain) if key not in SCHEDULING}
            # The server batches requests whose parameter text is equal, so sort the top-level keys. Nested dicts
            # are not sorted, because their order is part of their value.
            text = json.dumps(dict(sorted(own.items())))
            return {**plain, configs.PARAMETERS_KEY: text} if own else plain
        for key, value in plain.items():
            if not isinstance(value, str | int | float):
                raise RequestError(
                    f"Request parameter '{key}' has type {type(value).__name__}, but model '{self.name}' accepts only "
                    "strings, numbers and booleans as parameters. Convert the value to one of those types."
                )
        return plain

    def _join(self, name: str, responses: Sequence[Tensors]) -> Array:
        try:
            return np.concatenate([response[name] for response in responses])
        except (ValueError, KeyError) as error:
            raise InferenceError(
                f"The batch was split into several requests, but output '{name}' of model '{self.name}' has different "
                f"shapes in the responses, so they cannot be concatenated. Send at most {self._limit} rows at a time."
            ) from error

    def _decode_output(self, array: Array, spec: TensorSpec, call: Call) -> Any:
        if spec.dtype != "BYTES":
            return array[0] if is_one_row(array, spec, call) else array
        if is_one_row(array, spec, call):
            array = array.reshape(array.shape[1:])
        try:
            value = kinds.decode(array, spec.kind or ("text" if call.sent_text else None), spec.schema)
        except ConversionError as error:
            if spec.kind is None:
                return kinds.decode(array, None)
            raise InferenceError(f"Output '{spec.name}' {error}.") from None
        same_rows = call.index is not None and spec.kind == "frame" and spec.labels[:1] == (BATCH,)
        if same_rows and len(value) == len(call.index) and not frames.has_own_index(value):
            value.index = call.index
        return value


def is_one_row(output: Array, spec: TensorSpec, call: Call) -> bool:
    """Whether an output's first axis is a batch axis that the caller left out, and that must be removed again."""
    return call.single and output.shape[:1] == (1,) and spec.labels[:1] != (CHUNKS,) and spec.kind != "frame"


def _within_limit(tensors: Tensors) -> Tensors:
    for name, array in tensors.items():
        if array.nbytes >= _MAX_BYTES:
            raise RequestError(
                f"Input '{name}' has {array.nbytes:,} bytes, but Triton's protocols limit a request to 2 GB. "
                "Send fewer rows or a smaller input."
            )
    return tensors


def _contains_text(value: Any) -> bool:
    if is_series(value):
        return _contains_text(value.to_numpy())
    if isinstance(value, np.ndarray):
        return value.size > 0 and isinstance(value.flat[0], str)
    if isinstance(value, list | tuple):
        return len(value) > 0 and _contains_text(value[0])
    return isinstance(value, str)
