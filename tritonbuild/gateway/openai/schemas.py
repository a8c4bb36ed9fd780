"""The requests of OpenAI's API. Each field's description completes the sentence "It must be ..." in an error."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tritonbuild.gateway.failures import Failure

_Item = TypeVar("_Item")
_Request = TypeVar("_Request", bound="ModelRequest")
_List = Annotated[list[_Item], Field(min_length=1, fail_fast=True)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]
_Count = Annotated[int | None, Field(ge=1, description="a whole number of at least 1")]
_Flag = Annotated[bool, Field(description="true or false")]


class _Object(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    # OpenAI's fields that cannot be honored. Each is accepted only with a value that leaves it without effect.
    neutral: ClassVar[dict[str, tuple[Any, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_neutral(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: own for key, own in value.items() if own not in (None, *cls.neutral.get(key, ()))}


class ModelRequest(_Object):
    model: str = Field(description="the name of a model")
    user: str | None = Field(None, description="a string, which has no effect")


class EmbeddingRequest(ModelRequest):
    input: str | _List[str] | _List[int] | _List[_List[int]] = Field(
        description="a text, a list of texts, or one or several lists of cl100k_base token IDs"
    )
    encoding_format: Literal["float", "base64"] = Field("float", description="'float' or 'base64'")
    dimensions: _Count = None


class Document(_Object):
    text: str


class RerankRequest(ModelRequest):
    query: str = Field(description="a text")
    documents: _List[str | Document] = Field(description="a list of texts, or of objects with a 'text'")
    top_n: _Count = None
    return_documents: _Flag = False


class StreamOptions(_Object):
    neutral: ClassVar = {"include_obfuscation": (False,)}

    include_usage: bool = False


class GenerationRequest(ModelRequest):
    neutral: ClassVar[dict[str, tuple[Any, ...]]] = {
        "n": (1,),
        "frequency_penalty": (0,),
        "presence_penalty": (0,),
        "logit_bias": ({},),
    }

    max_tokens: _Count = None
    temperature: float | None = Field(None, ge=0, le=2, description="a number from 0 to 2")
    top_p: float | None = Field(None, ge=0, le=1, description="a number from 0 to 1")
    top_k: int | None = Field(None, ge=0, le=2**31, description="a whole number, or 0 for no limit")
    repetition_penalty: float | None = Field(None, ge=0.1, le=10, description="a number from 0.1 to 10")
    seed: int | None = Field(None, description="a whole number")
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = Field(
        None, description="a string or a list of up to 16 strings, each of 1 to 1,000 characters"
    )
    stream: _Flag = False
    stream_options: StreamOptions | None = Field(None, description="an object with 'include_usage'")


class CompletionRequest(GenerationRequest):
    neutral: ClassVar = {
        **GenerationRequest.neutral,
        "best_of": (1,),
        "echo": (False,),
        "logprobs": (),
        "suffix": ("",),
    }

    prompt: str | _List[str] = Field(description="a text or a list of texts")


class TextPart(_Object):
    type: Literal["text"]
    text: str


class Message(_Object):
    neutral: ClassVar = {"tool_calls": ([],), "annotations": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: str | _List[TextPart]
    name: str | None = None


class ChatRequest(GenerationRequest):
    neutral: ClassVar = {
        **GenerationRequest.neutral,
        "logprobs": (False,),
        "top_logprobs": (0,),
        "tools": ([],),
        "tool_choice": ("none",),
        "response_format": ({"type": "text"},),
        "modalities": (["text"],),
        "store": (False,),
    }

    messages: _List[Message] = Field(
        description="a list of messages, each with a 'role' (system, developer, user or assistant) and text as "
        "its 'content'"
    )
    max_completion_tokens: _Count = None


class TranscriptionRequest(ModelRequest):
    """A multipart form, so every value but the file is a string."""

    neutral: ClassVar = {"prompt": ("",), "stream": ("false",), "temperature": ("0", "0.0")}

    file: bytes = Field(description="an uploaded audio file", json_schema_extra={"format": "binary"})
    language: str | None = Field(None, max_length=40, description="the code of a language, such as 'en'")
    response_format: Literal["json", "text"] = Field(
        "json", description="'json' or 'text', because timestamps and subtitles are not supported"
    )


def validated(kind: type[_Request], body: dict[str, Any]) -> _Request:
    try:
        return kind.model_validate(body)
    except ValidationError as error:
        name = str(error.errors(include_input=False)[0]["loc"][0])[:100]
    if field := kind.model_fields.get(name):
        state = "missing" if body.get(name) is None else "not valid"
        message = f"The parameter '{name}' is {state}. It must be {field.description}."
        raise Failure(400, message, "invalid_value", name)
    supported = ", ".join(kind.model_fields)
    what = f"this value of the parameter '{name}'" if kind.neutral.get(name) else f"the parameter '{name}'"
    message = f"The gateway does not support {what}. Remove it. The supported parameters are: {supported}."
    raise Failure(400, message, "unsupported_parameter", name)
