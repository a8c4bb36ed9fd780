"""Tokenizes texts, or pairs of texts, into a network's inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.steps import TOKENIZER_FILE, reject_unknown, texts_of


class Tokenize:
    """Tokenizes, truncates and pads texts.

    The settings are `inputs` and `outputs` (tensor names), `max_length`, `truncation_side`, `pad_id` and `parameters`
    (the accepted request parameters). `prompts` maps names to prompts, and `default_prompt` is one of those names.

    If `least_padded` is set, rows are padded to that length or to a higher power of two, because Triton only batches
    requests that have the same shape.
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self.settings = settings
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(settings["max_length"], direction=settings["truncation_side"])

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        reject_unknown(parameters, self.settings["parameters"])
        prompt = self._prompt(parameters)
        padded = self.pad(self.encode(tensors, prompt))
        if "pooling_mask" in self.settings["outputs"]:
            padded["pooling_mask"] = padded["attention_mask"].copy()
            padded["pooling_mask"][:, : self._length_of(prompt)] = 0
        return {name: padded[name] for name in self.settings["outputs"]}

    def count(self, tensors: dict[str, Any]) -> int:
        """Count the tokens that a request without parameters gives, apart from padding."""
        prompt = self._prompt({})
        rows = zip(*(texts_of(tensors, name) for name in self.settings["inputs"]))
        texts = [(prompt + text, *pair) if pair else prompt + text for text, *pair in rows]
        return sum(map(len, self.tokenizer.encode_batch_fast(texts)))

    def encode(self, tensors: dict[str, Any], prompt: str = "") -> list[Any]:
        first, *others = (texts_of(tensors, name) for name in self.settings["inputs"])
        if not first or any(len(other) != len(first) for other in others):
            counts = zip(self.settings["inputs"], map(len, (first, *others)))
            found = " and ".join(f"{count} in '{name}'" for name, count in counts)
            raise BadRequest(
                f"Every input must contain the same number of texts, and at least one, but the request has {found}"
            )
        return [self.tokenizer.encode(prompt + text, *pair) for text, *pair in zip(first, *others)]

    def pad(self, encodings: list[Any]) -> dict[str, Any]:
        lengths = [len(encoding) for encoding in encodings]
        if not min(lengths):
            raise BadRequest(
                "One of the texts has no tokens, for example because it is empty. This model requires at least "
                "one token, so remove that text from the request"
            )
        shape = (len(encodings), self._bucket(max(lengths)))
        ids = np.full(shape, self.settings["pad_id"], np.int64)
        mask, types = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        for row, (encoding, length) in enumerate(zip(encodings, lengths)):
            ids[row, :length], types[row, :length], mask[row, :length] = encoding.ids, encoding.type_ids, 1
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}

    def _bucket(self, length: int) -> int:
        minimum = self.settings["least_padded"]
        return (
            min(max(minimum, 1 << (length - 1).bit_length()), self.settings["max_length"])
            if minimum
            else length
        )

    def _prompt(self, parameters: dict[str, Any]) -> str:
        prompts = self.settings.get("prompts", {})
        name = parameters.get("prompt_name", self.settings.get("default_prompt"))
        if name is not None and not (isinstance(name, str) and name in prompts):
            advice = (
                f"Use one of: {', '.join(prompts)}"
                if prompts
                else "It has no named prompts, so remove the parameter"
            )
            raise BadRequest(
                f"The parameter 'prompt_name' is {name!r}, but the model has no prompt with that name. {advice}"
            )
        prompt = parameters.get("prompt", prompts.get(name, ""))
        if not isinstance(prompt, str):
            raise BadRequest(f"The parameter 'prompt' must be a string, but it is {prompt!r}")
        return prompt

    def _length_of(self, prompt: str) -> int:
        """Count the prompt's tokens, including a leading special token but not a trailing one."""
        if not prompt:
            return 0
        special = self.tokenizer.encode(prompt).special_tokens_mask
        return len(special) - sum(special[-1:])
