"""Which engine generates, and why."""

from typing import Any, NamedTuple

from tritonbuild.builder.settings import Options
from tritonbuild.checks.parallelism import attention_heads, check_heads
from tritonbuild.errors import BuildError
from tritonbuild.host.files import human_size
from tritonbuild.host.imports import require

ENGINES = ("ctranslate2", "transformers", "vllm")
_LARGE = 6_000_000_000  # Bytes of weights: 3 billion parameters of 16 bits.


class Choice(NamedTuple):
    engine: str
    reason: str


def choose_engines(config: Any, weights: int, on_gpu: bool, options: Options) -> list[Choice]:
    """The engines to try, in order. `weights` are in bytes."""
    parts, asked = options.tensor_parallel or 1, options.engine
    check_heads(attention_heads(config.to_dict()), parts, BuildError)
    if asked not in (None, *ENGINES):
        raise BuildError(f"engine must be one of {', '.join(ENGINES)}, not {asked!r}.")
    if asked == "vllm" or (
        asked is None and (parts > 1 or (on_gpu and weights > _LARGE and not config.is_encoder_decoder))
    ):
        if config.is_encoder_decoder or any(group.device == "cpu" for group in options.groups):
            raise BuildError(
                "vLLM, which tensor parallelism needs too, takes a decoder-only model and a GPU."
            )
        why = (
            "as asked"
            if asked
            else "for tensor parallelism"
            if parts > 1
            else f"for {human_size(weights)} of weights on a GPU"
        )
        return [Choice("vllm", why)]
    if parts > 1:
        raise BuildError(f"Tensor parallelism needs engine='vllm', not '{asked}'.")
    if asked == "transformers":
        return [Choice(asked, "as asked")]
    require("ctranslate2", "generation")
    from tritonbuild._backends.generation.preparing import converts

    if not converts(config):
        if asked:
            raise BuildError(
                f"CTranslate2 does not have the architecture '{config.model_type}'. Leave `engine` out."
            )
        return [
            Choice("transformers", f"since CTranslate2 does not have the architecture '{config.model_type}'")
        ]
    if asked:
        return [Choice(asked, "as asked")]
    return [
        Choice(
            "ctranslate2",
            f"since it has the architecture '{config.model_type}', and is faster than transformers",
        ),
        Choice("transformers", "since CTranslate2 did not give the model's answers"),
    ]
