"""Calling a built spec in a process of its own, without a server."""

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any

from tritonbuild._backends.common.parameters import parse_parameters
from tritonbuild._backends.python import worker
from tritonbuild._backends.python.arrays import Unfit
from tritonbuild._backends.python.interface import collect
from tritonbuild.client.codec import Call, Codec, Parameters
from tritonbuild.client.sync import Client
from tritonbuild.client.transport import Address, Deadline, Transport
from tritonbuild.errors import InferenceError, TritonBuildError
from tritonbuild.host.tools import tail
from tritonbuild.repository import config as configs
from tritonbuild.repository import environments, signing
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.reader import Repository, as_repository, choose_model
from tritonbuild.repository.signature import Signature, is_padded, signature_to_json


class SpecFailure(InferenceError):
    """The spec raised. `module` is the module that it could not import, where that was the cause."""

    def __init__(self, message: str, traceback: str = "", module: str | None = None) -> None:
        super().__init__(f"{message}\n{tail(traceback, 12)}".rstrip())
        self.cause = message
        self.module = module


class SpecProcess:
    """One version of a signed model, loaded by its own model.py in a clean Python. One call at a time."""

    def __init__(
        self, version_folder: Path, trust: Mapping[str, str], prefix: Path | None, hidden: Iterable[str] = ()
    ) -> None:
        """`prefix` is the environment to run in, or None for the user's. It cannot import `hidden`."""
        python = [sys.executable] if prefix is None else [str(prefix / "bin" / "python3"), "-s"]
        with contextlib.ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                # -I would hide the user's site-packages. `runpy` keeps the model's folder off the path.
                [*python, "-E", "-B", "-c", _START, str(version_folder / "model.py"), *hidden],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                cwd=stack.enter_context(tempfile.TemporaryDirectory()),
                env={**os.environ, **trust},
            )
            stack.enter_context(self._process)
            stack.callback(self._process.kill)
            self._receive(Deadline(None))
            self._resources = stack.pop_all()

    def pieces(
        self, tensors: Tensors, parameters: Mapping[str, Any], rows: int | None, deadline: Deadline
    ) -> Generator[Tensors, None, None]:
        """The spec's answer as one piece, or as several where it yields. `rows` is checked where given."""
        self._send("call", {"tensors": worker.pack(tensors), "parameters": dict(parameters), "rows": rows})
        while (message := self._receive(deadline))[0] == "piece":
            try:
                yield worker.unpack(message[1])
            except GeneratorExit:
                self._send("cancel")
                self._receive(deadline)
                raise
            self._send("next")

    def modules(self) -> tuple[set[str], set[str]]:
        """The top-level modules that the spec has loaded so far, and those that pickles have referred to."""
        self._send("modules")
        return self._receive(Deadline(None))[1]

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._resources.close()

    def _send(self, kind: str, content: Any = None) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # `_receive` will say how it ended.
            worker.send(self._process.stdin, kind, content)

    def _receive(self, deadline: Deadline) -> tuple[str, Any]:
        answers = self._process.stdout
        assert answers is not None
        try:
            limit = deadline.remaining()
            if limit is not None and os.name == "posix" and not select.select([answers], [], [], limit)[0]:
                raise deadline.expired()
            kind, content = pickle.load(answers)
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            self._log.seek(0)
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            raise SpecFailure(
                f"The spec's process {how}.", self._log.read().decode(errors="replace")
            ) from None
        except BaseException:  # Its late answer must not reach the next call.
            self._process.kill()
            self._process.wait()
            raise
        if kind == "error":
            raise SpecFailure(**content)
        return kind, content


_START = "import runpy, sys; del sys.path[0]; runpy.run_path(sys.argv.pop(1), run_name='__main__')"


class _LocalTransport:
    def __init__(self, repository: Repository, name: str, version: int | None) -> None:
        self._repository = repository
        self._front = repository.signature(name)
        holder = configs.parameter(repository.config(name), configs.STREAM_KEY) or name
        self._collects = holder != name
        self._signature = repository.signature(holder)
        folder = repository.path / holder
        if not signing.is_signed(folder):
            raise TritonBuildError(f"Model '{name}' is not a spec, so only a server can run it. Use `serve`.")
        if version is not None and version not in repository.versions(holder):
            raise TritonBuildError(f"Model '{name}' has no version {version}.")
        signing.verify(repository, name)
        archive = environments.env_path(folder, repository.config(holder))
        prefix = environments.unpacked(archive) if archive else None
        if prefix and environments.inspect_env(prefix).platform != environments.host_platform():
            prefix = None
        self._start = (folder / str(version or repository.versions(holder)[-1]), signing.trust(), prefix)
        self._process = SpecProcess(*self._start)
        self._lock = threading.Lock()

    def config(self, model: str, deadline: Deadline) -> ModelConfig:
        return self._repository.config(model)

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors:
        pieces = list(self._pieces(tensors, parameters, deadline))
        if not self._collects:
            return pieces[0]
        rows = len(next(iter(tensors.values())))
        try:
            return collect(pieces, signature_to_json(self._front)["outputs"], rows)
        except Unfit as error:
            raise InferenceError(f"{error}.") from None

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]:
        return self._pieces(call.requests[0], call.parameters, deadline)

    def _pieces(
        self, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Generator[Tensors, None, None]:
        rows = len(next(iter(tensors.values()))) if self._signature.max_batch_size else None
        with self._lock:
            if not self._process.is_running:
                self._process.close()
                self._process = SpecProcess(*self._start)
            yield from self._process.pieces(
                _unpadded(tensors, self._signature), parse_parameters(parameters), rows, deadline
            )

    def close(self) -> None:
        self._process.close()


class _LocalClient(Client):
    def __init__(self, repository: Repository, name: str, version: int | None) -> None:
        super().__init__("http://local", name)
        self.url = str(repository.path)
        self._local = (repository, name, version)

    def _connect(self, address: Address) -> Transport:
        return _LocalTransport(*self._local)


def load(
    repo_or_path: Repository | str | os.PathLike[str], name: str | None = None, *, version: int | None = None
) -> Client:
    """A client that calls a built spec without a server, as for a test. Close it, or use it in `with`.

    The spec is verified and then loaded as Triton loads it: in a clean process, and in its packed environment.
    """
    repository = as_repository(repo_or_path)
    client = _LocalClient(repository, choose_model(repository, name), version)
    client.signature  # noqa: B018 - starts the process, so that a failure to load is raised here.
    return client


def _unpadded(tensors: Tensors, signature: Signature) -> Tensors:
    padded = {spec.name for spec in signature.inputs if is_padded(spec, signature.config_batch_size)}
    return {name: array[..., 0] if name in padded else array for name, array in tensors.items()}
