"""The checks behind `tritonbuild doctor`. They inspect this machine without downloading or starting anything."""

import contextlib
import platform
import shutil
import sys
from dataclasses import dataclass
from typing import Literal

from tritonbuild import __version__
from tritonbuild.errors import RuntimeUnavailable
from tritonbuild.host.cache import cache_root
from tritonbuild.host.files import human_size, is_writable
from tritonbuild.host.gpus import find_gpus
from tritonbuild.host.imports import versions
from tritonbuild.repository.targets import EMBEDDED
from tritonbuild.server.container.engine import connect, engine_gpus
from tritonbuild.server.installation import find_installed
from tritonbuild.server.interpreter import NUMPY, host_interpreter
from tritonbuild.server.wheel import is_fetched, unsupported_reason

_EXTRAS = {
    "torch": ("torch", "onnxscript"),
    "tensorflow": ("tf2onnx",),
    "huggingface": ("transformers", "sentence-transformers"),
    "generation": ("transformers", "ctranslate2"),
    "tensorrt": ("tensorrt",),
    "sagemaker": ("boto3",),
}


@dataclass(frozen=True)
class Finding:
    """One line of the `doctor` output.

    The status "absent" means that an optional component is missing. "problem" means that tritonbuild cannot
    serve models until it is fixed.
    """

    name: str
    status: Literal["ok", "absent", "problem"]
    detail: str


def diagnose() -> list[Finding]:
    here = f"{__version__}, Python {platform.python_version()}, {platform.system()} on {platform.machine()}"
    libraries = versions("numpy", "onnx", "onnxruntime", "onnxruntime-gpu", "tritonclient")
    findings = [Finding("tritonbuild", "ok", here), Finding("libraries", "ok", _listed(libraries))]
    for extra, needed in _EXTRAS.items():
        found = versions(*needed)
        if len(found) == len(needed):
            findings.append(Finding(extra, "ok", _listed(found)))
        else:
            missing = ", ".join(name for name in needed if name not in found)
            advice = f"Not installed: {missing}. To use this feature, install tritonbuild with its '{extra}' extra."
            findings.append(Finding(extra, "absent", advice))
    docker = _docker()
    gpus = [f"{gpu.index}: {gpu.name}, driver {gpu.driver}" for gpu in find_gpus()]
    return [
        *findings,
        *_server(docker.status == "ok"),
        docker,
        Finding("GPUs", "ok" if gpus else "absent", "; ".join(gpus) or "No NVIDIA GPU was found."),
        _cache(),
    ]


def _docker() -> Finding:
    try:
        with contextlib.closing(connect()) as engine:
            version, gpus = engine.version()["Version"], len(engine_gpus(engine))
            return Finding("Docker", "ok", f"version {version}; GPUs available to containers: {gpus}")
    except RuntimeUnavailable as error:
        return Finding("Docker", "absent", str(error))


def _server(has_docker: bool) -> list[Finding]:
    if sys.platform == "linux" and (installed := find_installed({"onnxruntime"})):
        return [Finding("Triton", "ok", f"installed at {installed.binary}")]
    if reason := unsupported_reason():
        return [Finding("Triton", "absent" if has_docker else "problem", reason)]
    state = "already downloaded" if is_fetched() else "will be downloaded on first use (55 MB)"
    python = "a separate Python, because the embedded Triton cannot use the current one"
    if host_interpreter():
        python = f"the current Python and its packages, but with NumPy {NUMPY}"
    return [
        Finding("Triton", "ok", f"embedded runtime, release {EMBEDDED}, {state}"),
        Finding("server's Python", "ok", python),
    ]


def _cache() -> Finding:
    root = cache_root()
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    if not is_writable(root) and not is_fetched():
        return Finding(
            "cache",
            "problem",
            f"The cache folder {root} is not writable. Set TRITONBUILD_CACHE to a writable folder.",
        )
    return Finding("cache", "ok", f"{root}, {human_size(shutil.disk_usage(existing).free)} free")


def _listed(found: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in found.items())
