"""A spec that yields. `stream` gets its pieces as they come, and `predict` gets them joined."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import tritonbuild as tb


class Shout(tb.InferenceSpec):
    def invoke(self, texts: np.ndarray, model: Any, parameters: dict[str, Any]) -> Iterator[str]:
        for word in texts[0].split():
            time.sleep(0.05)
            yield word.upper() + parameters.get("after", " ")


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else "models"
    repository = tb.build(Shout(), path, name="shout", examples=["one piece at a time"])
    with tb.serve(repository) as server:
        client = server.client()
        for piece in client.stream("these come one by one"):
            print(piece, flush=True)
        print(client.predict("and these together", parameters={"after": "! "}))
