"""From prompts and parameters to rows, and from rows to batches for an engine."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.steps import TOKENIZER_FILE
from .parameters import Decoding, new_token_bounds, read_parameters
from .rows import Row

WEIGHTS_FOLDER = "weights"
# Some tokenizers drop the space before a text's first word, so new text is decoded after these.
_CONTEXT_TOKENS = 4
_LENGTH_SPREAD = 64  # A batch's shorter prompts wait for its longer ones.
_MAX_ROWS = 32


class Generator:
    """Settings: `engine`, `encoder_decoder`, `context` in tokens, `start_ids`, `end_ids`, and the `defaults`.

    An engine is made from the settings, the folder of weights, the device and the threads. Its `check` refuses
    a decoding that it lacks, and its `generate` finishes a batch of rows.
    """

    def __init__(self, settings: dict[str, Any], folder: Path, device: str, threads: int = 0) -> None:
        self._settings = settings
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        module = importlib.import_module(f"{__package__}.{settings['engine']}_engine")
        self.engine = module.Engine(settings, folder / WEIGHTS_FOLDER, device, threads)

    def rows(self, prompts: Sequence[str], parameters: Mapping[str, Any]) -> list[Row]:
        """Raises `BadRequest`."""
        values = read_parameters(parameters, self._settings["defaults"])
        words = [form for word in values.get("bad_words", ()) for form in (word, f" {word}")]
        banned = [self._tokenizer.encode(word, add_special_tokens=False).ids for word in words]
        values["bad_words_ids"] = tuple(map(tuple, filter(None, [*values.get("bad_words_ids", ()), *banned])))
        size = self._tokenizer.get_vocab_size()
        if any(number >= size for word in values["bad_words_ids"] for number in word):
            raise BadRequest(f"bad_words_ids holds an id past the vocabulary's {size}")
        decoding = Decoding(**{name: values[name] for name in Decoding._fields if name in values})
        if not decoding.do_sample:  # These then mean nothing, and would only keep rows apart.
            decoding = decoding._replace(temperature=1.0, top_k=0, top_p=1.0, seed=None)
        if decoding.logprobs and decoding.num_beams > 1:
            raise BadRequest("logprobs is not supported with several beams")
        self.engine.check(decoding)
        return [self._row(prompt, decoding, values) for prompt in prompts]

    def batches(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        """A seeded row goes alone, so that its text does not depend on who else is there."""
        groups: dict[object, list[list[Row]]] = {}
        for row in sorted(rows, key=lambda row: len(row.ids)):
            own = groups.setdefault(
                row if row.decoding.seed is not None else (row.decoding, _beam_limit(row)), []
            )
            if not own or len(own[-1]) == _MAX_ROWS or len(row.ids) - len(own[-1][0].ids) > _LENGTH_SPREAD:
                own.append([])
            own[-1].append(row)
        return (batch for own in groups.values() for batch in own)

    def run(self, rows: Sequence[Row]) -> None:
        for batch in self.batches(rows):
            self.engine.generate(batch)
            for row in batch:
                row.end()

    def _row(self, prompt: str, decoding: Decoding, values: Mapping[str, Any]) -> Row:
        settings = self._settings
        context, two_parts = settings["context"], settings["encoder_decoder"]
        ids = self._tokenizer.encode(prompt).ids or settings["start_ids"][:1]
        if not ids:
            raise BadRequest("this model cannot continue an empty prompt")
        if len(ids) > context - (not two_parts):
            raise BadRequest(
                f"a prompt has {len(ids)} tokens, and the model's context holds {context}. Shorten it"
            )
        before = 1 if two_parts else len(ids)
        least, most = new_token_bounds(values, before)
        most = min(most, context - before)
        decode = self._decoder([] if two_parts else ids[-_CONTEXT_TOKENS:])
        decoding = decoding._replace(min_new_tokens=min(least, most))
        return Row(prompt, ids, decoding, most, values.get("stop_strings", ()), decode, settings["end_ids"])

    def _decoder(self, lead: list[int]) -> Callable[[list[int]], str]:
        skipped = len(self._tokenizer.decode(lead))
        return lambda tokens: self._tokenizer.decode([*lead, *tokens])[skipped:]


def _beam_limit(row: Row) -> int | None:
    """The best beam depends on the length, so there a row cannot simply stop early."""
    return row.limit if row.decoding.num_beams > 1 else None
