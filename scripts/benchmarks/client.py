"""Compares the latency of tritonbuild's client with that of plain tritonclient, on the same server."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc
import tritonclient.http

import tritonbuild as tb
from benchmarks.measure import Result, median_latencies
from benchmarks.models import build_row_maximum


def run(scratch: Path) -> Iterator[Result]:
    with tb.serve(build_row_maximum(scratch)) as server:
        for protocol, library, url in (
            ("http", tritonclient.http, server.url),
            ("grpc", tritonclient.grpc, server.grpc_url),
        ):
            with tb.Client(url) as tb_client, library.InferenceServerClient(url.split("//")[1]) as raw:
                for size, values in (("16 bytes", 4), ("600 KB", 3 * 224 * 224)):
                    x = np.random.default_rng(0).random((1, values), dtype=np.float32)
                    calls = [partial(tb_client.predict, x), partial(_raw_call, library, raw, x)]
                    assert calls[0]() == calls[1]() == x.max()
                    measured, baseline = median_latencies(calls, rounds=40, each=50)
                    detail = f"{measured * 1e3:.3f} ms vs. {baseline * 1e3:.3f} ms"
                    name = f"client latency vs. tritonclient, {protocol}, {size}"
                    yield Result(name, measured / baseline, "x", detail, at_most=1.1)


def _raw_call(library: Any, client: Any, x: Any) -> Any:
    tensor = library.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
    return client.infer("model", [tensor]).as_numpy("y")
