"""transformers' own `generate`, which takes any architecture that it has."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from .parameters import Decoding
from .preparing import model_class
from .rows import Row


class Engine:
    def __init__(self, settings: dict[str, Any], weights: Path, device: str, threads: int) -> None:
        self._settings, self._device = settings, device
        if threads:
            torch.set_num_threads(threads)
        kind = model_class(settings["encoder_decoder"])
        self._model = kind.from_pretrained(weights, dtype=settings["dtype"]).to(device).eval()
        for name in ("max_length", "min_length"):  # Each call says how many new tokens it wants.
            setattr(self._model.generation_config, name, None)

    def check(self, decoding: Decoding) -> None:
        pass

    def generate(self, rows: list[Row]) -> None:
        decoding, two_parts = rows[0].decoding, self._settings["encoder_decoder"]
        # In transformers, the padding of a batch would count as tokens that were seen.
        counts_seen = decoding.repetition_penalty != 1 or decoding.no_repeat_ngram_size
        if len(rows) > 1 and not two_parts and counts_seen:
            for row in rows:
                self.generate([row])
            return
        ids, mask = self._padded(rows)
        latest: list[Any] = []

        def watch(_: Any, scores: Any) -> Any:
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
        if decoding.num_beams == 1:
            options.update(logits_processor=[watch], stopping_criteria=[step])
        with torch.inference_mode(), torch.random.fork_rng(enabled=decoding.seed is not None):
            if decoding.seed is not None:
                torch.manual_seed(decoding.seed)
            most = max(row.limit for row in rows)
            made = self._model.generate(
                ids, attention_mask=mask, max_new_tokens=most, pad_token_id=self._pad, **options
            )
        for row, tokens in zip(rows, made[:, 1 if two_parts else ids.shape[1] :].tolist()):
            for token in tokens if decoding.num_beams > 1 else ():
                row.add(token)

    @property
    def _pad(self) -> int:
        own = self._model.generation_config.pad_token_id
        return [*self._settings["end_ids"], 0][0] if own is None else own

    def _padded(self, rows: list[Row]) -> tuple[Any, Any]:
        """A decoder goes on from the right end, so its padding is on the left."""
        width = max(len(row.ids) for row in rows)
        ids = torch.full((len(rows), width), self._pad)
        mask = torch.zeros_like(ids)
        for number, row in enumerate(rows):
            start = 0 if self._settings["encoder_decoder"] else width - len(row.ids)
            place = slice(start, start + len(row.ids))
            ids[number, place], mask[number, place] = torch.tensor(row.ids), 1
        return ids.to(self._device), mask.to(self._device)
