"""Runs Triton, restarts it when it can no longer answer, and reports its health.

Before release 26.04, Triton stays "ready" after the process of a Python model has died, and fails that model's
requests from then on. Stopping Triton at that moment makes every readiness check truthful, including Triton's own.

This file is copied into containers and images, so it must stay a single file that needs only the standard library of
Python 3.8. As a program, it supervises the command in its arguments. With `--probe PORT`, it is a health check.
"""

from __future__ import annotations

import contextlib
import ctypes
import http.client
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

HANG_VARIABLE = "TRITONBUILD_HANG_SECONDS"  # The watchdog in each Python model reads it. 0 means no limit.
HANG_SECONDS = 600.0
NOTICE = "tritonbuild supervisor: "  # The start of each line that this file adds to the log.

_TICK_SECONDS = 0.05
_DRAIN_SECONDS = 2.0  # Before a restart, other models get this long to finish their requests.
_BACK_OFF_SECONDS = (0, 1, 2, 4, 8)
_STABLE_SECONDS = 60  # After this long without a restart, the back-off starts over.
_FAILED_RESTARTS = 3
_REQUEST_SECONDS = 5
_SILENT_CHECKS = 3
_SEARCH_SECONDS, _UNLOAD_SECONDS = 0.5, 5
_CRASHES = (signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def supervise(
    command: list[str],
    *,
    http_port: int,
    probe_port: int = 0,
    metrics_url: str = "",
    gateway_url: str = "",
    grace: float | Callable[[], float] = 25,
    env: Mapping[str, str] | None = None,
    keep_going: Callable[[], bool] = lambda: True,
) -> int:
    """Run Triton until a signal or `keep_going` says to stop, and return an exit code. Call this in the main thread.

    Triton is not restarted if its first start fails, or if something else stops or kills it.

    Args:
        command: The `tritonserver` program and its flags.
        http_port: Triton's HTTP port.
        probe_port: The port for /health/live, /health/ready and /metrics, on all addresses. 0 means no such port.
        metrics_url: The address of the metrics that the probe port passes on.
        gateway_url: The address of a gateway that must be alive for the server to count as alive.
        grace: The time that running requests get to finish at the end, in seconds.
        env: Triton's environment. By default, it is that of this process.
        keep_going: Called several times a second.
    """
    variables = {HANG_VARIABLE: str(HANG_SECONDS), **(os.environ if env is None else env)}
    try:
        if not 0 <= float(variables[HANG_VARIABLE]) < 1e9:
            raise ValueError
    except ValueError:
        _say(
            f"{HANG_VARIABLE} is {variables[HANG_VARIABLE]!r}. Set it to a number of seconds, or 0 for no limit."
        )
        return 2
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: signals.append(number))
    # Adopt the processes that Triton leaves behind, so that this process can end them.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    if not shutil.which(command[0], path=variables.get("PATH")):
        _say(f"The program {command[0]} was not found. Check that the image is a Triton image.")
        return 127
    supervisor = _Supervisor(
        lambda: _Triton(command, variables, http_port), lambda: not signals and keep_going()
    )
    if probe_port:
        _serve_probes(probe_port, supervisor, metrics_url, gateway_url)
    try:
        return supervisor.run()
    finally:
        supervisor.triton.end(grace() if callable(grace) else grace)


class _Supervisor:
    def __init__(self, start: Callable[[], _Triton], keep_going: Callable[[], bool]) -> None:
        self._start, self._keep_going = start, keep_going
        self.triton = start()
        self.restarts = 0

    def run(self) -> int:
        in_a_row = failed_starts = 0
        while self._keep_going():
            time.sleep(_TICK_SECONDS)
            code, ready_at = self.triton.exit_code(), self.triton.ready_at
            cause = self.triton.fault() if code is None else f"Triton {_ending(code)}"
            if not cause:
                continue
            if ready_at is None:
                failed_starts += 1
                if not self.restarts or failed_starts == _FAILED_RESTARTS:
                    _say(f"{cause}. The models could not be loaded.")
                    return _as_exit_code(code or 1)
            elif code is not None and -code not in _CRASHES:
                return _as_exit_code(code)
            else:
                failed_starts = 0
                in_a_row = 0 if time.monotonic() - ready_at > _STABLE_SECONDS else in_a_row
            self._restart(cause, _BACK_OFF_SECONDS[min(in_a_row, len(_BACK_OFF_SECONDS) - 1)])
            in_a_row += 1
        return 0

    def _restart(self, cause: str, pause: int) -> None:
        self.restarts += 1
        _say(
            f"{cause}. Triton is not ready, and restarts {f'after a pause of {pause} s' if pause else 'now'}."
        )
        self.triton.end(_DRAIN_SECONDS)
        resume = time.monotonic() + pause
        while time.monotonic() < resume and self._keep_going():
            time.sleep(_TICK_SECONDS)
        if self._keep_going():
            self.triton = self._start()


