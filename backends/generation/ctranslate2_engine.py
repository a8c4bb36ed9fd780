"""The text generation engine that uses CTranslate2."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..common import BadRequest
from ..common.ctranslate import library
from .choosing import choose
from .parameters import Decoding
from .rows import Row


class Engine:
    def __init__(
        self, settings: dict[str, Any], weights: Path, device: str, threads: int, batches: int
    ) -> None:
        self._library = library()
        self._settings, self._encoder_decoder = settings, settings["encoder_decoder"]
        kind, _, index = device.partition(":")
        make = self._library.Translator if self._encoder_decoder else self._library.Generator
        # Each batch needs one of the `inter_threads`, which share the weights.
        self._model = make(
            str(weights), kind, device_index=int(index or 0), inter_threads=batches, intra_threads=threads
        )
        names = ("vocabulary.json", "shared_vocabulary.json", "target_vocabulary.json")
        self._tokens = json.loads(
            next(weights / name for name in names if (weights / name).exists()).read_bytes()
        )
        self._ids = {token: number for number, token in enumerate(self._tokens)}

    def check(self, decoding: Decoding) -> None:
        if decoding.num_beams > 1 and (decoding.do_sample or self._depends_on_prompt(decoding)):
            conflicts = {
                "do_sample": decoding.do_sample,
                "repetition_penalty": not self._encoder_decoder and decoding.repetition_penalty != 1,
                "no_repeat_ngram_size": not self._encoder_decoder and decoding.no_repeat_ngram_size > 0,
            }
            names = " or ".join(f"'{name}'" for name, is_set in conflicts.items() if is_set)
            raise BadRequest(
                f"For this model, the CTranslate2 engine does not support beam search together with {names}, and "
                f"'num_beams' is {decoding.num_beams}. Set 'num_beams' to 1. To use them together, run the model "
                'in FP32 or FP16 with `tb.build(engine="transformers")` or, on DJL Serving, with '
                '`DJLModel(engine="transformers")`'
            )

    def batch_key(self, row: Row) -> object:
        # If a batch contains a one-token prompt, CTranslate2 repeats the longer prompts in its output.
        return row if self._depends_on_prompt(row.decoding) else len(row.ids) == 1

    def generate(self, rows: list[Row], pause: Callable[[], None]) -> None:
        decoding = rows[0].decoding
        if decoding.seed is not None or self._depends_on_prompt(decoding):
            self._choose_each_token(rows[0], pause)
            return

        def step(result: Any) -> bool:
            is_done = rows[result.batch_id].add(result.token_id, result.log_prob)
            pause()
            return is_done

        options: dict[str, Any] = {
            "beam_size": decoding.num_beams,
            "length_penalty": decoding.length_penalty,
            "repetition_penalty": decoding.repetition_penalty,
            "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
            "suppress_sequences": [self._to_tokens(word) for word in decoding.bad_words_ids] or None,
            "sampling_topk": min(decoding.top_k, len(self._tokens)) if decoding.do_sample else 1,
            # A smaller value would round to 0, which is an error.
            "sampling_topp": max(decoding.top_p, 1e-30),
            "sampling_temperature": decoding.temperature,
            "return_scores": decoding.logprobs,
        }
        if decoding.num_beams == 1:  # Beam search has no callback, so it cannot pause.
            options["callback"] = step
            pause()
        results = self._call(rows, decoding.min_new_tokens, max(row.limit for row in rows), options)
        for row, result in zip(rows, results if decoding.num_beams > 1 else ()):
            tokens = (
                [self._ids[t] for t in result.hypotheses[0]]
                if self._encoder_decoder
                else result.sequences_ids[0]
            )
            for token in [*tokens, self._settings["end_ids"][0]]:
                row.add(token)

    def _depends_on_prompt(self, decoding: Decoding) -> bool:
        """Return whether a repetition setting must take the prompt into account.

        transformers applies these settings to the prompt's tokens too, but CTranslate2 only applies them to new
        tokens.
        """
        return not self._encoder_decoder and (
            decoding.repetition_penalty != 1 or decoding.no_repeat_ngram_size > 0
        )

    def _choose_each_token(self, row: Row, pause: Callable[[], None]) -> None:
        """Generate a row by choosing each token in Python, for settings that CTranslate2 cannot apply itself.

        These are the repetition settings and a per-request seed, since CTranslate2 has one seed for the whole
        process. CTranslate2 decodes greedily and reports its logits. Whenever `choose` picks a different token,
        decoding restarts from that token.
        """
        rng = np.random.default_rng(row.decoding.seed)
        prefix = self._settings["start_ids"][:1] if self._encoder_decoder else row.ids

        def step(result: Any) -> bool:
            logits = np.array(
                result.logits.to_device(self._library.Device.cpu).to(self._library.DataType.float32)
            )
            suppressed = self._settings["end_ids"] if len(row.tokens) < row.decoding.min_new_tokens else []
            token, logprob = choose(logits.ravel(), [*prefix, *row.tokens], suppressed, row.decoding, rng)
            is_done = row.add(token, logprob if row.decoding.logprobs else None)
            pause()
            return is_done or token != result.token_id

        pause()
        while not row.is_done:
            before = len(row.tokens)
            self._call(
                [row], 0, row.limit - before, {"beam_size": 1, "return_logits_vocab": True, "callback": step}
            )
            if self._encoder_decoder and not row.tokens:
                return  # CTranslate2 generates nothing for an input that has only special tokens.
            if len(row.tokens) == before:
                raise RuntimeError("CTranslate2 stopped without generating a token")

    def _call(self, rows: list[Row], minimum: int, maximum: int, options: dict[str, Any]) -> Any:
        """Run CTranslate2, continuing each row from the tokens that it already has."""
        options = {**options, "end_token": self._settings["end_ids"] or None}
        if not self._encoder_decoder:
            starts = [self._to_tokens([*row.ids, *row.tokens]) for row in rows]
            return self._model.generate_batch(
                starts, min_length=minimum, max_length=maximum, include_prompt_in_result=False, **options
            )
        done = len(rows[0].tokens)
        if done:
            callback = options["callback"]
            options["callback"] = lambda step: step.step >= done and callback(step)
        return self._model.translate_batch(
            [self._to_tokens(row.ids) for row in rows],
            [self._to_tokens(row.tokens) for row in rows] if done else None,
            max_input_length=0,
            min_decoding_length=minimum,
            max_decoding_length=done + maximum,
            **options,
        )

    def _to_tokens(self, ids: Any) -> list[str]:
        return [self._tokens[number] for number in ids]
