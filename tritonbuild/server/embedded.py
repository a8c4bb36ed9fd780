"""The embedded runtime, which runs Triton as a process on this machine."""

import contextlib
import json
import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.checks.plans import plans_in, same_version
from tritonbuild.errors import RuntimeUnavailable, ServeError
from tritonbuild.gateway.settings import KEY_VARIABLE
from tritonbuild.host.cache import cache_root
from tritonbuild.host.files import remove_tree
from tritonbuild.host.gpus import find_gpus
from tritonbuild.host.imports import versions
from tritonbuild.repository import signing
from tritonbuild.repository.config import backend_of
from tritonbuild.repository.manifest import MANIFEST_FILE
from tritonbuild.server import health, supervisor
from tritonbuild.server.flags import check_flags
from tritonbuild.server.installation import EMBEDDED_BACKENDS, Installation, assemble_embedded, find_installed
from tritonbuild.server.python_models import needed_packages, prepare_python_model
from tritonbuild.server.runtime import STOP_SECONDS, USE_CONTAINER, Launch, Ports
from tritonbuild.server.view import (
    choose_gpus,
    moved_to_cpu,
    needs_gpu,
    update_copies,
    update_views,
    write_view,
)
from tritonbuild.server.wheel import unsupported_reason

logger = logging.getLogger(__name__)

_REPORT_SECONDS = 0.5


class EmbeddedTriton:
    """A Triton process run by a supervisor process, which cleans up even if this process is killed."""

    id: str | None = None

    def __init__(self, launch: Launch) -> None:
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._owner = os.getpid()
        if sys.platform != "linux":
            raise RuntimeUnavailable(unsupported_reason())
        folder = _run_folder()
        with contextlib.ExitStack() as undo:
            undo.callback(remove_tree, folder)
            self._reserved = [
                undo.enter_context(_reserve(service, port))
                for service, port in launch.ports._asdict().items()
            ]
            self.ports = Ports(*(held.getsockname()[1] for held in self._reserved))
            check_flags(launch, "127.0.0.1", self.ports.http)
            self._folder, self._installation = folder, (installation := _choose_installation(launch, folder))
            self.refresh(launch, list(launch.configs))
            # The log file has no name on disk, so it can still be read after the supervisor removes the folder.
            self._log = undo.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            withheld = ("PYTHONHOME", "PYTHONPATH", KEY_VARIABLE)
            inherited = {name: value for name, value in os.environ.items() if name not in withheld}
            job = {
                "command": _command(installation, folder, self.ports, launch),
                "parent": self._owner,
                "folder": str(folder),
                "http_port": self.ports.http,
                "grace": STOP_SECONDS,
            }
            self._process = subprocess.Popen(
                [sys.executable, "-E", "-S", supervisor.__file__],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                bufsize=0,
                cwd=folder,
                env={**inherited, "TMPDIR": str(folder), **installation.env, **_variables(launch)},
                # Keep Ctrl-C from reaching Triton. The user's program decides how to handle it.
                start_new_session=True,
            )
            self._send_line(json.dumps(job))
            undo.pop_all()
        threading.Thread(target=self._report_restarts, name="tritonbuild-restarts", daemon=True).start()

    def exit_code(self) -> int | None:
        return self._process.poll()

    def logs(self, start: int = 0) -> bytes:
        return os.pread(self._log.fileno(), max(0, os.fstat(self._log.fileno()).st_size - start), start)

    def stop(self, grace: float) -> None:
        if self._owner != os.getpid():  # A forked child does not own its parent's server.
            return
        with self._lock:
            assert self._process.stdin is not None
            if not self._process.stdin.closed:
                self._send_line(str(grace))
                self._process.stdin.close()
            self._process.wait()
            self._stopped.set()
            for held in self._reserved:
                held.close()

    def refresh(self, launch: Launch, changed: Sequence[str]) -> None:
        drafts, copies, repository = self._folder / "drafts", self._folder / "copies", launch.repository.path
        remove_tree(drafts)
        _write_views(launch, changed, self._installation, drafts, copies if launch.watch else repository)
        if launch.watch:
            update_copies(launch, changed, copies, repository)
        update_views(self._folder / "models", drafts, launch.configs)

    def release(self) -> None:
        raise NotImplementedError("Only a container can be detached.")

    def __del__(self) -> None:
        if hasattr(self, "_log"):
            self._log.close()

    def _report_restarts(self) -> None:
        position = 0
        while not self._stopped.wait(_REPORT_SECONDS):
            fresh = self.logs(position).rpartition(b"\n")[0]
            position += len(fresh)
            for notice in re.findall(f"{health.NOTICE}(.*)", fresh.decode(errors="replace")):
                logger.warning("%s", notice)

    def _send_line(self, line: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())


def needed_backends(launch: Launch) -> set[str]:
    return {backend_of(config) for config in launch.configs.values()} - {"", "ensemble"}


