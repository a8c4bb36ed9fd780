"""Shared test helpers: tiny models, CLI runners, and functions that inspect files and processes."""

import contextlib
import io
import logging
import os
import re
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

import tritonbuild as tb
from tritonbuild.cli import main

ROOT = Path(__file__).parent.parent
FLOAT = TensorProto.FLOAT
VECTOR = (
    'input { name: "x" data_type: TYPE_FP32 dims: [1] } output { name: "y" data_type: TYPE_FP32 dims: [1] }'
)
EXECUTE = "def execute(self, requests): pass"
WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3) / 10


def build(source, path, **options):
    """Build without starting Triton, for tests that serve the result themselves or only read it."""
    return tb.build(source, path, **{"load_check": False, **options})


def save_graph(path, nodes, inputs, outputs, weights=None, opset=17, ir=8, **save):
    """Save an ONNX model and return its path. `inputs` and `outputs` map each name to its ONNX type and shape."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [helper.make_tensor_value_info(name, *kind) for name, kind in outputs.items()],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, ir_version=ir, opset_imports=[helper.make_opsetid("", opset)]), path, **save
    )
    return path


def linear(path, scale=1.0, batch="n", width=3, **options):
    """Save an ONNX model that computes y = x @ (scale * WEIGHTS), and return its path."""
    weights = {"w": (WEIGHTS[:, :width] * scale).astype(np.float32)}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return save_graph(
        path, nodes, {"x": (FLOAT, [batch, 4])}, {"y": (FLOAT, [batch, width])}, weights, **options
    )


def python_model(repository, name, config, code):
    """Write a model for Triton's Python backend without using tritonbuild, and return its folder."""
    folder = repository / name
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(f'backend: "python"\ninstance_group {{ kind: KIND_CPU }}\n{config}')
    header = "import json, os, time\nimport numpy as np\nimport triton_python_backend_utils as pb\n"
    body = textwrap.indent(textwrap.dedent(code), "    ")
    (folder / "1" / "model.py").write_text(f"{header}class TritonPythonModel:\n{body}")
    return folder


def statuses(report):
    """Return the status of each check in a report, by name."""
    return {check.name: check.status for check in report.checks}


def rows(count, width=4, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cli(*arguments, **options):
    """Run a CLI command in a new Python process. Its imports take a second or more, which `cli_in_process` avoids."""
    command = [sys.executable, "-m", "tritonbuild", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def cli_in_process(*arguments, input="", cwd="."):
    """Run a CLI command in this process, so that it sees the test's patches and imports.

    An exception that would print a traceback is raised instead.
    """
    command = ["tritonbuild", *map(str, arguments)]
    stdin, stdout, stderr = io.TextIOWrapper(io.BytesIO(input.encode())), io.StringIO(), io.StringIO()
    logger = logging.getLogger("tritonbuild")
    with contextlib.ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        undo.callback(setattr, logger, "propagate", logger.propagate)
        undo.callback(os.chdir, Path.cwd())
        undo.enter_context(mock.patch.multiple(sys, argv=command, path=list(sys.path)))
        undo.enter_context(mock.patch.multiple(sys, stdin=stdin, stdout=stdout, stderr=stderr))
        os.chdir(cwd)
        try:
            main()
        except SystemExit as ended:
            code = ended.code
    return subprocess.CompletedProcess(command, code, stdout.getvalue(), stderr.getvalue())


def output_of(*command, **options):
    """Run a program, assert that it succeeds, and return its standard output."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def start_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT / "tests", **options)


def descendants(pid=None):
    return set(psutil.Process(pid).children(recursive=True))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, seconds=60):
    """Wait until the condition is true. The timeout only prevents a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not become true before the timeout"
        time.sleep(0.02)


def statistics(server, name):
    """Return Triton's statistics for a model: the number of rows processed, and the number of backend executions."""
    import tritonclient.grpc

    with tritonclient.grpc.InferenceServerClient(server.grpc_url.removeprefix("grpc://")) as client:
        stats = client.get_inference_statistics(name).model_stats[0]
    return stats.inference_count, stats.execution_count


def leftovers(processes):
    """Return a server's temporary folder and shared memory regions, which are found from Triton's command line."""
    command = next(p.cmdline() for p in processes if p.name() == "tritonserver")
    folder = Path(re.search(r"--model-repository=(\S+)/models", " ".join(command))[1])
    prefix = re.search(r"shm-region-prefix-name=(\S+)", " ".join(command))[1]
    found = [folder, *Path("/dev/shm").glob(f"{prefix}*")]
    assert len(found) > 1
    return found


class Traffic:
    """Sends requests continuously from four clients, over HTTP and gRPC. Each client sends different rows.

    `right` is a function that returns the acceptable outputs for an input.
    """

    def __init__(self, server, right):
        self.answers, self.errors, self._right, self._ending = 0, [], right, False
        self._clients = [server.client("model", protocol=name, timeout=30) for name in ("http", "grpc") * 2]

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._clients))
        self._calls = [self._pool.submit(self._call, *pair) for pair in enumerate(self._clients)]
        return self

    def __exit__(self, *exception):
        self._ending = True
        for call in self._calls:
            call.result()
        self._pool.shutdown()

    def wait_for_responses(self):
        wanted = self.answers + 50
        eventually(lambda: self.answers > wanted)

    def _call(self, number, client):
        rng = np.random.default_rng(number)
        with client:
            while not self._ending:
                x = rng.normal(size=(2, 4)).astype(np.float32)
                try:
                    output = client.predict(x)
                    assert any(np.allclose(output, right, atol=1e-5) for right in self._right(x))
                    self.answers += 1
                except tb.InferenceError as error:
                    self.errors.append(error)
                time.sleep(0.002)
