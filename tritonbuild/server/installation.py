"""Which Triton to run on this machine: a full installation, or the embedded one put together for a run."""

import logging
import os
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tritonbuild import _backends
from tritonbuild.errors import ServeError
from tritonbuild.server.interpreter import server_interpreter, write_environment
from tritonbuild.server.wheel import fetch_triton

logger = logging.getLogger(__name__)

EMBEDDED_BACKENDS = frozenset({"onnxruntime", "python"})
_STUB = "triton_python_backend_stub"


@dataclass(frozen=True)
class Installation:
    binary: Path
    backends: Path
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None  # The version of an embedded server's Python.

    def has_backends(self, names: set[str]) -> bool:
        return all((self.backends / name).is_dir() for name in names)


def find_installed(backends: set[str]) -> Installation | None:
    """A full Triton with these backends: the one that TRITONBUILD_TRITON names, or one in a usual place."""
    chosen = os.environ.get("TRITONBUILD_TRITON")
    if chosen == "embedded":
        return None
    if chosen:
        if not (program := shutil.which(chosen)):
            raise ServeError(
                f"TRITONBUILD_TRITON must be 'embedded' or a tritonserver program, not '{chosen}'."
            )
        return _beside(program)
    for candidate in ("tritonserver", "/opt/tritonserver/bin/tritonserver"):
        if (program := shutil.which(candidate)) and (found := _beside(program)).has_backends(backends):
            return found
    return None


def assemble_embedded(folder: Path, packages: Iterable[str] = ()) -> Installation:
    """Lay out the embedded server's backends and Python in `folder`, fetching what the cache lacks."""
    triton = fetch_triton()
    python = server_interpreter(packages)
    write_environment(folder / "python", python)
    write_backends(folder / "backends", triton, triton)
    path = os.pathsep.join([str(folder / "python" / "bin"), os.environ.get("PATH", os.defpath)])
    return Installation(triton / "bin" / "tritonserver", folder / "backends", {"PATH": path}, python.version)


def write_backends(backends: Path, triton: Path, seen_at: Path) -> None:
    """The wheel's Python backend and our ONNX one. `seen_at` is where the server finds the folder `triton`."""
    # Copies, because Triton refuses a backend whose file is a link out of the backend's folder.
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(triton / "backends" / "python", backends / "python", ignore=no_bytecode)
    shutil.copytree(
        Path(_backends.__file__).parent / "onnxruntime", backends / "onnxruntime", ignore=no_bytecode
    )
    launcher = backends / "python" / _STUB
    launcher.write_text(_launcher(seen_at / "python_backend_stubs"), encoding="utf-8")
    launcher.chmod(0o755)


def _beside(program: str) -> Installation:
    binary = Path(program).resolve()
    return Installation(binary, binary.parent.parent / "backends")


def _launcher(stubs: Path) -> str:
    """A script that stands where Triton looks for its one stub, and runs the right one of several.

    A stub embeds the first `python3` on PATH, which is a model's own where the model brings an environment.
    """
    return f"""#!/bin/sh
python=$(command -v python3)
prefix=${{python%/bin/python3}}
for library in "$prefix"/lib/libpython3.*.so.1.0; do
    version=${{library##*/libpython}}
    export LD_LIBRARY_PATH="$prefix/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
    exec {shlex.quote(str(stubs))}/"${{version%.so.1.0}}"/{_STUB} "$@"
done
"""
