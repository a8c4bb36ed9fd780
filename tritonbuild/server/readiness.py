"""Waiting for a server to be ready, and telling from its log why it never will be."""

import http.client
import re
import time

from tritonbuild._backends.common.parameters import SPEC_FAILED
from tritonbuild._backends.onnxruntime.onnx_rules import UNSUPPORTED
from tritonbuild.errors import LoadFailure, ServeError
from tritonbuild.host.tools import tail
from tritonbuild.server.runtime import Running

# A log entry starts with its level's letter and a time stamp. Its message may span lines.
_ENTRY = re.compile(r"^([IWE])\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] ", re.MULTILINE)
_LOAD_FAILURE = re.compile(r"failed to load '|Poll failed for model directory|Invalid argument: ensemble")
_UNKNOWN_FIELD = re.compile(r'has no field named "(\w+)"')
_ESCAPES = {"n": "\n", "t": "\t"}


def wait_until_ready(running: Running, timeout: float, path: str = "/v2/health/ready") -> None:
    deadline = time.monotonic() + timeout
    log = bytearray()
    while True:
        code = running.exit_code()
        fresh = running.logs(len(log))
        log += fresh
        # One model's failure dooms the start, so do not wait for the others to load.
        recent = log[-len(fresh) - 100 :].decode(errors="replace")
        if code is not None or _LOAD_FAILURE.search(recent):
            time.sleep(0.05)  # For the rest of the entry.
            raise start_failure(running.logs().decode(errors="replace"), code)
        if running.ports.http and answers(running.ports.http, path):
            return
        if time.monotonic() > deadline:
            raise ServeError(
                f"Triton was not ready after {timeout:g} s. Pass a larger timeout if the models are slow to "
                f"load. Its log ends:\n{tail(log.decode(errors='replace'), 15)}"
            )
        time.sleep(0.02)


def answers(port: int, path: str) -> bool:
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
    """Why Triton never became ready. `code` is its exit code, if it has exited."""
    if code is not None and "Usage: tritonserver" in log:
        return ServeError(f"Triton refused its flags:\n{tail(log.split('Usage: tritonserver')[0], 5)}")
    reasons = "\n".join(load_failures(log))
    if not reasons:
        return ServeError(
            f"Triton exited with code {code} before it was ready. Its log ends:\n{tail(log, 15)}"
        )
    failure = LoadFailure(f"Triton could not load the repository:\n{tail(reasons, 40)}")
    failure.unknown_field = next(iter(_UNKNOWN_FIELD.findall(reasons)), None)
    failure.needs_nvidia_backend = UNSUPPORTED in reasons
    failure.spec_failed = SPEC_FAILED in reasons
    return failure


def _unquote(entry: str) -> str:
    """An entry's message. From release 24.05 on, Triton writes it as one quoted and escaped line."""
    first = entry.split("\n", 1)[0]
    if not (first.startswith('"') and first.endswith('"')):
        return entry.strip()
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), first[1:-1])
