"""Runs the gateway in a process of its own, so that it does not compete with the user's program for the GIL."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from tritonbuild.errors import ServeError
from tritonbuild.gateway.settings import Settings, Triton

_EXIT_SECONDS = 3  # The time that the process gets to exit after the requests' own time has run out.


class GatewayProcess:
    """A gateway that accepts connections at `url`. It stops by itself if this process exits.

    The other side of the conversation over standard input and output is in __main__.py.
    """

    def __init__(self, settings: Settings, triton: Triton) -> None:
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __package__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            # Import this copy of tritonbuild, and none of the files in the user's folder.
            cwd=Path(__file__).parents[2],
            # Keep Ctrl-C from reaching the gateway. The user's program decides how to handle it.
            start_new_session=True,
        )
        try:
            # The key travels through the pipe, because other users can read a process's arguments.
            self._send_line(json.dumps({"settings": asdict(settings), "triton": asdict(triton)}))
            assert self._process.stdout is not None
            with self._process.stdout as output:
                answer = json.loads(output.readline() or "{}")
            if "url" not in answer:
                raise ServeError(answer.get("error", "The gateway exited at startup. Its output is above."))
        except BaseException:
            self.stop(0)
            raise
        self.url: str = answer["url"]

    def require_running(self) -> None:
        """Raise an error if the process has exited without being asked to."""
        assert self._process.stdin is not None
        if (code := self._process.poll()) is not None and not self._process.stdin.closed:
            raise ServeError(f"The gateway exited with code {code}. Start the server again.")

    def stop(self, grace: float) -> None:
        """Give running requests `grace` seconds to finish, and end the process. It is safe to call this again."""
        assert self._process.stdin is not None
        if (
            self._owner != os.getpid() or self._process.stdin.closed
        ):  # A forked child does not own the gateway.
            return
        self._send_line(str(grace))
        self._process.stdin.close()
        try:
            self._process.wait(grace + _EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send_line(self, line: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())
