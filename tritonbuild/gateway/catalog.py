"""The models that Triton serves. They are looked up again every few seconds, since Triton can reload them."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

from tritonbuild.client.codec import Codec
from tritonbuild.client.transport import Deadline
from tritonbuild.errors import ServerError
from tritonbuild.gateway.contents import CheckedCodec
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.settings import Limits
from tritonbuild.repository.reader import dependencies

_Value = TypeVar("_Value")
_FRESH_SECONDS = 2
_LOOKUP_SECONDS = 10
# A name goes into Triton's URLs, where these characters could make it another route.
_NAME = re.compile(r"(?!\.)[^/\\%?#\x00-\x1f]{1,255}")


class Recent(Generic[_Value]):
    """A value that is fetched again once it is `seconds` old. Callers that ask at the same time share one fetch."""

    def __init__(self, fetch: Callable[[], Awaitable[_Value]], seconds: float = 0) -> None:
        self._fetch, self._seconds, self._expires = fetch, seconds, 0.0
        self._latest: asyncio.Future[_Value] | None = None

    async def get(self) -> _Value:
        latest = self._latest
        if latest is None or (latest.done() and (time.monotonic() >= self._expires or latest.exception())):
            self._expires = time.monotonic() + self._seconds
            latest = self._latest = asyncio.ensure_future(self._fetch())
            latest.add_done_callback(_ignore_error)
        return latest.result() if latest.done() else await asyncio.shield(latest)


def _ignore_error(fetch: asyncio.Future[Any]) -> None:
    """Keep asyncio from logging the error of a fetch whose callers have all left."""
    if not fetch.cancelled():
        fetch.exception()


class Catalog:
    """`transport` is a synchronous transport of the client, which is called from threads."""

    def __init__(self, transport: Any, limits: Limits) -> None:
        self._transport, self._limits = transport, limits
        self._models: dict[str, Recent[Codec]] = {}
        self._listed = Recent(self._list, _FRESH_SECONDS)

    async def model(self, name: str) -> Codec:
        if _NAME.fullmatch(name):
            if name not in self._models:
                self._models[name] = Recent(partial(self._look_up, name), _FRESH_SECONDS)
            try:
                return await self._models[name].get()
            except ServerError as error:
                if error.status not in (400, 404):
                    raise
        names = ", ".join(model.name for model in await self.listed()) or "(none)"
        message = f"There is no model named {name[:100]!r}, or it is not ready. The models are: {names}."
        raise Failure(404, message, "model_not_found", "model")

    async def listed(self) -> list[Codec]:
        """Return the models that are ready, apart from the helpers that a build adds for another model."""
        return await self._listed.get()

    async def _list(self) -> list[Codec]:
        names = await asyncio.to_thread(self._transport.models, Deadline(_LOOKUP_SECONDS))
        models = await asyncio.gather(*map(self._if_ready, filter(_NAME.fullmatch, names or ())))
        ready = [model for model in models if model]
        called = {name for model in ready for name in dependencies(model.config)}
        callers = tuple(f"{model.name}_" for model in ready if dependencies(model.config))
        return [model for model in ready if not (model.name in called and model.name.startswith(callers))]

    async def _if_ready(self, name: str) -> Codec | None:
        try:
            return await self._look_up(name)
        except ServerError:
            return None

    async def _look_up(self, name: str) -> Codec:
        try:
            config = await asyncio.to_thread(self._transport.config, name, Deadline(_LOOKUP_SECONDS))
            return CheckedCodec(name, config, self._limits)
        except Exception:
            self._models.pop(name, None)  # Callers must not be able to fill this with made-up names.
            raise