class _Triton:
    """One run of Triton, from its start to the removal of everything that it left."""

    def __init__(self, command: list[str], env: Mapping[str, str], http_port: int) -> None:
        self.ready_at: float | None = None
        self._url = f"http://127.0.0.1:{http_port}/v2/health"
        self._hang_seconds = float(env[HANG_VARIABLE])
        self._ended = threading.Event()
        self._is_silent = False
        self._leftovers = _Leftovers()
        self._unrelated = set(_children(os.getpid()))  # Such as a gateway.
        prctl, has_queue_policy = ctypes.CDLL(None).prctl, _has_queue_policy(command)

        def prepare() -> None:
            prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            # backends/common/batcher.py gives the reason. This also covers backends that do not run that code.
            with contextlib.suppress(OSError):
                if has_queue_policy and os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

        self._process = subprocess.Popen(
            [*command, self._leftovers.flag],
            env=env,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=prepare,
        )
        self._stubs = _Stubs(self._process.pid)
        self._may_reload = any(flag.startswith("--model-control") for flag in command)
        threading.Thread(target=self._keep_asking, daemon=True).start()

    def is_ready(self) -> bool:
        is_serving = self.ready_at is not None and not self._ended.is_set()
        return is_serving and _get(f"{self._url}/ready")[0] == 200

    def exit_code(self) -> int | None:
        """Return None while Triton runs. A negative code is the number of the signal that ended it."""
        return self._process.poll()

    def fault(self) -> str:
        """Return why this Triton must be replaced, or an empty string."""
        self._leftovers.watch()
        self._reap_orphan()
        if self.ready_at is None:
            return self._stubs.death(is_settled=False)  # Triton would wait for that model forever.
        if self._is_silent:
            return f"Triton has not responded to {_SILENT_CHECKS} health checks in a row"
        death = self._stubs.death(is_settled=not self._may_reload)
        # A Triton that was told to stop unloads its models, and one that was killed takes them with it.
        return death if death and self._is_still_serving() else ""

    def end(self, grace: float) -> None:
        if self._ended.is_set():
            return
        self._ended.set()
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        # A model may have started a process in a session of its own.
        while orphans := set(_children(os.getpid())) - self._unrelated:
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        self._leftovers.remove()

    def _is_still_serving(self) -> bool:
        return _get(f"{self._url}/live")[0] == 200 and self.exit_code() is None

    def _keep_asking(self) -> None:
        while _get(f"{self._url}/ready")[0] != 200:
            if self._ended.wait(2 * _TICK_SECONDS):
                return
        self.ready_at = time.monotonic()
        unanswered = 0
        while self._hang_seconds and not self._ended.wait(_REQUEST_SECONDS):
            unanswered = 0 if _get(f"{self._url}/live")[0] else unanswered + 1
            self._is_silent = unanswered >= _SILENT_CHECKS

    def _reap_orphan(self) -> None:
        with contextlib.suppress(ChildProcessError):
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if ended and ended.si_pid not in (self._process.pid, *self._unrelated):
                os.waitpid(ended.si_pid, 0)


class _Stubs:
    """The processes in which Triton runs Python models, one for each instance."""

    def __init__(self, triton: int) -> None:
        self._triton = triton
        self._models: dict[int, str] = {}
        self._ended_at: dict[int, float] = {}
        self._searched_at, self._was_settled = time.monotonic(), False

    def death(self, is_settled: bool) -> str:
        """Describe a stub that has died, or return an empty string.

        Until the models are settled, Triton starts and ends stubs itself. One has then died only if Triton does not
        collect its exit code.
        """
        now = time.monotonic()
        if not self._was_settled and (is_settled or now - self._searched_at > _SEARCH_SECONDS):
            self._searched_at, self._was_settled = now, is_settled
            stubs = [pid for pid in _children(self._triton) if b"(triton_python_b" in _read(pid, "stat")]
            self._models = {pid: self._models.get(pid) or _model_of(pid) for pid in stubs}
        for pid, model in self._models.items():
            fields = _stat(pid)
            if not fields and is_settled:
                return f"The Python process of {model} has ended"
            if fields[:1] == ["Z"] and (
                is_settled or now - self._ended_at.setdefault(pid, now) > _UNLOAD_SECONDS
            ):
                status = int(fields[-1])
                code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                return f"The Python process of {model} {_ending(code)}"
        return ""


