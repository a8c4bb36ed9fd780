"""The state of one prompt during generation: its new tokens, and their text in chunks of complete characters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .parameters import Decoding


class Row:
    """One prompt being continued. An engine calls `add` for each token, or `write` if it only returns text.

    Attributes:
        generated: The number of new tokens.
        finish_reason: "length" if the row reached its limit, "stop" if it ended by itself, and None until then.
        has_details: Whether the request asks for `details`.
        emit: Called with each chunk of text and the log probabilities of that chunk's tokens.
        on_end: Called once, after the last chunk.
        is_abandoned: Returns whether the caller has stopped waiting for this row.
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
        """`decode` converts the new tokens to text, and `ends` are the end-of-sequence token IDs."""
        self.prompt, self.ids, self.decoding, self.limit, self.stops = prompt, ids, decoding, limit, stops
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.text = ""
        self.generated = 0
        self.has_details = False
        self.finish_reason: str | None = None
        self.is_done = False
        self.emit: Callable[[str, list[float]], object] = lambda chunk, logprobs: None
        self.on_end: Callable[[], object] = lambda: None
        self.is_abandoned: Callable[[], bool] = lambda: False
        self._decode, self._ends, self._reported = decode, ends, 0

    def add(self, token: int, logprob: float | None = None) -> bool:
        """Append a token, and return whether the row is finished."""
        if self.is_done:
            return True
        self.tokens.append(token)
        self.logprobs += [] if logprob is None else [logprob]
        text = self._decode(self.tokens[: -1 if token in self._ends else None])
        self.generated += 1
        if token in self._ends or any(stop in text for stop in self.stops):
            self.finish_reason = "stop"
        elif self.generated >= self.limit:
            self.finish_reason = "length"
        last = self.finish_reason is not None
        # A token can contain part of a character, which decodes as U+FFFD until the remaining bytes arrive.
        if text.startswith(self.text) and (last or not text.endswith("\ufffd")):
            self.write(text[len(self.text) :], last)
        if last or self.is_abandoned():
            self.end()
        return self.is_done

    def write(self, chunk: str, is_last: bool = False) -> None:
        fresh = self.logprobs[self._reported :]
        if chunk or (is_last and fresh):
            self.text, self._reported = self.text + chunk, len(self.logprobs)
            self.emit(chunk, fresh)

    def details(self) -> dict[str, Any]:
        return {
            "finish_reason": self.finish_reason,
            "prompt_tokens": len(self.ids),
            "generated_tokens": self.generated,
        }

    def end(self) -> None:
        if not self.is_done:
            # An engine can end a row without generating a token.
            self.is_done, self.finish_reason = True, self.finish_reason or "stop"
            self.on_end()