def _variables(launch: Launch) -> dict[str, str]:
    variables = signing.trust() if launch.digests or launch.watch else {}
    if launch.device not in ("auto", "gpu"):
        chosen = () if launch.device == "cpu" else launch.device
        # PCI_BUS_ID makes CUDA number the GPUs in the same order as nvidia-smi.
        variables.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=",".join(map(str, chosen)))
    return {**variables, **launch.env}


def _choose_installation(launch: Launch, folder: Path) -> Installation:
    backends = needed_backends(launch)
    installed = find_installed(backends)
    if installed is None and (missing := backends - EMBEDDED_BACKENDS):
        users = [name for name, config in launch.configs.items() if backend_of(config) in missing]
        raise RuntimeUnavailable(
            f"Model '{users[0]}' requires the {backend_of(launch.configs[users[0]])} backend, but the embedded "
            f"runtime has only the {' and '.join(sorted(EMBEDDED_BACKENDS))} backends. {USE_CONTAINER}"
        )
    for name, plan in plans_in(launch.repository, launch.configs):
        # NVIDIA's images set this variable.
        if same_version(plan["version"], offered := os.environ.get("TRT_VERSION")) is False:
            raise RuntimeUnavailable(
                f"Model '{name}' was built with TensorRT {plan['version']}, but the Triton on this machine has "
                f"TensorRT {offered}. Build the model again on this machine, or serve it in a container that has "
                f"TensorRT {plan['version']} with `tb.serve(image=...)`."
            )
    return installed or assemble_embedded(
        folder, needed_packages(launch.repository.path / name for name in launch.configs)
    )


def _write_views(
    launch: Launch, names: Sequence[str], installation: Installation, folder: Path, seen_at: Path
) -> None:
    gpus, installed = choose_gpus(launch, find_gpus(), "this machine"), installation.python is None
    for name in names:
        model, config = launch.repository.path / name, launch.configs[name]
        on_cpu = launch.device == "cpu"
        # Triton would place this model on the GPU, but the embedded ONNX backend needs onnxruntime-gpu for that.
        if gpus and backend_of(config) == "onnxruntime" and not (installed or versions("onnxruntime-gpu")):
            if needs_gpu(config) or launch.device != "auto":
                raise RuntimeUnavailable(
                    f"The embedded runtime cannot run model '{name}' on a GPU, because onnxruntime-gpu is not "
                    'installed. Install it, or run the model on the CPU with `tb.serve(device="cpu")`. '
                    f"{USE_CONTAINER}"
                )
            on_cpu = True
            logger.warning(
                "Model '%s' will run on the CPU, because onnxruntime-gpu is not installed. To use the GPU, install "
                'it, or serve the model in a container with `tb.serve(runtime="container")`.',
                name,
            )
        changed = moved_to_cpu(config) if on_cpu else None
        if installation.python and backend_of(config) == "python":
            scratch = folder.parent / "environments" / uuid.uuid4().hex
            changed = prepare_python_model(model, changed or config, installation.python, scratch) or changed
        write_view(folder / name, model, changed, seen_at / name, signed=name in launch.digests)


def _command(installation: Installation, folder: Path, ports: Ports, launch: Launch) -> list[str]:
    command = [
        str(installation.binary),
        f"--model-repository={folder / 'models'}",
        f"--backend-directory={installation.backends}",
    ]
    for service, port in ports._asdict().items():
        command += [f"--{service}-address=127.0.0.1", f"--{service}-port={port}"]
    # The configs that tritonbuild writes are complete, and auto-completion costs Triton a second per model.
    if not launch.watch and all(
        (launch.repository.path / n / MANIFEST_FILE).is_file() and c.input and c.output
        for n, c in launch.configs.items()
    ):
        command.append("--disable-auto-complete-config")
    return [*command, *launch.args]


def _run_folder() -> Path:
    """Create a private folder for one run. Its path must need no quoting, because Triton passes it to a shell."""
    for parent in (tempfile.gettempdir(), "/tmp", "/var/tmp", str(cache_root())):
        with contextlib.suppress(OSError):
            if re.fullmatch(r"[\w./-]+", parent) and not os.statvfs(parent).f_flag & os.ST_NOEXEC:
                return Path(tempfile.mkdtemp(prefix="tritonbuild-", dir=parent))
    raise RuntimeUnavailable(
        f"The embedded runtime cannot use the temporary folder {tempfile.gettempdir()} or any fallback. Set TMPDIR "
        "to a folder that is writable, is not mounted with noexec, and has no spaces or special characters in its path."
    )


def _reserve(service: str, port: int) -> socket.socket:
    """Bind a port without listening on it. Triton can still bind it, but the system no longer offers it as free."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        held.bind(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        held.close()
        raise ServeError(
            f"Cannot listen on port {port}: {error}. Choose another port, or remove the argument `{service}_port` "
            "to use a free one."
        ) from error
    return held