class _Leftovers:
    """The shared memory and the folder in /tmp that Triton's Python backend does not remove when it is killed.

    The folder's name is random and never logged, but the folder exists by the time this server creates its
    first shared memory region. If it is the only new folder at that time, it belongs to this server. If two
    servers start at the same time, neither claims a folder.
    """

    def __init__(self) -> None:
        prefix = f"tritonbuild-{uuid.uuid4().hex[:12]}_"
        self.flag = f"--backend-config=python,shm-region-prefix-name={prefix}"
        self._regions = f"{prefix}*"
        self._before: set[Path] | None = set(Path("/tmp").glob("python_env_*"))
        self._owned: set[Path] = set()

    def watch(self) -> None:
        if self._before is not None and any(Path("/dev/shm").glob(self._regions)):
            new, self._before = set(Path("/tmp").glob("python_env_*")) - self._before, None
            self._owned = new if len(new) == 1 else set()

    def remove(self) -> None:
        for region in Path("/dev/shm").glob(self._regions):
            region.unlink(missing_ok=True)
        for folder in self._owned:
            shutil.rmtree(folder, ignore_errors=True)


def _serve_probes(port: int, supervisor: _Supervisor, metrics_url: str, gateway_url: str) -> None:
    def is_live() -> bool:
        return not gateway_url or _get(f"{gateway_url}/health/live")[0] == 200

    def metrics() -> bytes:
        status, text = _get(metrics_url) if metrics_url else (0, b"")
        return (text if status == 200 else b"") + (
            b"# HELP tritonbuild_restarts_total Times that Triton was restarted because it could not answer.\n"
            b"# TYPE tritonbuild_restarts_total counter\ntritonbuild_restarts_total %d\n"
            % supervisor.restarts
        )

    checks = {"/health/live": is_live, "/health/ready": lambda: supervisor.triton.is_ready() and is_live()}

    class Handler(BaseHTTPRequestHandler):
        timeout = _REQUEST_SECONDS

        def do_GET(self) -> None:
            body = metrics() if self.path == "/metrics" else b""
            status = 200 if body else 404 if self.path not in checks else 200 if checks[self.path]() else 503
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "text/plain;version=0.0.4;charset=utf-8")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    threading.Thread(target=ThreadingHTTPServer(("", port), Handler).serve_forever, daemon=True).start()


def _get(url: str) -> tuple[int, bytes]:
    """Return the status and the body. The status is 0 if there was no response."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=_REQUEST_SECONDS)) as connection:
        try:
            connection.request("GET", parts.path)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException):
            return 0, b""


def _has_queue_policy(command: list[str]) -> bool:
    folders = [Path(flag.partition("=")[2]) for flag in command if flag.startswith("--model-repository=")]
    configs = [config for folder in folders for config in folder.glob("*/config.pbtxt") if config.is_file()]
    return any(b"default_queue_policy" in config.read_bytes() for config in configs)


def _read(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _stat(pid: int) -> list[str]:
    """Return a process's state, its parent, and more fields up to its exit status. Empty if it does not exist."""
    return _read(pid, "stat").rpartition(b")")[2].decode().split()


def _children(parent: int) -> list[int]:
    pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]
    return [pid for pid in pids if _stat(pid)[1:2] == [str(parent)]]


def _model_of(stub: int) -> str:
    arguments = _read(stub, "cmdline").decode(errors="replace").split("\0")
    return f"model instance {arguments[8]!r}" if len(arguments) > 8 else "a model"


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    hint = ", which often means that it ran out of memory" if code == -signal.SIGKILL else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


def _as_exit_code(code: int) -> int:
    return code if code >= 0 else 128 - code


def _say(message: str) -> None:
    print(f"{NOTICE}{message}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--probe":
        sys.exit(_get(f"http://127.0.0.1:{sys.argv[2]}/health/ready")[0] != 200)
    sys.exit(supervise(sys.argv[1:], http_port=8000))
