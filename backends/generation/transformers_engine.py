"""The text generation engine that uses `generate` from transformers, and so supports all of its architectures."""

from __future__ import annotations

import copy
import queue
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .parameters import Decoding
from .preparing import model_class
from .rows import Row


class Engine:
    def __init__(
        self, settings: dict[str, Any], weights: Path, device: str, threads: int, batches: int
    ) -> None:
        self._settings, self._device = settings, device
        if threads:
            torch.set_num_threads(threads)
        kind = model_class(settings["encoder_decoder"])
        self._model = kind.from_pretrained(weights, dtype=settings["dtype"]).to(device).eval()
        # Each call to `generate` sets its own number of new tokens.
        for name in ("max_length", "min_length"):
            setattr(self._model.generation_config, name, None)
        # Some architectures keep the state of a generation in their layers, so each batch gets its own copy of the
        # model. The copies share the weights.
        tensors = {id(tensor): tensor for tensor in (*self._model.parameters(), *self._model.buffers())}
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(batches):
            self._idle.put(copy.deepcopy(self._model, dict(tensors)))

    def check(self, decoding: Decoding) -> None:
        pass

    def batch_key(self, row: Row) -> object:
        # The repetition settings in transformers would treat a batch's padding as tokens already seen.
        limits_repetition = row.decoding.repetition_penalty != 1 or row.decoding.no_repeat_ngram_size
        return row if limits_repetition and not self._settings["encoder_decoder"] else None

    def generate(self, rows: list[Row], pause: Callable[[], None]) -> None:
        pause()
        model = self._idle.get()
        try:
            self._generate(model, rows, pause)
        finally:
            self._idle.put(model)

    def _generate(self, model: Any, rows: list[Row], pause: Callable[[], None]) -> None:
        decoding, encoder_decoder = rows[0].decoding, self._settings["encoder_decoder"]
        gpus = [] if self._device == "cpu" else [self._device]
        ids, mask = self._padded(rows)
        latest: list[Any] = []

        def watch(_: Any, scores: Any) -> Any:
            # All batches sample from torch's one random generator, so each takes its own state back after a pause.
            with torch.random.fork_rng(gpus, enabled=decoding.do_sample):
                pause()
            latest[:] = [scores.log_softmax(-1)] if decoding.logprobs else []
            return scores

        def step(so_far: Any, *_: Any, **__: Any) -> Any:
            tokens = so_far[:, -1].tolist()
            done = [
                row.add(token, float(latest[0][number, token]) if latest else None)
                for number, (row, token) in enumerate(zip(rows, tokens))
            ]
            return torch.tensor(done, device=so_far.device)

        options = {
            name: value for name, value in decoding._asdict().items() if name not in ("seed", "logprobs")
        }
        for name in () if decoding.do_sample else ("temperature", "top_k", "top_p"):
            del options[name]
        options["bad_words_ids"] = [list(word) for word in decoding.bad_words_ids] or None
        options.update(logits_processor=[watch], stopping_criteria=[step] if decoding.num_beams == 1 else [])
        if decoding.do_sample:
            torch.manual_seed(secrets.randbits(64) if decoding.seed is None else decoding.seed)
        maximum = max(row.limit for row in rows)
        with torch.inference_mode():
            sequences = model.generate(
                ids, attention_mask=mask, max_new_tokens=maximum, pad_token_id=self._pad, **options
            )
        for row, tokens in zip(rows, sequences[:, 1 if encoder_decoder else ids.shape[1] :].tolist()):
            for token in tokens if decoding.num_beams > 1 else ():
                row.add(token)

    @property
    def _pad(self) -> int:
        pad_id = self._model.generation_config.pad_token_id
        return [*self._settings["end_ids"], 0][0] if pad_id is None else pad_id

    def _padded(self, rows: list[Row]) -> tuple[Any, Any]:
        """Pad the prompts to one length. A decoder-only model continues from the right, so it is padded on the left."""
        width = max(len(row.ids) for row in rows)
        ids = torch.full((len(rows), width), self._pad)
        mask = torch.zeros_like(ids)
        for number, row in enumerate(rows):
            start = 0 if self._settings["encoder_decoder"] else width - len(row.ids)
            place = slice(start, start + len(row.ids))
            ids[number, place], mask[number, place] = torch.tensor(row.ids), 1
        return ids.to(self._device), mask.to(self._device)
