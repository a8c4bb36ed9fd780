"""Recognizes conversations, which are sent to a text generation model as one JSON text per row."""

import json
from typing import Any

from tritonbuild._backends.python import kinds
from tritonbuild._backends.python.arrays import ConversionError
from tritonbuild.errors import RequestError

Conversation = list[dict[str, Any]]


def is_conversation(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], dict)


def has_conversations(value: Any) -> bool:
    """Whether a value is one conversation, or a batch that contains one."""
    return is_conversation(value) or (isinstance(value, list | tuple) and any(map(is_conversation, value)))


def as_texts(value: Any) -> str | list[str]:
    """Return one conversation as JSON, or a list with the JSON of each conversation in a batch."""
    if is_conversation(value):
        try:
            return json.dumps(kinds.plain_json(value), ensure_ascii=False)
        except ConversionError as error:
            raise RequestError(f"A conversation {error}.") from None
    if not all(map(is_conversation, value)):
        raise RequestError(
            "The batch mixes conversations with other values. Send prompts in a separate request, and give each "
            "conversation at least one message."
        )
    return [str(as_texts(conversation)) for conversation in value]
