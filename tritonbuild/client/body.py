"""Writes HTTP request bodies and reads response bodies. Both are KServe v2 JSON followed by binary tensors."""

import json

from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException

from tritonbuild.client.codec import SCHEDULING, Parameters
from tritonbuild.client.transport import server_error
from tritonbuild.errors import InferenceError, RequestError, ServerError
from tritonbuild.repository.dtypes import MALFORMED, Tensors, dtype_name


def write_body(tensors: Tensors, parameters: Parameters) -> tuple[bytes, int]:
    """Return a request's body and the length of its JSON part."""
    inputs = [
        InferInput(name, array.shape, dtype_name(array.dtype)).set_data_from_numpy(array)
        for name, array in tensors.items()
    ]
    scheduling = {key: value for key, value in parameters.items() if key in SCHEDULING}
    own = {key: value for key, value in parameters.items() if key not in SCHEDULING}
    try:
        body, json_size = InferenceServerClient.generate_request_body(inputs, parameters=own, **scheduling)
    except InferenceServerException as error:
        raise RequestError(f"The request could not be encoded: {error}") from error
    return body, len(body) if json_size is None else json_size


def read_body(body: bytes, json_size: int | str | None) -> Tensors:
    """Return the outputs in a response body as writable arrays."""
    try:
        result = InferenceServerClient.parse_response_body(bytearray(body), header_length=json_size)
        return {o["name"]: result.as_numpy(o["name"]) for o in result.get_response().get("outputs", ())}
    except (InferenceServerException, *MALFORMED) as error:
        raise InferenceError(
            f"The server's response is not in Triton's format ({error}). Check that the URL points to a Triton "
            f"server. The response starts with {body[:200]!r}."
        ) from error


def http_error(model: str, status: int, body: bytes) -> ServerError:
    return server_error(model, error_text(status, body), status)


def error_text(status: int, body: bytes) -> str:
    """Return the message of an error response. A proxy may send an HTML page instead of Triton's JSON."""
    text = body.decode(errors="replace")
    try:
        return str(json.loads(text)["error"])
    except (ValueError, KeyError, TypeError):
        return f"HTTP {status} {text[:300]}"
