"""Chooses the Triton to run on this machine: a full installation, or the embedded one assembled for each run."""

import logging
import os
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from tritonbuild import _backends
from tritonbuild.errors import ServeError
from tritonbuild.server.interpreter import server_interpreter, write_environment
from tritonbuild.server.wheel import fetch_triton

logger = logging.getLogger(__name__)

EMBEDDED_BACKENDS = frozenset({"onnxruntime", "python"})
STUB = "triton_python_backend_stub"


@dataclass(frozen=True)
class Installation:
    binary: Path
    backends: Path
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None  # The Python version of the embedded runtime. None for a full installation.

    def has_backends(self, names: set[str]) -> bool:
        return all((self.backends / name).is_dir() for name in names)


def find_installed(backends: set[str]) -> Installation | None:
    """Find a full Triton installation.

    This is the program that TRITONBUILD_TRITON names, or else one on PATH or in /opt/tritonserver that has
    all of `backends`.
    """
    chosen = os.environ.get("TRITONBUILD_TRITON")
    if chosen == "embedded":
        return None
    if chosen:
        if not (program := shutil.which(chosen)):
            raise ServeError(
                f"The environment variable TRITONBUILD_TRITON is '{chosen}', which is not an executable program. "
                "Set it to the path of a tritonserver program or to 'embedded', or unset it."
            )
        return _installation_of(program)
    for candidate in ("tritonserver", "/opt/tritonserver/bin/tritonserver"):
        if (program := shutil.which(candidate)) and (found := _installation_of(program)).has_backends(
            backends
        ):
            return found
    return None


def assemble_embedded(folder: Path, packages: Iterable[str] = ()) -> Installation:
    """Set up the embedded runtime's backends and Python in `folder`, downloading anything that is not cached."""
    triton = fetch_triton()
    python = server_interpreter(packages)
    write_environment(folder / "python", python)
    write_backends(folder / "backends", triton, triton)
    path = os.pathsep.join([str(folder / "python" / "bin"), os.environ.get("PATH", os.defpath)])
    return Installation(triton / "bin" / "tritonserver", folder / "backends", {"PATH": path}, python.version)


def write_backends(backends: Path, triton: Path, seen_at: Path) -> None:
    """Copy the wheel's Python backend and tritonbuild's ONNX backend into `backends`.

    `seen_at` is the path of the folder `triton` as the server sees it, which differs inside a container.
    """
    # Copy instead of linking, because Triton rejects a backend file that links outside the backend's folder.
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(triton / "backends" / "python", backends / "python", ignore=no_bytecode)
    shutil.copytree(
        Path(_backends.__file__).parent / "onnxruntime", backends / "onnxruntime", ignore=no_bytecode
    )
    launcher = backends / "python" / STUB
    launcher.write_text(stub_launcher(seen_at / "python_backend_stubs"), encoding="utf-8")
    launcher.chmod(0o755)


def _installation_of(program: str) -> Installation:
    binary = Path(program).resolve()
    return Installation(binary, binary.parent.parent / "backends")


def stub_launcher(stubs: PurePath) -> str:
    """Return a shell script that replaces Triton's Python backend stub and runs the stub for the right Python.

    The stub is the program in which Triton runs a Python model. Triton expects a single one, but the wheel has
    one per Python version. A stub embeds the first `python3` on PATH, which for a model with a packed
    environment is that environment's Python.
    """
    return f"""#!/bin/sh
python=$(command -v python3)
python_prefix=${{python%/bin/python3}}
for library in "$python_prefix"/lib/libpython3.*.so.1.0; do
    python_version=${{library##*/libpython}}
    export LD_LIBRARY_PATH="$python_prefix/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
    exec {shlex.quote(str(stubs))}/"${{python_version%.so.1.0}}"/{STUB} "$@"
done
"""
