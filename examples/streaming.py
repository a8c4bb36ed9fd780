"""Stream a response from Python code that runs in Triton.

If `invoke` yields, `client.stream` returns each chunk as soon as it is produced, and `client.predict` returns all the
chunks joined together.

    python examples/streaming.py [OUTPUT_FOLDER]
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import tritonbuild as tb


class Shout(tb.InferenceSpec):
    """Yield the words of a text in uppercase, one word at a time."""

    def invoke(self, texts: np.ndarray, model: Any, parameters: dict[str, Any]) -> Iterator[str]:
        # `texts` is a batch with one text in it, and `parameters` contains the request's parameters.
        for word in texts[0].split():
            time.sleep(0.05)  # Simulates slow work, such as generating a token.
            yield word.upper() + parameters.get("suffix", " ")


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "models"
    repository = tb.build(Shout(), path, name="shout", examples=["one chunk at a time"])
    with tb.serve(repository) as server:
        client = server.client()

        # Print each word as it arrives.
        for chunk in client.stream("these come one by one"):
            print(chunk, flush=True)

        # Wait for the complete response. A request parameter changes the text that follows each word.
        print(client.predict("and these together", parameters={"suffix": "! "}))
