"""Turn a model into an NVIDIA Triton model repository, check it, serve it and deploy it.

`build` exports a model, writes its config, and checks that it loads in Triton and returns the same outputs as the
source model. `serve` starts Triton on a repository, and `Client` sends requests to it. `check` finds problems in any
repository, `diff` compares two, and `bench` and `tune` measure and improve a model's speed. To deploy, use
`tritonbuild.kubernetes`, `tritonbuild.sagemaker`, or `tritonbuild.djl` for DJL Serving.

Examples:
    >>> import numpy as np
    >>> import torch
    >>> import tritonbuild as tb
    >>> x = np.ones((3, 4), np.float32)
    >>> repo = tb.build(torch.nn.Linear(4, 2), "my_models", examples=[x])
    >>> with tb.serve(repo) as server:
    ...     server.client().predict(x).shape
    (3, 2)
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from tritonbuild.errors import (
    BuildError,
    DeployError,
    InferenceError,
    InferenceTimeout,
    Overloaded,
    ParityError,
    RequestError,
    ServeError,
    SignatureError,
    TritonBuildError,
)

if TYPE_CHECKING:
    from tritonbuild.builder.api import build
    from tritonbuild.builder.settings import InstanceGroup
    from tritonbuild.builder.sources.pipeline.steps import Pipeline, Step
    from tritonbuild.checks.api import check
    from tritonbuild.checks.findings import Finding
    from tritonbuild.client.aio import AsyncClient
    from tritonbuild.client.local import load
    from tritonbuild.client.sync import Client
    from tritonbuild.deploy.containers.api import containerize
    from tritonbuild.parity.policy import Tolerance
    from tritonbuild.project.diff.api import diff
    from tritonbuild.repository.reader import Repository
    from tritonbuild.repository.report import Report
    from tritonbuild.repository.signature import Signature, TensorSpec
    from tritonbuild.repository.signing import sign, verify
    from tritonbuild.server.api import Server, serve
    from tritonbuild.spec import InferenceSpec
    from tritonbuild.tuning.bench import Benchmark, bench
    from tritonbuild.tuning.result import Tuning
    from tritonbuild.tuning.tune import tune

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "Benchmark",
    "BuildError",
    "Client",
    "DeployError",
    "Finding",
    "InferenceError",
    "InferenceSpec",
    "InferenceTimeout",
    "InstanceGroup",
    "Overloaded",
    "ParityError",
    "Pipeline",
    "Report",
    "Repository",
    "RequestError",
    "ServeError",
    "Server",
    "Signature",
    "SignatureError",
    "Step",
    "TensorSpec",
    "Tolerance",
    "TritonBuildError",
    "Tuning",
    "bench",
    "build",
    "check",
    "containerize",
    "diff",
    "load",
    "serve",
    "sign",
    "tune",
    "verify",
]

# ONNX Runtime otherwise sends usage data to Microsoft, from the build and from the embedded server.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# These names are imported on first use, so that a program that only sends requests never loads the builder.
_LAZY = {
    "AsyncClient": "client.aio",
    "Benchmark": "tuning.bench",
    "Client": "client.sync",
    "Finding": "checks.findings",
    "InferenceSpec": "spec",
    "InstanceGroup": "builder.settings",
    "Pipeline": "builder.sources.pipeline.steps",
    "Report": "repository.report",
    "Repository": "repository.reader",
    "Server": "server.api",
    "Signature": "repository.signature",
    "Step": "builder.sources.pipeline.steps",
    "TensorSpec": "repository.signature",
    "Tolerance": "parity.policy",
    "Tuning": "tuning.result",
    "bench": "tuning.bench",
    "build": "builder.api",
    "check": "checks.api",
    "containerize": "deploy.containers.api",
    "diff": "project.diff.api",
    "load": "client.local",
    "serve": "server.api",
    "sign": "repository.signing",
    "tune": "tuning.tune",
    "verify": "repository.signing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tritonbuild' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"tritonbuild.{_LAZY[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
