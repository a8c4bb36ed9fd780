"""Tells from a model's signature which of OpenAI's routes it can answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.openai import schemas
from tritonbuild.repository.dtypes import FLOATS
from tritonbuild.repository.signature import TensorSpec

_REBUILD = "It was built by an earlier version of tritonbuild, so build it again"


@dataclass(frozen=True)
class Role:
    """One route. `objection` returns the reason why a model cannot answer it, or None if the model can.

    `is_upload` means that the request is a multipart form with a `file`, for which there is no `example`.
    """

    path: str
    summary: str
    request: type[schemas.ModelRequest]
    example: dict[str, Any]
    objection: Callable[[Codec], str | None]
    is_upload: bool = False

    def require(self, model: Codec) -> None:
        if reason := self.objection(model):
            message = (
                f"Model '{model.name}' cannot answer {self.path}. {reason}, or use /predict/{model.name}."
            )
            raise Failure(400, message, "model_not_supported", "model")


@lru_cache
def text_inputs(model: Codec) -> list[str]:
    """Return the names of the required inputs if each takes one text per row, and otherwise nothing."""
    required = [spec for spec in model.signature.inputs if not spec.optional]
    is_text = all(_is_one_string(spec, "text") for spec in required)
    return [spec.name for spec in required] if is_text and not model.decoupled else []


@lru_cache
def float_output(model: Codec, usual_name: str) -> TensorSpec | None:
    """Return the only output or else the one with the usual name, if it contains floats."""
    outputs = model.signature.outputs
    return next(
        (s for s in outputs if s.dtype in FLOATS and (len(outputs) == 1 or s.name == usual_name)), None
    )


def _embedding(model: Codec) -> str | None:
    output = float_output(model, "embedding")
    if len(text_inputs(model)) == 1 and output and len(output.shape) == 2:
        return None
    return "Choose a model that takes a text and returns a vector"


def _reranking(model: Codec) -> str | None:
    output = float_output(model, "score")
    if len(text_inputs(model)) == 2 and output and output.shape in ((-1,), (-1, 1)):
        return None
    return "Choose a model that takes two texts and returns one score"


def _completion(model: Codec) -> str | None:
    optional = [spec.name for spec in model.signature.outputs if spec.optional]
    if not model.generates_text or "logprobs" not in optional:
        return "Choose a text generation model that tritonbuild built"
    return None if "details" in optional else _REBUILD


def _chat(model: Codec) -> str | None:
    if model.takes_conversations:
        return None
    return _completion(model) or "It has no chat template, so send a prompt to /v1/completions"


def transcript_output(model: Codec) -> TensorSpec | None:
    """Return the only output or else the one named "text", if it has one text per row."""
    outputs = model.signature.outputs
    return next(
        (s for s in outputs if _is_one_string(s, "text") and (len(outputs) == 1 or s.name == "text")), None
    )


def _is_one_string(spec: TensorSpec, kind: str) -> bool:
    return spec.dtype == "BYTES" and spec.kind in (kind, None) and spec.shape in ((-1,), (-1, 1))


def _transcription(model: Codec) -> str | None:
    required = [(s.name, _is_one_string(s, "bytes")) for s in model.signature.inputs if not s.optional]
    if required == [("audio", True)] and transcript_output(model) and not model.decoupled:
        return None
    return "Choose a model that takes a file as its input 'audio' and returns a text"


EMBEDDINGS = Role("/v1/embeddings", "Embed texts", schemas.EmbeddingRequest, {"input": ["Hello"]}, _embedding)
RERANK = Role(
    "/v1/rerank",
    "Rank documents by their relevance to a query",
    schemas.RerankRequest,
    {"query": "Where is Paris?", "documents": ["Cats purr.", "Paris is in France."]},
    _reranking,
)
COMPLETIONS = Role(
    "/v1/completions",
    "Continue a text",
    schemas.CompletionRequest,
    {"prompt": "Once upon a time"},
    _completion,
)
CHAT = Role(
    "/v1/chat/completions",
    "Answer a conversation",
    schemas.ChatRequest,
    {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 32},
    _chat,
)
TRANSCRIPTIONS = Role(
    "/v1/audio/transcriptions",
    "Transcribe an audio file",
    schemas.TranscriptionRequest,
    {},
    _transcription,
    is_upload=True,
)
ROLES = (EMBEDDINGS, RERANK, COMPLETIONS, CHAT, TRANSCRIPTIONS)
