"""The /v1/embeddings and /v1/rerank routes."""

import base64
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.bodies import BODY, SMALL_BYTES, handled
from tritonbuild.gateway.contents import check_pairing, check_rows
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.openai import roles, tokens
from tritonbuild.gateway.openai.models import read_request
from tritonbuild.gateway.openai.usage import usage_of
from tritonbuild.gateway.responses import json_response, serializable
from tritonbuild.gateway.upstream import Upstream
from tritonbuild.repository.dtypes import Array


async def embeddings(upstream: Upstream, request: Request) -> Response:
    asked, model = await read_request(upstream, request, roles.EMBEDDINGS)
    rows = [asked.input] if isinstance(asked.input, str) or isinstance(asked.input[0], int) else asked.input
    check_rows(len(rows), upstream.limits)
    texts = rows if isinstance(rows[0], str) else await tokens.texts_of(rows, upstream.limits)
    vectors, usage = await _run(upstream, request, model, [texts], "embedding")
    if asked.dimensions is not None:
        vectors = _shortened(vectors, asked.dimensions)
    is_base64 = asked.encoding_format == "base64"
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": base64.b64encode(vector.tobytes()).decode() if is_base64 else serializable(vector),
        }
        for index, vector in enumerate(vectors)
    ]
    return json_response({"object": "list", "data": data, "model": model.name, **usage})


async def rerank(upstream: Upstream, request: Request) -> Response:
    asked, model = await read_request(upstream, request, roles.RERANK)
    texts = [own if isinstance(own, str) else own.text for own in asked.documents]
    check_pairing(len(asked.query.encode()) * len(texts), upstream.limits)
    scores, usage = await _run(upstream, request, model, [[asked.query] * len(texts), texts], "score")
    scores = scores.ravel()
    results = [
        {
            "index": index,
            "relevance_score": serializable(scores[index]),
            **({"document": {"text": texts[index]}} if asked.return_documents else {}),
        }
        for index in np.argsort(-scores, kind="stable")[: asked.top_n].tolist()
    ]
    return json_response({"model": model.name, "results": results, **usage})


async def _run(
    upstream: Upstream, request: Request, model: Codec, columns: list[list[str]], usual_output: str
) -> tuple[Array, dict[str, Any]]:
    """Return the model's output for the texts of each input, and the response's usage if that is known."""
    inputs = dict(zip(roles.text_inputs(model), columns, strict=True))
    body = request[BODY]
    call = await handled(body, lambda: model.encode_named(inputs, None))
    output = roles.float_output(model, usual_output)
    assert output is not None
    rows = (await upstream.answer(model, call))[output.name]
    if len(rows) != len(columns[0]):
        raise Failure(502, f"Model '{model.name}' did not return one row for each text.")
    is_small = sum(len(text) for texts in columns for text in texts) + len(body) <= SMALL_BYTES
    return rows.astype("<f4", copy=False), await usage_of(upstream, model, call, is_small)


def _shortened(vectors: Array, dimensions: int) -> Array:
    """Keep the first values of each vector. As in OpenAI's API, a vector of length 1 is normalized again."""
    if dimensions > vectors.shape[1]:
        message = (
            f"The model's embeddings have {vectors.shape[1]} dimensions, so 'dimensions' cannot be larger."
        )
        raise Failure(400, message, "invalid_value", "dimensions")
    kept = vectors[:, :dimensions]
    before, after = (np.linalg.norm(own, axis=1, keepdims=True) for own in (vectors, kept))
    return kept / np.where((abs(before - 1) < 0.01) & (after > 0), after, np.float32(1))
