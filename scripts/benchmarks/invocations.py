"""An image-sized request to Triton's SageMaker port: binary tensors against JSON. Needs Docker."""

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
    made = subprocess.run([sys.executable, "scripts/image/make.py"], capture_output=True, text=True)
    if made.returncode != 0:
        print(f"Skipped the SageMaker port: {made.stderr.strip().splitlines()[-1]}")
        return
    x = np.random.default_rng(0).random((1, 3 * 224 * 224), dtype=np.float32)
    with tb.serve(build_row_maximum(scratch), image=made.stdout.strip(), sagemaker=True) as server:
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))

        def as_json() -> float:
            tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
            connection.request("POST", "/invocations", json.dumps({"inputs": [tensor]}).encode())
            return json.load(connection.getresponse())["outputs"][0]["data"][0]

        binary = partial(server.client().predict, x)
        assert binary() == np.float32(as_json()) == x.max()
        own, baseline = median_latencies([binary, as_json], rounds=5, each=10)
    detail = f"{own * 1e3:.1f} ms against {baseline * 1e3:.0f} ms"
    yield Result("a 3x224x224 request's speed over JSON's", baseline / own, "x", detail, at_least=10)
