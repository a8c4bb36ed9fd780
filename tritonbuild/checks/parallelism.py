"""Whether a transformer can be split across GPUs with tensor parallelism."""

from collections.abc import Mapping
from typing import Any

from tritonbuild.errors import TritonBuildError

_HEADS = (
    "num_attention_heads",
    "n_head",
    "num_heads",
    "n_heads",
    "attention_heads",
    "decoder_attention_heads",
)


def attention_heads(config: Mapping[str, Any]) -> int | None:
    """The number of attention heads in a Hugging Face config.json, or None if it does not say."""
    merged = {**config, **(config.get("text_config") or {})}
    return next((merged[key] for key in _HEADS if isinstance(merged.get(key), int)), None)


def check_heads(heads: int | None, parts: int, error: type[TritonBuildError]) -> None:
    if heads is not None and heads % parts:
        divisors = ", ".join(str(number) for number in range(1, heads + 1) if heads % number == 0)
        raise error(
            f"The model has {heads} attention heads, which cannot be split evenly across {parts} GPUs. "
            f"Set the tensor parallel degree to one of {divisors}."
        )
