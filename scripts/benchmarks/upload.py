"""Measures the additional memory used to package a 2 GB model and upload it with boto3 to a local stub server."""

import http.server
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import boto3
import numpy as np
import psutil

from benchmarks.measure import Result, seconds
from benchmarks.models import build_row_maximum
from tritonbuild import sagemaker
from tritonbuild.sagemaker import plan, storage
from tritonbuild.sagemaker.aws import Aws


class _Sink(http.server.BaseHTTPRequestHandler):
    """A minimal stub of S3 multipart uploads and of STS. It discards the data that it receives."""

    protocol_version = "HTTP/1.1"
    received = 0

    def do_POST(self) -> None:
        left = int(self.headers["Content-Length"] or 0)
        _Sink.received += left
        while left:
            left -= len(self.rfile.read(min(left, 1 << 20)))
        body = b"<R><UploadId>1</UploadId><GetCallerIdentityResult><Account>1</Account></GetCallerIdentityResult></R>"
        self.send_response(200)
        self.send_header("ETag", "1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST

    def do_HEAD(self) -> None:
        self.send_error(404)

    def log_message(self, *arguments: object) -> None:
        pass


def run(scratch: Path) -> Iterator[Result]:
    repository = build_row_maximum(scratch)
    with (repository.path / "model" / "1" / "weights").open("wb") as file:
        for seed in range(128):
            file.write(np.random.default_rng(seed).standard_normal(1 << 22, np.float32).tobytes())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        session = boto3.Session("fake", "fake", region_name="us-west-2")
        session.client = partial(session.client, endpoint_url=f"http://127.0.0.1:{sink.server_port}")

        def work() -> None:
            archive = sagemaker.package(repository, scratch).path
            storage.upload(Aws(session), plan.single_upload(archive, "s3://bucket/"), None)
            assert _Sink.received >= archive.stat().st_size

        Path("/proc/self/clear_refs").write_text("5")  # Reset this process's peak memory counter.
        before = psutil.Process().memory_info().rss
        took = seconds(work)
        sink.shutdown()
    peak = next(
        int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    added = (peak * 1024 - before) / 1e6
    yield Result("memory added by packaging and uploading 2 GB", added, "MB", f"in {took:.0f} s", at_most=300)
