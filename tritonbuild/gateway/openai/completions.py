"""The /v1/completions and /v1/chat/completions routes."""

import contextlib
import time
import uuid
from collections.abc import AsyncGenerator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.bodies import BODY, handled
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.openai import roles
from tritonbuild.gateway.openai.choices import Delta, deltas, parameters_of
from tritonbuild.gateway.openai.models import read_request
from tritonbuild.gateway.openai.schemas import ChatRequest, GenerationRequest, Message
from tritonbuild.gateway.responses import EventStream, event, json_response
from tritonbuild.gateway.upstream import Upstream

_COMPLETION_TOKENS = 16  # OpenAI's default. A chat has no limit by default.


async def completions(upstream: Upstream, request: Request) -> Response:
    asked, model = await read_request(upstream, request, roles.COMPLETIONS)
    prompts = [asked.prompt] if isinstance(asked.prompt, str) else asked.prompt
    return await _generate(upstream, request, asked, model, prompts, asked.max_tokens or _COMPLETION_TOKENS)


async def chat(upstream: Upstream, request: Request) -> Response:
    asked, model = await read_request(upstream, request, roles.CHAT)
    limits = {asked.max_tokens, asked.max_completion_tokens} - {None}
    if len(limits) > 1:
        message = (
            "The parameters 'max_tokens' and 'max_completion_tokens' have different values. Send only one."
        )
        raise Failure(400, message, "invalid_value", "max_tokens")
    conversation = list(map(_plain, asked.messages))
    return await _generate(upstream, request, asked, model, [conversation], min(limits, default=None))


def _plain(message: Message) -> dict[str, str]:
    """Return a message as chat templates expect it."""
    content = message.content
    return {
        "role": "system" if message.role == "developer" else message.role,
        "content": content if isinstance(content, str) else "\n".join(part.text for part in content),
        **({"name": message.name} if message.name else {}),
    }


async def _generate(
    upstream: Upstream,
    request: Request,
    asked: GenerationRequest,
    model: Codec,
    rows: list[Any],
    max_tokens: int | None,
) -> Response:
    parameters = parameters_of(asked, max_tokens)
    call = await handled(request[BODY], lambda: model.encode_named({"text": rows}, parameters))
    generated, writer = deltas(upstream, model, call, asked.stop), _Writer(asked)
    if asked.stream:
        return EventStream(writer.events(generated))
    return json_response(await writer.whole(generated, len(rows)))


class _Writer:
    """Writes the response to one request, in the format of a completion or of a chat."""

    def __init__(self, asked: GenerationRequest) -> None:
        self._is_chat = isinstance(asked, ChatRequest)
        self._streams_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        chat_object = "chat.completion.chunk" if asked.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_object if self._is_chat else "text_completion",
            "created": int(time.time()),
            "model": asked.model,
        }

    async def whole(self, generated: AsyncGenerator[Delta, None], count: int) -> dict[str, Any]:
        texts, last = [""] * count, {}
        async for delta in generated:
            texts[delta.index] += delta.text
            last[delta.index] = delta
        choices = [self._choice(last[index], text, "message", True) for index, text in enumerate(texts)]
        return {**self._head, "choices": choices, "usage": _usage(list(last.values()))}

    async def events(self, generated: AsyncGenerator[Delta, None]) -> AsyncGenerator[bytes, None]:
        last: dict[int, Delta] = {}
        async with contextlib.aclosing(generated):
            async for delta in generated:
                choice = self._choice(delta, delta.text, "delta", delta.index not in last)
                yield event({**self._head, "choices": [choice]})
                last[delta.index] = delta
        if self._streams_usage:
            yield event({**self._head, "choices": [], "usage": _usage(list(last.values()))})
        yield b"data: [DONE]\n\n"

    def _choice(self, delta: Delta, text: str, chat_key: str, is_first: bool) -> dict[str, Any]:
        message = {"role": "assistant", "content": text} if is_first else {"content": text}
        content = {chat_key: message} if self._is_chat else {"text": text}
        return {"index": delta.index, **content, "logprobs": None, "finish_reason": delta.finish_reason}


def _usage(finished: list[Delta]) -> dict[str, int]:
    prompt = sum(delta.prompt_tokens for delta in finished)
    completion = sum(delta.generated_tokens for delta in finished)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
