"""CTranslate2."""

from __future__ import annotations

import importlib
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..common import BadRequest
from .choosing import choose
from .parameters import Decoding
from .rows import Row


class Engine:
    def __init__(self, settings: dict[str, Any], weights: Path, device: str, threads: int) -> None:
        self._library = _library()
        self._settings, self._two_parts = settings, settings["encoder_decoder"]
        kind, _, index = device.partition(":")
        make = self._library.Translator if self._two_parts else self._library.Generator
        self._model = make(str(weights), kind, device_index=int(index or 0), intra_threads=threads)
        names = ("vocabulary.json", "shared_vocabulary.json", "target_vocabulary.json")
        self._tokens = json.loads(
            next(weights / name for name in names if (weights / name).exists()).read_bytes()
        )
        self._ids = {token: number for number, token in enumerate(self._tokens)}

    def check(self, decoding: Decoding) -> None:
        if decoding.num_beams > 1 and (decoding.do_sample or self._looks_at_prompt(decoding)):
            raise BadRequest(
                "with several beams, CTranslate2 does not support do_sample, or for a decoder-only model "
                "repetition_penalty and no_repeat_ngram_size. Build with engine='transformers'"
            )

    def generate(self, rows: list[Row]) -> None:
        decoding = rows[0].decoding
        if decoding.seed is not None or self._looks_at_prompt(decoding):
            for row in rows:
                self._choose_each_token(row)
            return
        shortest = [row for row in rows if len(row.ids) == 1]
        if 0 < len(shortest) < len(rows):  # Beside a prompt of one token, it would repeat the longer ones.
            self.generate(shortest)
            self.generate([row for row in rows if row not in shortest])
            return
        options: dict[str, Any] = {
            "beam_size": decoding.num_beams,
            "length_penalty": decoding.length_penalty,
            "repetition_penalty": decoding.repetition_penalty,
            "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
            "suppress_sequences": [self._spelt(word) for word in decoding.bad_words_ids] or None,
            "sampling_topk": min(decoding.top_k, len(self._tokens)) if decoding.do_sample else 1,
            "sampling_topp": decoding.top_p,
            "sampling_temperature": decoding.temperature,
            "return_scores": decoding.logprobs,
        }
        if decoding.num_beams == 1:
            options["callback"] = lambda step: rows[step.batch_id].add(step.token_id, step.log_prob)
        results = self._call(rows, decoding.min_new_tokens, max(row.limit for row in rows), options)
        for row, result in zip(rows, results if decoding.num_beams > 1 else ()):
            tokens = (
                [self._ids[t] for t in result.hypotheses[0]] if self._two_parts else result.sequences_ids[0]
            )
            for token in [*tokens, self._settings["end_ids"][0]]:
                row.add(token)

    def _looks_at_prompt(self, decoding: Decoding) -> bool:
        """In transformers these count the prompt's tokens too, and in CTranslate2 only the new ones."""
        return not self._two_parts and (decoding.repetition_penalty != 1 or decoding.no_repeat_ngram_size > 0)

    def _choose_each_token(self, row: Row) -> None:
        """For what CTranslate2 cannot do itself; its seed is one for the whole process.

        It runs greedily and shows its logits. Where our choice is another, it starts again from there.
        """
        rng = np.random.default_rng(row.decoding.seed)
        lead = self._settings["start_ids"][:1] if self._two_parts else row.ids

        def step(made: Any) -> bool:
            logits = np.array(
                made.logits.to_device(self._library.Device.cpu).to(self._library.DataType.float32)
            )
            barred = self._settings["end_ids"] if len(row.tokens) < row.decoding.min_new_tokens else []
            token, logprob = choose(logits.ravel(), [*lead, *row.tokens], barred, row.decoding, rng)
            return row.add(token, logprob if row.decoding.logprobs else None) or token != made.token_id

        while not row.is_done:
            before = len(row.tokens)
            self._call(
                [row], 0, row.limit - before, {"beam_size": 1, "return_logits_vocab": True, "callback": step}
            )
            if len(row.tokens) == before:
                raise RuntimeError("CTranslate2 made no token")

    def _call(self, rows: list[Row], least: int, most: int, options: dict[str, Any]) -> Any:
        """Each row goes on from the tokens that it has."""
        options = {**options, "end_token": self._settings["end_ids"] or None}
        if not self._two_parts:
            starts = [self._spelt([*row.ids, *row.tokens]) for row in rows]
            return self._model.generate_batch(
                starts, min_length=least, max_length=most, include_prompt_in_result=False, **options
            )
        done = len(rows[0].tokens)
        if done:
            callback = options["callback"]
            options["callback"] = lambda step: step.step >= done and callback(step)
        return self._model.translate_batch(
            [self._spelt(row.ids) for row in rows],
            [self._spelt(row.tokens) for row in rows] if done else None,
            max_input_length=0,
            min_decoding_length=least,
            max_decoding_length=done + most,
            **options,
        )

    def _spelt(self, ids: Any) -> list[str]:
        return [self._tokens[number] for number in ids]


def _library() -> Any:
    """Only the compiled part. The package's own start imports torch and transformers wherever it finds them."""
    found = None if "ctranslate2" in sys.modules else importlib.util.find_spec("ctranslate2")
    if found is None:
        return importlib.import_module("ctranslate2._ext")
    sys.modules["ctranslate2"] = importlib.util.module_from_spec(found)
    try:
        return importlib.import_module("ctranslate2._ext")
    finally:
        del sys.modules["ctranslate2"]
