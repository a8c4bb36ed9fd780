"""Generates the text of OpenAI's choices from a text generation model's stream."""

import contextlib
import json
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Any

from tritonbuild.client.codec import Call, Codec
from tritonbuild.errors import InferenceError
from tritonbuild.gateway.openai.schemas import GenerationRequest
from tritonbuild.gateway.upstream import Upstream

_NO_LIMIT = 2**31  # The model stops at the end of its context.


@dataclass(frozen=True)
class Delta:
    """New text for one choice. The last delta of a choice has its finish reason and its numbers of tokens."""

    index: int
    text: str
    finish_reason: str | None = None
    prompt_tokens: int = 0
    generated_tokens: int = 0


def parameters_of(asked: GenerationRequest, max_tokens: int | None) -> dict[str, Any]:
    """Translate OpenAI's parameters. Those that the request leaves out keep the model's own defaults."""
    parameters = {
        "details": True,
        "max_new_tokens": min(max_tokens or _NO_LIMIT, _NO_LIMIT),
        "stop_strings": asked.stop,
        "repetition_penalty": asked.repetition_penalty,
        "seed": None if asked.seed is None else asked.seed % 2**63,
    }
    sampling = {"temperature": asked.temperature, "top_p": asked.top_p, "top_k": asked.top_k}
    if any(value is not None for value in sampling.values()):
        # Dividing by a temperature close to 0 would overflow.
        is_greedy = asked.top_p == 0 or (asked.temperature is not None and asked.temperature < 1e-5)
        parameters.update(num_beams=1, do_sample=not is_greedy, **({} if is_greedy else sampling))
    return {name: value for name, value in parameters.items() if value is not None}


async def deltas(
    upstream: Upstream, model: Codec, call: Call, stop: str | list[str] | None
) -> AsyncGenerator[Delta, None]:
    """Yield the choices' text as it is generated. Closing this generator cancels the generation."""
    streaming, deadline, first = await upstream.streaming_model(model), upstream.deadline(), 0
    for part in call.requests:
        count = len(part["text"])
        choices = {
            row: _Choice(first + row, [stop] if isinstance(stop, str) else stop or []) for row in range(count)
        }
        async with contextlib.aclosing(
            upstream.chunks(streaming, replace(call, requests=[part]), deadline)
        ) as chunks:
            async for chunk in chunks:
                for row, choice in list(choices.items()):
                    delta = choice.add(
                        chunk["generated_text"][row].decode(), json.loads(chunk["details"][row])
                    )
                    if delta.finish_reason:
                        del choices[row]
                    if delta.text or delta.finish_reason:
                        yield delta
        if choices:
            raise InferenceError(f"The stream of model '{model.name}' ended before its text was finished.")
        first += count


class _Choice:
    """Removes the stop string from a text. The model returns it, but OpenAI's API does not."""

    def __init__(self, index: int, stops: list[str]) -> None:
        self._index, self._stops, self._held = index, stops, ""

    def add(self, text: str, details: dict[str, Any]) -> Delta:
        text = self._held + text
        end = min((text.index(stop) for stop in self._stops if stop in text), default=len(text))
        if reason := details["finish_reason"]:
            return Delta(
                self._index, text[:end], reason, details["prompt_tokens"], details["generated_tokens"]
            )
        # Hold back an ending that the next chunk could complete to a stop string.
        end = next((at for at in range(end) if any(stop.startswith(text[at:]) for stop in self._stops)), end)
        self._held = text[end:]
        return Delta(self._index, text[:end])
