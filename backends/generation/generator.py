"""Turns prompts and parameters into rows, and groups the rows into batches for an engine."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.steps import TOKENIZER_FILE
from .parameters import Decoding, new_token_bounds, read_parameters
from .prompts import Prompts
from .rows import Row

WEIGHTS_FOLDER = "weights"
# Some tokenizers drop the space before the first word of a text. To keep it, new tokens are decoded together with
# this many tokens from the end of the prompt.
_CONTEXT_TOKENS = 4
# The maximum difference in prompt length within a batch, because shorter prompts wait for longer ones.
_LENGTH_SPREAD = 64
_MAX_ROWS = 32


class Generator:
    """Generates text with the engine that the settings name.

    The settings are `engine`, `encoder_decoder`, `context` (in tokens), `start_ids`, `end_ids`, `defaults` and, if the
    model has a chat template, `chat`.

    An engine is constructed from the settings, the weights folder, the device, the number of threads and the number of
    batches that can run side by side. Its `check` method rejects decoding settings that it does not support, and its
    `batch_key` method returns different values for rows that it cannot generate together.

    Its `generate` method finishes a batch of rows. It calls `pause` before it computes and after each token, and other
    batches compute during that call. An engine that never calls `pause` computes at the same time as they do.
    """

    def __init__(
        self, settings: dict[str, Any], folder: Path, device: str, threads: int = 0, batches: int = 1
    ) -> None:
        self._settings = settings
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._prompts = Prompts(self._tokenizer, settings.get("chat"))
        module = importlib.import_module(f"{__package__}.{settings['engine']}_engine")
        self.engine = module.Engine(settings, folder / WEIGHTS_FOLDER, device, threads, batches)

    def rows(self, prompts: Sequence[str], parameters: Mapping[str, Any]) -> list[Row]:
        """Create a row for each prompt. Raises `BadRequest` if a prompt or a parameter is invalid."""
        values = read_parameters(parameters, self._settings["defaults"])
        words = [form for word in values.get("bad_words", ()) for form in (word, f" {word}")]
        banned = [self._tokenizer.encode(word, add_special_tokens=False).ids for word in words]
        values["bad_words_ids"] = tuple(map(tuple, filter(None, [*values.get("bad_words_ids", ()), *banned])))
        size = self._tokenizer.get_vocab_size()
        if unknown := [number for word in values["bad_words_ids"] for number in word if number >= size]:
            raise BadRequest(
                f"The parameter 'bad_words_ids' contains the token ID {unknown[0]}, which is not in the model's "
                f"vocabulary. Use IDs from 0 to {size - 1}"
            )
        decoding = Decoding(**{name: values[name] for name in Decoding._fields if name in values})
        # Without sampling these have no effect, and differences in them would prevent batching.
        if not decoding.do_sample:
            decoding = decoding._replace(temperature=1.0, top_k=0, top_p=1.0, seed=None)
        if decoding.logprobs and decoding.num_beams > 1:
            raise BadRequest(
                "The parameter 'logprobs' is not supported with beam search, and 'num_beams' is "
                f"{decoding.num_beams}. Set 'num_beams' to 1, or remove 'logprobs'"
            )
        self.engine.check(decoding)
        return [self._row(prompt, decoding, values) for prompt in prompts]

    def batches(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """Group rows into batches. A row with a seed runs alone, so that its text does not depend on other requests."""
        groups: dict[object, list[list[Row]]] = {}
        for row in sorted(rows, key=lambda row: len(row.ids)):
            key = (row.decoding, _beam_limit(row), self.engine.batch_key(row))
            group = groups.setdefault(row if row.decoding.seed is not None else key, [])
            if (
                not group
                or len(group[-1]) == _MAX_ROWS
                or len(row.ids) - len(group[-1][0].ids) > _LENGTH_SPREAD
            ):
                group.append([])
            group[-1].append(row)
        return (batch for group in groups.values() for batch in group)

    def run(self, rows: Sequence[Row], pause: Callable[[], None] = lambda: None) -> None:
        for batch in self.batches(rows):
            self.engine.generate(batch, pause)
            for row in batch:
                row.end()

    def _row(self, text: str, decoding: Decoding, values: Mapping[str, Any]) -> Row:
        settings = self._settings
        context, encoder_decoder = settings["context"], settings["encoder_decoder"]
        is_conversation = values.get("chat", False)
        prompt, ids = self._prompts.encode(text, is_conversation)
        ids = ids or settings["start_ids"][:1]
        if not ids:
            raise BadRequest(
                "A prompt is empty, and this model has no start token to generate from. Send a non-empty prompt"
            )
        longest = context if encoder_decoder else context - 1
        if len(ids) > longest:
            raise BadRequest(
                f"A prompt has {len(ids)} tokens, but the model's context length is {context} tokens. Shorten the "
                f"prompt to at most {longest} tokens"
            )
        before = 1 if encoder_decoder else len(ids)
        minimum, maximum = new_token_bounds(values, before)
        maximum = min(maximum, context - before)
        decode = self._decoder([] if encoder_decoder or is_conversation else ids[-_CONTEXT_TOKENS:])
        decoding = decoding._replace(min_new_tokens=min(minimum, maximum))
        row = Row(prompt, ids, decoding, maximum, values.get("stop_strings", ()), decode, settings["end_ids"])
        row.has_details = values.get("details", False)
        return row

    def _decoder(self, prefix: list[int]) -> Callable[[list[int]], str]:
        skipped = len(self._tokenizer.decode(prefix))
        return lambda tokens: self._tokenizer.decode([*prefix, *tokens])[skipped:]


def _beam_limit(row: Row) -> int | None:
    """With beam search the best sequence depends on the length limit, so rows in a batch must share that limit."""
    return row.limit if row.decoding.num_beams > 1 else None
