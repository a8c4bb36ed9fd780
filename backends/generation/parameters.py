"""A request's parameters, under Hugging Face's names and with its meanings."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..common import BadRequest

_ALIASES = {
    "stop": "stop_strings",
    "stop_sequences": "stop_strings",
    # FasterTransformer's.
    "beam_width": "num_beams",
    "len_penalty": "length_penalty",
    "max_seq_len": "max_length",
    "random_seed": "seed",
    "stop_words_list": "stop_strings",
    "bad_words_list": "bad_words",
    "output_log_probs": "logprobs",
}
# Hugging Face has nothing that means the same, so only the value that turns each off is taken.
_REFUSED = {"presence_penalty": "Use repetition_penalty", "beam_search_diversity_rate": "Leave it out"}
_WHOLE = {
    "max_new_tokens": (1, 2**31),
    "max_length": (1, 2**31),
    "min_new_tokens": (0, 2**31),
    "min_length": (0, 2**31),
    "num_beams": (1, 32),
    "top_k": (0, 2**31),
    "no_repeat_ngram_size": (0, 2**31),
    "seed": (0, 2**64 - 1),
}
_REAL = {
    "temperature": (0, 1e6),
    "top_p": (0, 1),
    "repetition_penalty": (0, 1e6),
    "length_penalty": (-1e6, 1e6),
}
_DEFAULT_NEW_TOKENS = 20


class Decoding(NamedTuple):
    """How tokens are chosen. Rows share a call of the engine only where all of this is equal."""

    num_beams: int = 1
    length_penalty: float = 1.0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    seed: int | None = None
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    min_new_tokens: int = 0
    logprobs: bool = False


NAMES = (*Decoding._fields, "max_new_tokens", "max_length", "min_length", "stop_strings", "bad_words")


def read_parameters(sent: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Checked, under their own names, and over the model's `defaults`."""
    given: dict[str, Any] = {}
    for key, value in sent.items():
        name = _ALIASES.get(key, key)
        if key in _REFUSED and value:
            raise BadRequest(f"{key} is not supported. {_REFUSED[key]}")
        if key in _REFUSED or value is None:
            continue
        if name not in NAMES:
            close = difflib.get_close_matches(key, NAMES, 1)
            hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(NAMES)}"
            raise BadRequest(f"there is no parameter '{key}'. {hint}")
        if given.setdefault(name, checked := _checked(key, name, value)) != checked:
            raise BadRequest(f"{key} is another name for {name}, and the two differ. Keep one")
    # A request's own length replaces the model's, under whichever of the two names.
    pairs = (("max_new_tokens", "max_length"), ("min_new_tokens", "min_length"))
    replaced = {name for pair in pairs if given.keys() & pair for name in pair}
    return {**{name: value for name, value in defaults.items() if name not in replaced}, **given}


def new_token_bounds(values: Mapping[str, Any], before: int) -> tuple[int, int]:
    """The least and the most new tokens. `max_length` and `min_length` count the `before` that precede them."""
    most = values.get("max_new_tokens") or values.get("max_length", before + _DEFAULT_NEW_TOKENS) - before
    if most < 1:
        raise BadRequest(
            f"max_length is {values['max_length']}, and counts the {before} tokens that are there already. "
            "Raise it, or set max_new_tokens"
        )
    return min(most, values.get("min_new_tokens", max(0, values.get("min_length", 0) - before))), most


def _checked(key: str, name: str, value: Any) -> Any:
    if name in _WHOLE:
        low, high = _WHOLE[name]
        if type(value) is not int or not low <= value <= high:
            raise BadRequest(f"{key} must be a whole number from {low} to {high}, not {value!r}")
    elif name in _REAL:
        least, most = _REAL[name]
        if type(value) not in (int, float) or not math.isfinite(value) or not least < value <= most:
            greedy = ". For greedy decoding, set do_sample to false" if name == "temperature" else ""
            raise BadRequest(
                f"{key} must be a number above {least:g} and up to {most:g}, not {value!r}{greedy}"
            )
    elif name in ("do_sample", "logprobs"):
        if type(value) is not bool:
            raise BadRequest(f"{key} must be true or false, not {value!r}")
    elif name == "bad_words_ids":
        lists = isinstance(value, list) and all(isinstance(word, list) and word for word in value)
        if not lists or not all(type(number) is int and number >= 0 for word in value for number in word):
            raise BadRequest(f"{key} must be a list of lists of token ids")
    else:
        value = [value] if isinstance(value, str) else value
        if not isinstance(value, list) or not all(isinstance(text, str) and text for text in value):
            raise BadRequest(
                f"{key} must be a list of texts. FasterTransformer's form, of ids and offsets, is not read"
            )
    return value
