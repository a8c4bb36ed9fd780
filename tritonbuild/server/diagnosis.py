"""What this machine can do, found without downloading or starting anything."""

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
    """An "absent" thing is optional. A "problem" stops the main job."""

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
            findings.append(Finding(extra, "absent", f"install tritonbuild with its '{extra}' extra"))
    docker = _docker()
    gpus = [f"{gpu.index}: {gpu.name}, driver {gpu.driver}" for gpu in find_gpus()]
    return [
        *findings,
        *_server(docker.status == "ok"),
        docker,
        Finding("GPUs", "ok" if gpus else "absent", "; ".join(gpus) or "the driver reports none"),
        _cache(),
    ]


def _docker() -> Finding:
    try:
        with contextlib.closing(connect()) as engine:
            return Finding(
                "Docker", "ok", f"engine {engine.version()['Version']}, with {len(engine_gpus(engine))} GPUs"
            )
    except RuntimeUnavailable as error:
        return Finding("Docker", "absent", str(error))


def _server(has_docker: bool) -> list[Finding]:
    if sys.platform == "linux" and (installed := find_installed({"onnxruntime"})):
        return [Finding("Triton", "ok", f"installed at {installed.binary}")]
    if reason := unsupported_reason():
        return [Finding("Triton", "absent" if has_docker else "problem", reason)]
    state = "in the cache" if is_fetched() else "to be fetched on first use (55 MB)"
    python = "one of its own, since it cannot embed this one"
    if host_interpreter():
        python = f"this one, with NumPy {NUMPY} in front"
    return [
        Finding("Triton", "ok", f"embedded, release {EMBEDDED}, {state}"),
        Finding("server's Python", "ok", python),
    ]


def _cache() -> Finding:
    root = cache_root()
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    if not is_writable(root) and not is_fetched():
        return Finding(
            "cache", "problem", f"{root} is not writable; set TRITONBUILD_CACHE to a folder that is"
        )
    return Finding("cache", "ok", f"{root}, {human_size(shutil.disk_usage(existing).free)} free")


def _listed(found: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in found.items())
