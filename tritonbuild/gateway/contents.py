"""Checks what a request contains: its rows, texts, images and parameters."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

from PIL import Image

from tritonbuild._backends.tasks.images import FORMATS
from tritonbuild.client.codec import SCHEDULING, Call, Codec
from tritonbuild.gateway.failures import Failure, past_limit
from tritonbuild.gateway.settings import Limits
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import Signature, TensorSpec


class CheckedCodec(Codec):
    """The client's codec, with each check placed before the work that it limits."""

    def __init__(self, name: str, config: ModelConfig, limits: Limits) -> None:
        super().__init__(name, config)
        self._limits = limits

    def encode_named(self, values: Mapping[str, Any], parameters: Mapping[str, Any] | None) -> Call:
        for spec in self.signature.inputs:
            if spec.dtype == "BYTES" and spec.shape and isinstance(rows := values.get(spec.name), list):
                check_rows(len(rows), self._limits)
        call = super().encode_named(values, parameters)
        check_parameters(call.parameters)
        return call

    def requests(self, tensors: Tensors) -> list[Tensors]:
        if self.config.max_batch_size > 0:
            check_rows(max(map(len, tensors.values()), default=0), self._limits)
        if self._reranks:
            check_pairing(sum(map(len, tensors["text"].flat)), self._limits)
        check_strings(tensors, self.signature, self._limits)
        return super().requests(tensors)


def check_rows(count: int, limits: Limits) -> None:
    if count > limits.rows:
        raise past_limit(f"The request has {count:,} rows", "rows", limits.rows)


def check_pairing(size: int, limits: Limits) -> None:
    """Check the size of a reranking query that is repeated for each document."""
    if size > limits.body_bytes:
        what = f"The query is paired with each document, which takes {size:,} bytes"
        raise past_limit(what, "body_bytes", limits.body_bytes)


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Refuse the parameters that cannot be put into a Triton request."""
    for name, value in parameters.items():
        is_number = isinstance(value, int | float) and abs(value) < 2**63
        if name.startswith("triton_") or "\0" in name:
            is_valid, wanted = False, "left out, because a name cannot start with triton_ or contain NUL"
        elif name in ("sequence_start", "sequence_end", "binary_data_output"):
            is_valid, wanted = isinstance(value, bool), "true or false"
        elif name == "sequence_id" and isinstance(value, str):
            is_valid, wanted = len(value.encode()) <= 128, "at most 128 bytes long"
        elif name in SCHEDULING:
            is_valid, wanted = (
                type(value) is int and is_number and value >= 0,
                "a whole number that is not negative",
            )
        else:
            is_valid, wanted = (
                is_number or isinstance(value, str),
                "a string, a boolean or a number below 2^63",
            )
        if not is_valid:
            raise Failure(400, f"The parameter {name[:100]!r} must be {wanted}.", param="parameters")


def check_strings(tensors: Tensors, signature: Signature, limits: Limits) -> None:
    """Check a request's BYTES inputs."""
    specs = [spec for spec in signature.inputs if spec.dtype == "BYTES" and spec.name in tensors]
    for spec in specs:
        check_rows(tensors[spec.name].size, limits)
    check_items(((spec, item) for spec in specs for item in tensors[spec.name].flat), limits)


def check_items(items: Iterable[tuple[TensorSpec, bytes]], limits: Limits) -> None:
    """Check the elements of a request's BYTES inputs. An image's size is read from its header."""
    pixels = 0
    for spec, item in items:
        if spec.kind == "text" and len(item) > limits.text_bytes:
            what = f"A text in input '{spec.name}' has {len(item):,} bytes"
            raise past_limit(what, "text_bytes", limits.text_bytes)
        # A model that takes bytes may decode them as an image too.
        if spec.kind in ("image", "bytes", None) and (pixels := pixels + _pixels(spec, item)) > limits.pixels:
            raise past_limit(f"The request's images have at least {pixels:,} pixels", "pixels", limits.pixels)


def _pixels(spec: TensorSpec, data: bytes) -> int:
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        message = f"An image in input '{spec.name}' has too many pixels to decode. Send a smaller image."
        raise Failure(413, message, "limit_exceeded") from None
    except Exception:  # Pillow's readers raise many kinds of error for a damaged header.
        if spec.kind != "image":
            return 0
        raise Failure(
            400,
            f"Input '{spec.name}' contains a file that is not an image. Send a complete file in one of these "
            f"formats: {', '.join(FORMATS)}.",
        ) from None
