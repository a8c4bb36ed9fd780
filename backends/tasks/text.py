"""From texts, or pairs of them, to a network's inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.steps import TOKENIZER_FILE, refuse_unknown


def texts_of(tensors: dict[str, Any], name: str) -> list[str]:
    try:
        return [item.decode() for item in tensors[name].flat]
    except UnicodeDecodeError as error:
        raise BadRequest(f"input '{name}' must be UTF-8 text: {error}") from None


class Tokenize:
    """Settings: `inputs` and `outputs` by name, `max_length`, `truncation_side`, `pad_id`, and `parameters`.

    With `least_padded`, rows are padded to that length or a higher power of two, since Triton batches only
    requests of one shape.
    `prompts` are by name, with `default_prompt` among them.
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self.settings = settings
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(settings["max_length"], direction=settings["truncation_side"])

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        refuse_unknown(parameters, self.settings["parameters"])
        prompt = self._prompt(parameters)
        padded = self.pad(self.encode(tensors, prompt))
        if "pooling_mask" in self.settings["outputs"]:
            padded["pooling_mask"] = padded["attention_mask"].copy()
            padded["pooling_mask"][:, : self._length_of(prompt)] = 0
        return {name: padded[name] for name in self.settings["outputs"]}

    def encode(self, tensors: dict[str, Any], prompt: str = "") -> list[Any]:
        first, *others = (texts_of(tensors, name) for name in self.settings["inputs"])
        if not first or any(len(other) != len(first) for other in others):
            raise BadRequest(f"{' and '.join(self.settings['inputs'])} need as many texts each, at least one")
        return [self.tokenizer.encode(prompt + text, *pair) for text, *pair in zip(first, *others)]

    def pad(self, encodings: list[Any]) -> dict[str, Any]:
        lengths = [len(encoding) for encoding in encodings]
        if not min(lengths):
            raise BadRequest("this model has no answer to a text without tokens, such as an empty one")
        shape = (len(encodings), self._bucket(max(lengths)))
        ids = np.full(shape, self.settings["pad_id"], np.int64)
        mask, types = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        for row, (encoding, length) in enumerate(zip(encodings, lengths)):
            ids[row, :length], types[row, :length], mask[row, :length] = encoding.ids, encoding.type_ids, 1
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}

    def _bucket(self, length: int) -> int:
        least = self.settings["least_padded"]
        return (
            min(max(least, 1 << (length - 1).bit_length()), self.settings["max_length"]) if least else length
        )

    def _prompt(self, parameters: dict[str, Any]) -> str:
        prompts = self.settings.get("prompts", {})
        name = parameters.get("prompt_name", self.settings.get("default_prompt"))
        if name is not None and not (isinstance(name, str) and name in prompts):
            raise BadRequest(
                f"there is no prompt called {name!r}. The model has: {', '.join(prompts) or 'none'}"
            )
        prompt = parameters.get("prompt", prompts.get(name, ""))
        if not isinstance(prompt, str):
            raise BadRequest(f"prompt must be text, not {prompt!r}")
        return prompt

    def _length_of(self, prompt: str) -> int:
        """In tokens, with any special one before it and without one after it."""
        if not prompt:
            return 0
        special = self.tokenizer.encode(prompt).special_tokens_mask
        return len(special) - sum(special[-1:])
