"""Converts a model's outputs to JSON types."""

import base64
import json
import math
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild.repository.dtypes import dtype_name


def to_json(value: Any) -> Any:
    """Convert an output to JSON types. NaN and infinity become strings, and bytes become {"base64": ...}."""
    if isinstance(value, np.ndarray | np.generic):
        if dtype_name(value.dtype) in ("FP16", "BF16", "FP32"):  # Print 0.1, not 0.10000000149011612.
            value = np.asarray(value).astype(np.float32).astype(str).astype(np.float64)
        return to_json(value.tolist())
    if frames.is_frame(value):
        return to_json(frames.records(value))
    if kinds.is_image(value):
        return to_json(kinds.encode(value, "image", 0).item())
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
