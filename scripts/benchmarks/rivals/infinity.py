"""Infinity, an embedding server, in an environment of its own because it needs older packages."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.gateway import Caller
from benchmarks.rivals.processes import Rival, free_port, running
from tritonbuild.host.processor import processor_name

_ENVIRONMENT = Path(sys.prefix, "infinity")
_PACKAGES = [
    "infinity-emb[server,torch,optimum]==0.0.78",
    "optimum==1.24.0",
    "transformers<4.49",
    "pyarrow<21",
]
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_OFFLINE": "1"}


def start(model: Path, scratch: Path, stack: contextlib.ExitStack, callers: int) -> dict[str, Rival]:
    """Start a server for each setting that may be the fastest on a CPU. `model` is the folder of the source model."""
    python, env = _install(), {**os.environ, **_NO_TELEMETRY, "INFINITY_HOME": str(scratch)}
    flags = ["--no-vnni"] if "without VNNI" in processor_name() else []
    export = [python, Path(__file__).with_name("infinity_export.py"), model, scratch, *flags]
    subprocess.run(export, env=env, check=True, capture_output=True)
    settings = [("torch", "FP32", callers)]
    settings += [("optimum", precision, batch) for precision in ("FP32", "INT8") for batch in (1, callers)]
    found = {}
    for engine, precision, batch in settings:
        options = {
            "model-id": model if engine == "torch" else scratch / precision,
            "served-model-name": "embed",
            "engine": engine,
            "batch-size": batch,
            "device": "cpu",
            "pooling-method": "mean",
            "host": "127.0.0.1",
            "port": (port := free_port()),
            "url-prefix": "/v1",
            "log-level": "warning",
        }
        command = [python.with_name("infinity_emb"), "v2", "--no-model-warmup", "--no-bettertransformer"]
        command += [f"--{name}={value}" for name, value in options.items()]
        call = Caller(f"http://127.0.0.1:{port}").embed
        found[f"{engine}, {precision}, batch {batch}"] = stack.enter_context(
            running(command, port, call, env)
        )
    return found


def _install() -> Path:
    import torch

    python = _ENVIRONMENT / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
    same_torch = f"torch=={torch.__version__.partition('+')[0]}"
    subprocess.run([python, "-m", "pip", "install", "-qq", same_torch, *_PACKAGES], check=True)
    return python
