"""The config parameters that tell a client how to call a spec, and a request's own parameters."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

# A model whose config sets this to "json" gets a request's parameters as one JSON string, under the same key.
PARAMETERS_KEY = "tritonbuild.parameters"
# In the config of a streaming spec's plain front: the name of the decoupled model behind it.
STREAM_KEY = "tritonbuild.stream"
# In the config of a model that passes its work on: the name of the model that does it.
CALLS_KEY = "tritonbuild.calls"
# In a spec's config: how many threads each instance's numerical libraries should use.
THREADS_KEY = "tritonbuild.threads"
# In the config of a model that takes any number of rows, and whose requests must be neither merged nor split.
WHOLE_KEY = "tritonbuild.whole_requests"
# The max_batch_size of a model with a batch axis and no limit.
ANY_BATCH_SIZE = 2**31 - 1
# How Triton's log tells the host that the fault is in the user's code.
SPEC_FAILED = "loading the spec failed"


def parse_parameters(sent: Mapping[str, Any]) -> dict[str, Any]:
    """Our JSON string, over any plain parameters that another client sent."""
    internal = ("triton_", "binary_data", "tritonbuild.")
    plain = {key: value for key, value in sent.items() if not key.startswith(internal)}
    return {**plain, **json.loads(sent.get(PARAMETERS_KEY, "{}"))}
