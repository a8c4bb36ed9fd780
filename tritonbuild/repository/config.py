"""Reads and writes config.pbtxt with Triton's protobuf schema, and converts between configs and signatures."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2 as schema

from tritonbuild._backends.common.parameters import PARAMETERS_KEY as PARAMETERS_KEY
from tritonbuild._backends.common.parameters import STREAM_KEY as STREAM_KEY
from tritonbuild._backends.common.parameters import WHOLE_REQUESTS_KEY
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.dtypes import config_name, from_config_name
from tritonbuild.repository.signature import ANY_BATCH_SIZE, BATCH, Signature, TensorSpec, is_padded

CONFIG_FILE = "config.pbtxt"

ModelConfig: TypeAlias = Any  # tritonclient's generated classes have no type annotations.

# A tensor's kind and axis labels do not fit in `dims`, so they are stored in a config parameter as
# "kind[label,label]". See docs/reference/format.md.
_HINT = re.compile(r"(?P<kind>\w*)\[(?P<labels>[\w,]*)\]")
_PLATFORMS = {
    "onnxruntime_onnx": "onnxruntime",
    "tensorrt_plan": "tensorrt",
    "pytorch_libtorch": "pytorch",
    "tensorflow_savedmodel": "tensorflow",
    "tensorflow_graphdef": "tensorflow",
    "ensemble": "ensemble",
}


def render(config: ModelConfig) -> str:
    return text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True)


def parse(text: str, origin: str = CONFIG_FILE) -> ModelConfig:
    try:
        return text_format.Parse(text, schema.ModelConfig())
    except text_format.ParseError as error:
        raise TritonBuildError(f"{origin} is not a valid model config: {_explain(error)}") from error


def read(path: Path) -> ModelConfig:
    return parse(path.read_bytes().decode("utf-8-sig", errors="replace"), str(path))


def from_dict(fields: Mapping[str, Any], origin: str) -> ModelConfig:
    """Parse a config from its JSON form. Values under "parameters" do not need the "string_value" wrapper."""
    fields = dict(fields)
    if isinstance(fields.get("parameters"), Mapping):
        fields["parameters"] = {
            key: value if isinstance(value, Mapping) else {"string_value": _parameter_text(value)}
            for key, value in fields["parameters"].items()
        }
    try:
        return json_format.ParseDict(fields, schema.ModelConfig())
    except (json_format.ParseError, TypeError) as error:
        raise TritonBuildError(f"{origin} is not a valid model config: {_explain(error)}") from error


def from_server(fields: Mapping[str, Any]) -> ModelConfig:
    """Parse a config that a server returned. Fields that are newer than the installed schema are dropped."""
    return json_format.ParseDict(dict(fields), schema.ModelConfig(), ignore_unknown_fields=True)


def to_dict(config: ModelConfig) -> dict[str, Any]:
    return json_format.MessageToDict(config, preserving_proto_field_name=True)


def backend_of(config: ModelConfig) -> str:
    """Return the backend that a config names, "ensemble" for an ensemble, or "" if it is left to auto-completion."""
    return config.backend or _PLATFORMS.get(config.platform, "")


def type_name(number: int) -> str:
    """Return the name of a `data_type` value as it is written in a config, such as "TYPE_FP32"."""
    return schema.DataType.Name(number) if number in schema.DataType.values() else str(number)


def parameter(config: ModelConfig, key: str) -> str | None:
    return config.parameters[key].string_value if key in config.parameters else None


def declare(signature: Signature, config: ModelConfig) -> None:
    """Write a signature into a config that has no inputs or outputs yet."""
    batched = config.max_batch_size = signature.config_batch_size
    if signature.keeps_batch_axis:
        config.parameters[WHOLE_REQUESTS_KEY].string_value = "true"
    for side, specs in (("input", signature.inputs), ("output", signature.outputs)):
        for spec in specs:
            tensor = getattr(config, side).add(name=spec.name, data_type=config_name(spec.dtype))
            padded = is_padded(spec, batched)
            tensor.dims.extend([1] if padded else spec.shape[1:] if batched else spec.shape)
            if padded and batched and config.platform != "ensemble":  # An ensemble forwards it unchanged.
                tensor.reshape.SetInParent()
            if spec.schema:
                config.parameters[f"tritonbuild.columns.{side}.{spec.name}"].string_value = spec.schema
            if spec.optional and side == "input":
                tensor.optional = True
            elif spec.optional:
                config.parameters[f"tritonbuild.optional.output.{spec.name}"].string_value = "true"
            if padded or spec.kind or any(spec.labels[1:] if batched else spec.labels):
                labels = ",".join(label or "_" for label in spec.labels)
                config.parameters[
                    f"tritonbuild.{side}.{spec.name}"
                ].string_value = f"{spec.kind or ''}[{labels}]"


def signature_of(config: ModelConfig) -> Signature:
    is_whole = WHOLE_REQUESTS_KEY in config.parameters and config.max_batch_size in (0, ANY_BATCH_SIZE)
    return Signature(
        tuple(_spec(config, "input", tensor) for tensor in config.input),
        tuple(_spec(config, "output", tensor) for tensor in config.output),
        0 if is_whole else config.max_batch_size,
        is_whole,
    )


def wire_shape(config: ModelConfig, input_name: str) -> list[int]:
    """Return the shape that an input has in Triton's protocol."""
    dims = next(tensor.dims for tensor in config.input if tensor.name == input_name)
    return [-1, *dims] if config.max_batch_size > 0 else list(dims)


def _spec(config: ModelConfig, side: str, tensor: Any) -> TensorSpec:
    batched = config.max_batch_size > 0
    shape = (-1, *tensor.dims) if batched else tuple(tensor.dims)
    labels: tuple[str | None, ...] = (BATCH, *[None] * len(tensor.dims)) if batched else ()
    dtype = from_config_name(type_name(tensor.data_type))
    kind = None
    if hint := _HINT.fullmatch(parameter(config, f"tritonbuild.{side}.{tensor.name}") or ""):
        kind = hint["kind"] or None if dtype == "BYTES" else None
        hinted = tuple(None if label == "_" else label for label in hint["labels"].split(",") if label)
        if list(tensor.dims) == [1] and len(hinted) == len(shape) - 1:
            shape = shape[:-1]
        if len(hinted) == len(shape):  # Otherwise the dims were edited by hand, and they take priority.
            labels = hinted
    columns = parameter(config, f"tritonbuild.columns.{side}.{tensor.name}")
    optional = getattr(tensor, "optional", f"tritonbuild.optional.output.{tensor.name}" in config.parameters)
    return TensorSpec(tensor.name, dtype, shape, kind, labels, optional, columns)


def _parameter_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _explain(error: Exception) -> str:
    message = str(error).split("\n Available Fields")[0]
    if unknown := re.search(r'"inference\.([\w.]+)" has no field named "(\w+)"', message):
        owner = schema.DESCRIPTOR.pool.FindMessageTypeByName(f"inference.{unknown[1]}")
        for close in difflib.get_close_matches(unknown[2], list(owner.fields_by_name), 1):
            message += f" Did you mean '{close}'?"
    return message
