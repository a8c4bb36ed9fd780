"""Turns OpenAI's token IDs back into text.

LangChain tokenizes texts with OpenAI's cl100k_base vocabulary before it sends them, whichever model they are for.
"""

import asyncio
import itertools
from collections import Counter
from functools import partial

import tiktoken

from tritonbuild.gateway.catalog import Recent
from tritonbuild.gateway.failures import Failure, past_limit
from tritonbuild.gateway.settings import Limits

_DOWNLOAD_SECONDS = 15
# tiktoken downloads the vocabulary on first use, and keeps it in its cache.
_vocabulary = Recent(partial(asyncio.to_thread, tiktoken.get_encoding, "cl100k_base"), float("inf"))


async def texts_of(rows: list[list[int]], limits: Limits) -> list[str]:
    try:
        vocabulary = await asyncio.wait_for(_vocabulary.get(), _DOWNLOAD_SECONDS)
    except (OSError, ValueError, asyncio.TimeoutError):
        raise Failure(
            400,
            "The input is token IDs, and the gateway could not download OpenAI's cl100k_base vocabulary to decode "
            "them. Send text instead, which LangChain does if 'check_embedding_ctx_length' is False. Or start the "
            "gateway with TIKTOKEN_CACHE_DIR set to a folder that has the vocabulary.",
            "unsupported_value",
            "input",
        ) from None
    return await asyncio.to_thread(_decoded, vocabulary, rows, limits)


def _decoded(vocabulary: tiktoken.Encoding, rows: list[list[int]], limits: Limits) -> list[str]:
    size = 0
    for token, count in Counter(itertools.chain.from_iterable(rows)).items():
        try:
            size += count * len(vocabulary.decode_single_token_bytes(token))
        except (KeyError, OverflowError):
            message = (
                "The input has a token ID that is not in OpenAI's cl100k_base vocabulary. Send text instead."
            )
            raise Failure(400, message, "invalid_value", "input") from None
    if size > limits.body_bytes:
        raise past_limit(f"The token IDs stand for {size:,} bytes of text", "body_bytes", limits.body_bytes)
    return [vocabulary.decode(row) for row in rows]
