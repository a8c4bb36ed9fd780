"""Takes a tokenizer's chat template, and compares the prompts that it gives with those from transformers."""

import contextlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.common.steps import TOKENIZER_FILE
from tritonbuild._backends.generation.prompts import Prompts
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.client.conversations import Conversation
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.imports import describe
from tritonbuild.repository.report import Check

logger = logging.getLogger(__name__)

_QUESTION = {"role": "user", "content": "What is the capital of France?"}
_CONVERSATIONS = [
    [_QUESTION],
    [{"role": "system", "content": "Answer in one word."}, _QUESTION],
    [_QUESTION, {"role": "assistant", "content": "Paris."}, {"role": "user", "content": "And of Japan?"}],
    [{"role": "user", "content": '  Москва, 東京 & "Paris" <b>{{ 1 + 1 }}</b>\n\n'}],
    [{"role": "user", "content": ""}],
]


@dataclass(frozen=True)
class Chat:
    """Whether a model takes conversations. If so, `settings` are those of its `ChatTemplate`."""

    settings: dict[str, Any] | None
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()


def checked_chat(snapshot: Snapshot, folder: Path, examples: list[Conversation]) -> Chat:
    """Check the template with the tokenizer that is stored in `folder`.

    A template that cannot be reproduced is left out, since the model is still useful for prompts. That is an
    error only if the user's examples are conversations.
    """
    source = transformers.AutoTokenizer.from_pretrained(snapshot.folder, trust_remote_code=False)
    if not source.chat_template:
        if examples:
            raise BuildError(
                f"The examples are conversations, but {snapshot.description} has no chat template. Use prompts "
                "in plain text as the examples."
            )
        return Chat(None, notes=("the model has no chat template, so it takes prompts but no conversations",))
    try:
        settings = _settings(source)
        prompts = Prompts(Tokenizer.from_file(str(folder / TOKENIZER_FILE)), settings)
        return Chat(settings, (_compare(prompts, source, examples),))
    except Exception as error:  # A template is code, and can raise anything.
        cause = error if isinstance(error, ParityError | BadRequest) else describe(error)
        if examples:
            raise ParityError(
                f"The chat template of {snapshot.description} fails the parity check: {cause}. Use other "
                "conversations as the examples, or use prompts in plain text and apply the template yourself."
            ) from error
        detail = f"the model takes no conversations, because its chat template cannot be reproduced: {cause}"
        logger.warning("In %s, %s", snapshot.description, detail)
        return Chat(None, (Check("chat", "skipped", detail, 0),))


def _settings(source: Any) -> dict[str, Any]:
    template = source.get_chat_template()
    added = source.added_tokens_decoder.values() if getattr(source, "sanitize_control_tokens", False) else ()
    reserved = [
        own.content for own in added if own.content.strip() and (own.special or own.content in template)
    ]
    return {"template": template, "variables": source.special_tokens_map, "reserved": reserved}


def _compare(prompts: Prompts, source: Any, examples: list[Conversation]) -> Check:
    def expected(conversation: Conversation) -> list[int]:
        return source.apply_chat_template(conversation, add_generation_prompt=True, return_dict=False)

    cases = [(conversation, expected(conversation)) for conversation in examples]
    for conversation in _CONVERSATIONS:
        with contextlib.suppress(Exception):  # Many templates reject a system message, for example.
            cases.append((conversation, expected(conversation)))
    if not cases:
        raise ParityError("transformers cannot apply it to any of the test conversations")
    for conversation, wanted in cases:
        _, ids = prompts.encode(json.dumps(conversation), True)
        if ids != wanted:
            raise ParityError(
                f"it gives the prompt {source.decode(ids)!r}, but transformers gives {source.decode(wanted)!r}"
            )
    detail = f"the chat template gives the same tokens as in transformers for {len(cases)} conversations"
    return Check("chat", "passed", detail, sum(len(wanted) for _, wanted in cases))
