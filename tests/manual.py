"""Reads the code blocks of the manual, and follows a page's commands as its reader would."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
_NUMBER = re.compile(r"(?<!\w)-?\d[\d,]*(\.\d+)?(e[-+]\d+)?")
_FAILURE = re.compile(r"\berror: |  out of date|models? differ")  # Output that goes with the exit status 1.


def blocks(text):
    """Return the language and the code of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)


def file_name(code):
    """Return the name to save a block under, if its first line is a comment with one."""
    match = re.match(r"# (\S+\.\w+)\n", code)
    return match and match[1]


def shows(shown, printed):
    """Whether the lines of a console block are the printed ones. Numbers may differ, and "..." is any lines."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else re.escape(_NUMBER.sub("0", line)) + r"\n"
        for line in shown.splitlines()
    )
    return re.fullmatch(pattern, _NUMBER.sub("0", printed.rstrip("\n")) + "\n") is not None


def follow(text, folder):
    """Save a page's files and run its console blocks in order. Servers keep running until the end.

    Return what each command printed.
    """
    outputs = []
    for port in set(re.findall(r"-port (\d+)", text)):
        with socket.create_server(("127.0.0.1", 0)) as free:
            text = re.sub(rf"(-port |127\.0\.0\.1:){port}\b", rf"\g<1>{free.getsockname()[1]}", text)
    with contextlib.ExitStack() as servers:
        for language, code in blocks(text):
            if name := file_name(code):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(code)
            elif language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.M):
                    printed = _run(command, folder, servers, fails=_FAILURE.search(shown) is not None)
                    assert shows(shown, printed), f"$ {command}\n{printed}"
                    outputs.append(printed)
    return outputs


def _run(command, folder, servers, fails):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "text": True}
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    if not command.startswith("tritonbuild serve "):
        result = subprocess.run(shlex.split(command), **options)
        assert result.returncode == int(fails), f"$ {command}\n{result.stdout}"
        return result.stdout
    server = servers.enter_context(subprocess.Popen(shlex.split(command), **options))
    servers.callback(server.terminate)
    printed = ""
    for line in server.stdout:
        printed += line
        if "Ctrl-C" in line:
            break
    return printed
