"""Compares /v1/embeddings with the direct client on the same server, and follows the gateway's memory."""

import base64
import json
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import tritonbuild as tb
from benchmarks.measure import Result, seconds
from benchmarks.models import build_row_maximum
from benchmarks.tasks import CLIENTS, texts
from tritonbuild.client.connections import ConnectionPool
from tritonbuild.client.transport import Deadline, parse_address

KEY = "a-key-for-the-benchmark"
_JSON = "Content-Type: application/json\r\n"
_ROUNDS, _TEXTS = 31, 256
_SOAK_ROUNDS, _SOAK_EACH = 10, 5000


def run(scratch: Path) -> Iterator[Result]:
    build_row_maximum(scratch)
    source = "hf:sentence-transformers/all-MiniLM-L6-v2"
    repository = tb.build(source, scratch / "models", name="embed", load_check=False)
    rows = [text.decode() for text in texts(_TEXTS)]
    with tb.serve(repository.path, api_key=KEY) as server, ThreadPoolExecutor(CLIENTS) as pool:
        caller = Caller(server.gateway_url)
        contenders = {
            "direct": server.client("embed").predict,
            "base64": partial(caller.embed, encoding="base64"),
            "float": partial(caller.embed, encoding="float"),
        }
        for call in contenders.values():
            np.testing.assert_allclose(call(rows[0]), contenders["direct"](rows[0]), atol=1e-6)
        rounds = [
            {name: _rate(pool, call, rows) for name, call in contenders.items()} for _ in range(_ROUNDS)
        ]
        rates = {name: statistics.median(own[name] for own in rounds) for name in contenders}
        for name, target in (("base64", 0.85), ("float", None)):
            ratio = statistics.median(own[name] / own["direct"] for own in rounds)
            detail = f"{rates[name]:.1f} vs. {rates['direct']:.1f} requests per second"
            yield Result(
                f"gateway: /v1/embeddings as {name} vs. the direct client",
                ratio,
                "x",
                detail,
                at_least=target,
            )

        [gateway] = [
            child for child in psutil.Process().children() if "tritonbuild.gateway" in child.cmdline()
        ]
        memory = []
        for _ in range(_SOAK_ROUNDS):
            list(pool.map(caller.mixed, range(_SOAK_EACH)))
            memory.append(gateway.memory_info().rss)
    detail = f"{', '.join(f'{size / 1e6:.1f}' for size in memory)} MB"
    yield Result(
        "gateway: memory after 50,000 requests vs. after 5,000",
        memory[-1] / memory[0],
        "x",
        detail,
        at_most=1.05,
    )


def _rate(pool: ThreadPoolExecutor, call: Callable[[str], Any], rows: list[str]) -> float:
    return len(rows) / seconds(lambda: list(pool.map(call, rows)))


class Caller:
    """Calls the gateway with the direct client's own HTTP code, since the callers share the cores with the server."""

    def __init__(self, url: str) -> None:
        self._pool = ConnectionPool(parse_address(url, {"Authorization": f"Bearer {KEY}"}))

    def embed(self, text: str, encoding: str = "base64", model: str = "embed") -> Any:
        body = {"model": model, "input": text, "encoding_format": encoding}
        vector = json.loads(self._post("/v1/embeddings", body, 200))["data"][0]["embedding"]
        return np.frombuffer(base64.b64decode(vector), "<f4") if encoding == "base64" else np.float32(vector)

    def mixed(self, number: int) -> None:
        """Send one of several kinds of request. Three in ten are invalid on purpose."""
        tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [number, 0]}
        requests = [
            *[("/v1/embeddings", {"model": "embed", "input": f"text {number}"}, 200)] * 4,
            ("/predict/model", {"inputs": [[number, 0]]}, 200),
            ("/predict/model", {"inputs": [[number, 0]], "stream": True}, 200),
            ("/v2/models/model/infer", {"inputs": [tensor]}, 200),
            ("/predict/model", {"inputs": "text"}, 400),
            ("/predict/embed", {"inputs": "text", "parameters": {"unknown": number}}, 400),
            (f"/predict/missing{number}", {"inputs": 1}, 404),
        ]
        self._post(*requests[number % len(requests)])

    def _post(self, path: str, body: Any, status: int) -> bytes:
        with self._pool.request(path, json.dumps(body).encode(), _JSON, Deadline(60)) as response:
            content = response.read()
        assert response.status_code == status, content
        return content
