"""The config parameters that tell a client how to call a spec, and the parsing of request parameters."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from . import BadRequest

# If a model's config sets this key to "json", the model receives request parameters as one JSON string under the same
# key.
PARAMETERS_KEY = "tritonbuild.parameters"
# Set in the config of a non-streaming wrapper model. The value is the name of the streaming model that it calls.
STREAM_KEY = "tritonbuild.stream"
# Set in the config of a model that forwards its requests. The value is the name of the model that it calls.
CALLS_KEY = "tritonbuild.calls"
# Set in a spec's config. The value is the number of threads that each instance's numerical libraries should use.
THREADS_KEY = "tritonbuild.threads"
# Set in the config of a model that accepts any number of rows, but whose requests must not be merged or split.
WHOLE_REQUESTS_KEY = "tritonbuild.whole_requests"
# Set in the config of a text generation model that takes conversations.
CHAT_KEY = "tritonbuild.chat"
# Set in the config of a model that requires request parameters. The value is a JSON object with those of its examples.
EXAMPLE_PARAMETERS_KEY = "tritonbuild.example_parameters"
# Marks a request for a whole stream at once. When one model calls another, Triton drops an error that follows a
# chunk. For these requests the streaming model must therefore send nothing until it has finished.
COLLECTED_KEY = "tritonbuild.collected"
# The request parameters with which a streaming model notices that its caller has left. The first is the time that the
# caller will wait, in microseconds. The second is the name of the caller's `callers.Line`.
TIMEOUT_KEY = "tritonbuild.timeout"
LINE_KEY = "tritonbuild.line"
# The max_batch_size of a model that has a batch axis but no limit on the batch size.
ANY_BATCH_SIZE = 2**31 - 1
# The host searches Triton's log for this text to detect a failure in the user's code. Models built by earlier
# versions log it too, so it must not change.
SPEC_FAILED = "loading the spec failed"
# Starts the message of an error that the request caused. Triton's streams carry a message but no status, so this is how
# the gateway tells such an error from a fault of the model. Built models contain it, so it must not change.
INVALID_REQUEST = "Invalid request: "


def parse_parameters(sent: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the JSON string from tritonbuild's client with any plain parameters. The JSON string takes precedence."""
    internal = ("triton_", "binary_data", "tritonbuild.")
    plain = {key: value for key, value in sent.items() if not key.startswith(internal)}
    return {**plain, **_json_parameters(sent)}


def forwarded(sent: Mapping[str, Any]) -> dict[str, Any]:
    """Return a request's parameters in a form that one model can send to another, which rules out floats."""
    floats = {key: value for key, value in sent.items() if isinstance(value, float)}
    if not floats:
        return dict(sent)
    text = json.dumps({**floats, **_json_parameters(sent)})
    return {**{key: value for key, value in sent.items() if key not in floats}, PARAMETERS_KEY: text}


def _json_parameters(sent: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return {**json.loads(sent.get(PARAMETERS_KEY, "{}"))}
    except (ValueError, TypeError, RecursionError):
        raise BadRequest(f"The parameter '{PARAMETERS_KEY}' must be a string with a JSON object") from None
