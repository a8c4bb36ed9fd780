"""Waits for a server to become ready, and finds the reason in its log if it fails to start."""

import http.client
import re
import time

from tritonbuild._backends.common.parameters import SPEC_FAILED
from tritonbuild._backends.onnxruntime.onnx_rules import UNSUPPORTED
from tritonbuild.errors import LoadFailure, ServeError
from tritonbuild.host.tools import tail
from tritonbuild.server.runtime import Running

# A log entry starts with a letter for its level and a timestamp. Its message may span several lines.
_ENTRY = re.compile(r"^([IWE])\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] ", re.MULTILINE)
_LOAD_FAILURE = re.compile(r"failed to load '|Poll failed for model directory|Invalid argument: ensemble")
_UNKNOWN_FIELD = re.compile(r'has no field named "(\w+)"')
_ESCAPES = {"n": "\n", "t": "\t"}
_METRICS_SECONDS = 2


def wait_until_ready(running: Running, timeout: float, path: str = "/v2/health/ready") -> None:
    deadline = time.monotonic() + timeout
    log = bytearray()
    while True:
        code = running.exit_code()
        fresh = running.logs(len(log))
        log += fresh
        # The start fails if any one model fails, so do not wait for the others to load.
        recent = log[-len(fresh) - 100 :].decode(errors="replace")
        if code is not None or _LOAD_FAILURE.search(recent):
            time.sleep(0.05)  # Give Triton time to write the rest of the log entry.
            raise start_failure(running.logs().decode(errors="replace"), code)
        if running.ports.http and _responds_ok(running.ports.http, path):
            _wait_for_metrics(running.ports.metrics)
            return
        if time.monotonic() > deadline:
            raise ServeError(
                f"Triton was not ready after {timeout:g} s. If the models are slow to load, allow more time with "
                "`tb.serve(timeout=...)`. The last lines of its log are:\n"
                f"{tail(log.decode(errors='replace'), 15)}"
            )
        time.sleep(0.02)


def _wait_for_metrics(port: int) -> None:
    """Triton opens this port just after the others. It never does if the user's flags turn its metrics off."""
    deadline = time.monotonic() + _METRICS_SECONDS
    while port and not _responds_ok(port, "/metrics") and time.monotonic() < deadline:
        time.sleep(0.02)


def _responds_ok(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=2)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def load_failures(log: str) -> list[str]:
    parts = _ENTRY.split(log)
    errors = [_unquote(text) for level, text in zip(parts[1::2], parts[2::2], strict=True) if level == "E"]
    reasons = [error for error in errors if _LOAD_FAILURE.search(error)]
    # protobuf reports a syntax error's line and column on a line of its own.
    return list(dict.fromkeys([*reasons, *re.findall(r"Error parsing text-format .*", log)]))


def start_failure(log: str, code: int | None) -> ServeError:
    """Return the error that explains why Triton did not start. `code` is its exit code, if it has exited."""
    if code is not None and "Usage: tritonserver" in log:
        return ServeError(
            "Triton rejected its command-line flags. Correct or remove the flag in the argument `args`. "
            f"Triton reported:\n{tail(log.split('Usage: tritonserver')[0], 5)}"
        )
    reasons = "\n".join(load_failures(log))
    if not reasons:
        return ServeError(
            f"Triton exited with code {code} before it was ready. The last lines of its log are:\n{tail(log, 15)}"
        )
    failure = LoadFailure(f"Triton could not load the repository:\n{tail(reasons, 40)}")
    failure.unknown_field = next(iter(_UNKNOWN_FIELD.findall(reasons)), None)
    failure.needs_nvidia_backend = UNSUPPORTED in reasons
    failure.spec_failed = SPEC_FAILED in reasons
    return failure


def _unquote(entry: str) -> str:
    """Return a log entry's message. Since release 24.05, Triton writes it as one quoted and escaped line."""
    first = entry.split("\n", 1)[0]
    if not (first.startswith('"') and first.endswith('"')):
        return entry.strip()
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), first[1:-1])
