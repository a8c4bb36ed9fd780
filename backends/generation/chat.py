"""Turns a conversation into a prompt with the tokenizer's chat template, as transformers does."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from jinja2.exceptions import SecurityError, TemplateError
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from ..common import BadRequest

_FORM = 'a non-empty list of messages such as {"role": "user", "content": "Hi"}'


class ChatTemplate:
    """A chat template. It is code from the model's author, so it runs in Jinja's sandbox.

    The settings are `template`, `variables` (the special tokens by name) and `reserved` (the tokens that a message
    must not contain).
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        # Jinja's own `dict` and `namespace` are classes, which would give a template access to their attributes.
        sandbox.globals.update(
            dict=lambda *items, **named: dict(*items, **named),
            namespace=lambda *items, **named: _PublicNamespace(dict(*items, **named)),
            raise_exception=_refuse,
            strftime_now=lambda pattern: datetime.now().strftime(pattern),
        )
        self._template = sandbox.from_string(settings["template"], settings["variables"])
        self._reserved = settings["reserved"]

    def render(self, conversation: str) -> str:
        """Return the prompt for a conversation in JSON. It ends where the assistant's answer starts."""
        messages = _messages(conversation)
        for token in self._reserved:
            if token in json.dumps(messages, ensure_ascii=False):
                raise BadRequest(f"A message contains {token}, which this model reserves. Remove it")
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise BadRequest(f"The model's chat template rejects this conversation: {error}") from None


def _messages(conversation: str) -> list[dict[str, Any]]:
    try:
        messages = json.loads(conversation)
    except (ValueError, RecursionError):
        messages = None
    if not isinstance(messages, list) or not messages:
        raise BadRequest(f"A conversation must be {_FORM}, written as JSON")
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not all(
            isinstance(message.get(key), str) for key in ("role", "content")
        ):
            raise BadRequest(
                f"Message {number} of a conversation needs a 'role' and a 'content' that are both strings. "
                f"Send {_FORM}"
            )
    return [{key: value for key, value in message.items() if value is not None} for message in messages]


class _GenerationTag(Extension):
    """Renders the body of {% generation %}, a tag that only marks the assistant's text for training."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares this attribute.

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _PublicNamespace(Namespace):
    """A namespace without private names, which a template could use to replace Python's special methods."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__()
        for name, value in values.items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a template cannot set the private name {name!r}")
        super().__setitem__(name, value)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which would change the prompt."""
    known = {name: options[name] for name in ("separators", "sort_keys") if name in options}
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **known)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
