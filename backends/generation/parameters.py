"""Validates a request's generation parameters, which have the same names and meanings as in Hugging Face."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..common import BadRequest

_ALIASES = {
    "max_tokens": "max_new_tokens",
    "stop": "stop_strings",
    "stop_sequences": "stop_strings",
    # The names that FasterTransformer uses.
    "beam_width": "num_beams",
    "len_penalty": "length_penalty",
    "max_seq_len": "max_length",
    "random_seed": "seed",
    "stop_words_list": "stop_strings",
    "bad_words_list": "bad_words",
    "output_log_probs": "logprobs",
}
# These have no Hugging Face equivalent, so only the value that disables them is accepted. Each maps to the advice
# that the error gives.
_UNSUPPORTED = {
    "presence_penalty": "Use 'repetition_penalty' instead",
    "beam_search_diversity_rate": "Remove it from the request",
}
_INTEGER_RANGES = {
    "max_new_tokens": (1, 2**31),
    "max_length": (1, 2**31),
    "min_new_tokens": (0, 2**31),
    "min_length": (0, 2**31),
    "num_beams": (1, 32),
    "top_k": (0, 2**31),
    "no_repeat_ngram_size": (0, 2**31),
    "seed": (0, 2**64 - 1),
}
_FLOAT_RANGES = {
    "temperature": (0, 1e6),
    "top_p": (0, 1),
    "repetition_penalty": (0, 1e6),
    "length_penalty": (-1e6, 1e6),
}
_DEFAULT_NEW_TOKENS = 20


class Decoding(NamedTuple):
    """The settings that decide how tokens are chosen. Rows are batched together only if these are all equal."""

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


NAMES = (
    *Decoding._fields,
    *("max_new_tokens", "max_length", "min_length", "stop_strings", "bad_words", "chat", "details"),
)


def read_parameters(sent: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a request's parameters, resolve aliases, and fill in missing values from the model's `defaults`."""
    given: dict[str, Any] = {}
    sent_as: dict[str, str] = {}
    for key, value in sent.items():
        name = _ALIASES.get(key, key)
        if key in _UNSUPPORTED and value:
            raise BadRequest(f"The parameter '{key}' is not supported. {_UNSUPPORTED[key]}")
        if key in _UNSUPPORTED or value is None:
            continue
        if name not in NAMES:
            close = difflib.get_close_matches(key, NAMES, 1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Use one of: {', '.join(NAMES)}"
            raise BadRequest(f"The request has an unknown parameter '{key}'. {hint}")
        first_key = sent_as.setdefault(name, key)
        if given.setdefault(name, checked := _checked(key, name, value)) != checked:
            raise BadRequest(
                f"The parameters '{first_key}' and '{key}' are two names for the same setting, but they have "
                "different values. Send only one of them"
            )
    # A length limit in the request replaces the model's default, whichever of the two names each one uses.
    pairs = (("max_new_tokens", "max_length"), ("min_new_tokens", "min_length"))
    replaced = {name for pair in pairs if given.keys() & pair for name in pair}
    values = {**{name: value for name, value in defaults.items() if name not in replaced}, **given}
    if values.get("temperature") == 0:
        values["do_sample"] = False
    elif "do_sample" not in given and values.get("num_beams", 1) == 1 and _asks_for_sampling(given):
        values["do_sample"] = True
    return values


def _asks_for_sampling(given: Mapping[str, Any]) -> bool:
    """Whether the request has a parameter that would have no effect without sampling."""
    return "temperature" in given or given.get("top_k", 0) > 1 or given.get("top_p", 1) < 1


def new_token_bounds(values: Mapping[str, Any], before: int) -> tuple[int, int]:
    """Return the minimum and maximum number of new tokens.

    `before` is the number of tokens that precede them, which `max_length` and `min_length` include.
    """
    maximum = values.get("max_new_tokens") or values.get("max_length", before + _DEFAULT_NEW_TOKENS) - before
    if maximum < 1:
        raise BadRequest(
            f"The parameter 'max_length' is {values['max_length']}, which leaves no room for new tokens, because "
            f"it includes the {before} tokens that precede them. Set it to at least {before + 1}, or set "
            "'max_new_tokens' instead"
        )
    return min(maximum, values.get("min_new_tokens", max(0, values.get("min_length", 0) - before))), maximum


def _checked(key: str, name: str, value: Any) -> Any:
    if name in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[name]
        if type(value) is not int or not low <= value <= high:
            raise BadRequest(
                f"The parameter '{key}' must be an integer from {low} to {high}, but it is {value!r}"
            )
    elif name in _FLOAT_RANGES:
        minimum, maximum = _FLOAT_RANGES[name]
        is_number = type(value) in (int, float) and math.isfinite(value)
        if not is_number or not (minimum < value <= maximum or (name, value) == ("temperature", 0)):
            greedy = ". For greedy decoding, set it to 0" if name == "temperature" else ""
            raise BadRequest(
                f"The parameter '{key}' must be a number greater than {minimum:g} and at most {maximum:g}, but it "
                f"is {value!r}{greedy}"
            )
    elif name in ("do_sample", "logprobs", "chat", "details"):
        if type(value) is not bool:
            raise BadRequest(f"The parameter '{key}' must be true or false, but it is {value!r}")
    elif name == "bad_words_ids":
        lists = isinstance(value, list) and all(isinstance(word, list) and word for word in value)
        if not lists or not all(type(number) is int and number >= 0 for word in value for number in word):
            raise BadRequest(
                f"The parameter '{key}' must be a list of non-empty lists of token IDs, such as [[5], [12, 7]], "
                f"but it is {value!r:.80}"
            )
    else:
        value = [value] if isinstance(value, str) else value
        if not isinstance(value, list) or not all(isinstance(text, str) and text for text in value):
            raise BadRequest(
                f"The parameter '{key}' must be a list of non-empty strings, but it is {value!r:.80}. "
                "FasterTransformer's format of token IDs and offsets is not supported"
            )
    return value
