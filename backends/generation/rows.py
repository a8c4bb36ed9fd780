"""One prompt as it is being continued: its tokens so far, and its text in pieces of whole characters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .parameters import Decoding


class Row:
    """An engine calls `add` for each token, or `write` where it gives only text.

    Attributes:
        emit: Gets each piece of text, and the log-probabilities of the tokens behind it.
        on_end: Is called once, after the last piece.
        is_abandoned: Says that nobody waits for it any more.
    """

    def __init__(
        self,
        prompt: str,
        ids: list[int],
        decoding: Decoding,
        limit: int,
        stops: Sequence[str],
        decode: Any,
        ends: Any,
    ) -> None:
        """`decode` makes the new text from the new tokens, and `ends` are the tokens that end a text."""
        self.prompt, self.ids, self.decoding, self.limit, self.stops = prompt, ids, decoding, limit, stops
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.text = ""
        self.is_done = False
        self.emit: Callable[[str, list[float]], object] = lambda piece, logprobs: None
        self.on_end: Callable[[], object] = lambda: None
        self.is_abandoned: Callable[[], bool] = lambda: False
        self._decode, self._ends, self._reported = decode, ends, 0

    def add(self, token: int, logprob: float | None = None) -> bool:
        """Returns whether the row is done."""
        if self.is_done:
            return True
        self.tokens.append(token)
        self.logprobs += [] if logprob is None else [logprob]
        text = self._decode(self.tokens[: -1 if token in self._ends else None])
        last = (
            token in self._ends or len(self.tokens) >= self.limit or any(stop in text for stop in self.stops)
        )
        # A token can hold part of a character, which then decodes as U+FFFD until the rest comes.
        if text.startswith(self.text) and (last or not text.endswith("\ufffd")):
            self.write(text[len(self.text) :], last)
        if last or self.is_abandoned():
            self.end()
        return self.is_done

    def write(self, piece: str, is_last: bool = False) -> None:
        fresh = self.logprobs[self._reported :]
        if piece or (is_last and fresh):
            self.text, self._reported = self.text + piece, len(self.logprobs)
            self.emit(piece, fresh)

    def end(self) -> None:
        if not self.is_done:
            self.is_done = True
            self.on_end()
