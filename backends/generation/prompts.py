"""Turns a request's texts into the tokens that the model continues."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..common import BadRequest


class Prompts:
    """`chat` is the settings of a `ChatTemplate`, or None if the model has none."""

    def __init__(self, tokenizer: Any, chat: Mapping[str, Any] | None) -> None:
        self._tokenizer, self._template = tokenizer, None
        if chat is not None:
            from .chat import ChatTemplate  # Only a model with a template includes Jinja.

            self._template = ChatTemplate(chat)

    def encode(self, text: str, is_conversation: bool) -> tuple[str, list[int]]:
        """Return the prompt, for an engine that tokenizes it again, and its token IDs."""
        if not is_conversation:
            return text, self._tokenizer.encode(text).ids
        if self._template is None:
            raise BadRequest(
                "This model has no chat template, so it cannot take a conversation. Send a prompt as plain text"
            )
        prompt = self._template.render(text)
        # The template writes the special tokens itself, so a start token must not be added a second time.
        ids = self._tokenizer.encode(prompt, add_special_tokens=False).ids
        added = "".join(self._tokenizer.encode("").tokens)
        return prompt[len(added) :] if prompt.startswith(added) else prompt, ids
