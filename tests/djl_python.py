"""A mock of DJL Serving: the part of `djl_python` that a handler uses, and a server that runs a handler.

    python tests/djl_python.py MODEL_DIR [partition KEY=VALUE ...]

This serves an unpacked archive on a loopback port and prints its URL.
"""

import contextlib
import http.server
import json
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path


class Input:
    def __init__(self, properties, body=b""):
        self._properties, self._body = properties, body

    def get_properties(self):
        return self._properties

    def is_empty(self):
        return not self._body

    def get_as_json(self):
        return json.loads(self._body)


class Output:
    def __init__(self):
        self.code, self.headers, self.parts = 200, {}, []

    def add_property(self, key, value):
        self.headers[key] = value
        return self

    def add_as_json(self, value):
        self.parts = [json.dumps(value)]
        return self

    def add_stream_content(self, parts, output_formatter):
        self.parts = parts

    def error(self, error, code=424):
        self.code = code
        return self.add_as_json({"code": code, "error": error})


def unpacked(archive):
    with tarfile.open(archive) as tar:
        tar.extractall(archive.parent / "unpacked")
    return archive.parent / "unpacked"


@contextlib.contextmanager
def serving(archive):
    """Serve an archive with this mock in a separate process, and yield its URL."""
    command = [sys.executable, __file__, unpacked(archive)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def main(folder, function="handle", *more):
    lines = [*Path(folder, "serving.properties").read_text().splitlines(), *more]
    properties = dict(line.removeprefix("option.").split("=", 1) for line in lines)
    properties["model_dir"] = folder
    handler = runpy.run_path(str(Path(folder, properties["entryPoint"])))[function]
    assert handler(Input(properties)) is None

    class Invocations(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            output = handler(Input(properties, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(output.code)
            for pair in output.headers.items():
                self.send_header(*pair)
            self.end_headers()
            for part in output.parts:
                self.wfile.write(part.encode())

    if function == "handle":
        server = http.server.HTTPServer(("127.0.0.1", 0), Invocations)
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
