"""The first step of the pipeline `tickets`."""

import re


def redact(texts: list[str]) -> list[str]:
    """Replace order numbers, so that tickets about the same problem get similar embeddings."""
    return [re.sub(r"#\d+", "an order", text) for text in texts]
