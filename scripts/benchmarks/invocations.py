"""Compares binary tensors with JSON for an image-sized request to Triton's SageMaker port. Requires Docker."""

import http.client
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import tritonbuild as tb
from benchmarks.measure import Result, median_latencies
from benchmarks.models import build_row_maximum


def run(scratch: Path) -> Iterator[Result]:
    make_image = subprocess.run([sys.executable, "scripts/image/make.py"], capture_output=True, text=True)
    if make_image.returncode != 0:
        print(f"Skipped the SageMaker port benchmark: {make_image.stderr.strip().splitlines()[-1]}")
        return
    x = np.random.default_rng(0).random((1, 3 * 224 * 224), dtype=np.float32)
    with tb.serve(build_row_maximum(scratch), image=make_image.stdout.strip(), sagemaker=True) as server:
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

        def as_json() -> float:
            tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
            connection.request("POST", "/invocations", json.dumps({"inputs": [tensor]}).encode())
            return json.load(connection.getresponse())["outputs"][0]["data"][0]

        binary = partial(server.client().predict, x)
        assert binary() == np.float32(as_json()) == x.max()
        measured, baseline = median_latencies([binary, as_json], rounds=5, each=10)
    detail = f"{measured * 1e3:.1f} ms vs. {baseline * 1e3:.0f} ms"
    yield Result(
        "speed of a binary 3x224x224 request vs. JSON", baseline / measured, "x", detail, at_least=10
    )
