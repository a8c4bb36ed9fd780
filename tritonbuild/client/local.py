"""Runs a built inference spec in a subprocess, without a Triton server."""

import contextlib
import json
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
from tritonbuild._backends.python.arrays import ConversionError
from tritonbuild._backends.python.interface import collect
from tritonbuild._backends.python.model import DESCRIPTION_FILE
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
from tritonbuild.repository.sequences import SEQUENCE_PARAMETERS, Position, position_in
from tritonbuild.repository.signature import Signature, is_padded, signature_to_json


class SpecFailure(InferenceError):
    """The spec raised an exception or crashed. If an import failed, `module` is the name of the missing module."""

    def __init__(self, message: str, traceback: str = "", module: str | None = None) -> None:
        super().__init__(f"{message}\n{tail(traceback, 12)}".rstrip())
        self.cause = message
        self.module = module


class SpecProcess:
    """A fresh Python process that runs one version of a signed model through the model's own model.py.

    It handles one request at a time.
    """

    def __init__(
        self, version_folder: Path, trust: Mapping[str, str], prefix: Path | None, hidden: Iterable[str] = ()
    ) -> None:
        """`prefix` is the environment to run in, or None for the user's environment.

        The process is prevented from importing the modules in `hidden`.
        """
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
        self,
        tensors: Tensors,
        parameters: Mapping[str, Any],
        rows: int | None,
        deadline: Deadline,
        position: Position | None = None,
    ) -> Generator[Tensors, None, None]:
        """Yield the spec's outputs as one chunk, or as several if the spec yields.

        If `rows` is given, the outputs must have that many rows.
        """
        call = {"tensors": worker.pack(tensors), "parameters": dict(parameters), "rows": rows}
        self._send("call", {**call, "position": position and tuple(position)})
        while (message := self._receive(deadline))[0] == "piece":
            try:
                yield worker.unpack(message[1])
            except GeneratorExit:
                self._send("cancel")
                self._receive(deadline)
                raise
            self._send("next")

    def modules(self) -> tuple[set[str], set[str]]:
        """Return the top-level modules that the spec has imported so far, and those that its pickles refer to."""
        self._send("modules")
        return self._receive(Deadline(None))[1]

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._resources.close()

    def _send(self, kind: str, content: Any = None) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # `_receive` reports how the process ended.
            worker.send(self._process.stdin, kind, content)

    def _receive(self, deadline: Deadline) -> tuple[str, Any]:
        responses = self._process.stdout
        assert responses is not None
        try:
            limit = deadline.remaining()
            if limit is not None and os.name == "posix" and not select.select([responses], [], [], limit)[0]:
                raise deadline.expired()
            kind, content = pickle.load(responses)
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            self._log.seek(0)
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            raise SpecFailure(
                f"The process that runs the inference spec {how}.", self._log.read().decode(errors="replace")
            ) from None
        except BaseException:  # Kill the process, so that the next request cannot receive a late response.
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
        self._wrapper_signature = repository.signature(name)
        spec_model = configs.parameter(repository.config(name), configs.STREAM_KEY) or name
        self._joins_chunks = spec_model != name
        self._signature = repository.signature(spec_model)
        folder = repository.path / spec_model
        if not signing.is_signed(folder):
            raise TritonBuildError(
                f"Model '{name}' was not built from an inference spec or a Python function, so it cannot run without "
                "a Triton server. Serve it with `tb.serve()`."
            )
        if version is not None and version not in repository.versions(spec_model):
            available = ", ".join(map(str, repository.versions(spec_model)))
            raise TritonBuildError(
                f"Model '{name}' has no version {version}. Choose one of its versions: {available}."
            )
        signing.verify(repository, name)
        archive = environments.env_path(folder, repository.config(spec_model))
        prefix = environments.unpacked(archive) if archive else None
        if prefix and environments.inspect_env(prefix).platform != environments.host_platform():
            prefix = None
        self._start = (folder / str(version or repository.versions(spec_model)[-1]), signing.trust(), prefix)
        self._process = SpecProcess(*self._start)
        self._lock = threading.Lock()
        self._has_sequences = "takes_sequence" in json.loads((self._start[0] / DESCRIPTION_FILE).read_bytes())

    def config(self, model: str, deadline: Deadline) -> ModelConfig:
        """Return the config without its scheduler, because none runs here to read a request's queue timeout."""
        config = self._repository.config(model)
        config.ClearField("dynamic_batching")
        if not self._has_sequences:  # A spec that takes `sequence` still needs each request's position.
            config.ClearField("sequence_batching")
        return config

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors:
        chunks = list(self._chunks(tensors, parameters, deadline))
        if not self._joins_chunks:
            return chunks[0]
        rows = len(next(iter(tensors.values())))
        try:
            return collect(chunks, signature_to_json(self._wrapper_signature)["outputs"], rows)
        except ConversionError as error:
            raise InferenceError(f"{error}.") from None

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]:
        return self._chunks(call.requests[0], call.parameters, deadline)

    def _chunks(
        self, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Generator[Tensors, None, None]:
        rows = len(next(iter(tensors.values()))) if self._signature.max_batch_size else None
        position = position_in(parameters) if self._has_sequences else None
        if position:
            parameters = {key: value for key, value in parameters.items() if key not in SEQUENCE_PARAMETERS}
        with self._lock:
            if not self._process.is_running:
                self._process.close()
                self._process = SpecProcess(*self._start)
            yield from self._process.pieces(
                _unpadded(tensors, self._signature), parse_parameters(parameters), rows, deadline, position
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
    """Load a built inference spec without a server, and return a client for it.

    This is useful in unit tests. The model's signed files are verified, and the spec is then loaded as Triton
    would load it: in a fresh Python process, and in its packed environment if it has one for this platform.
    Only models that run as an inference spec, such as those built from an `InferenceSpec` or a Python function,
    can be loaded. Use `serve` for other models.

    Args:
        repo_or_path: The model repository, as a `Repository` or the path of its folder.
        name: The name of the model. By default, it is the model that `build` just created, or else the only
            model that no other model calls, or else the model named `"model"`.
        version: The model version to load. By default, it is the latest version.

    Returns:
        A client with the usual `predict` and `stream` methods. Use it in a `with` block, or call `close`,
        to stop its process.

    Raises:
        TritonBuildError: The model or version does not exist, or the model is not an inference spec.
        SignatureError: The model has changed since it was signed.
        InferenceError: The spec failed to load.

    Examples:
        >>> def double(values):
        ...     return values * 2
        >>> spec_repo = tb.build(double, "spec_models", examples=[x], load_check=False)
        >>> with tb.load(spec_repo) as client:
        ...     client.predict([1, 2, 3, 4]).tolist()
        [2.0, 4.0, 6.0, 8.0]
    """
    repository = as_repository(repo_or_path)
    client = _LocalClient(repository, choose_model(repository, name), version)
    client.signature  # noqa: B018 - starts the process, so that a failure to load is raised here.
    return client


def _unpadded(tensors: Tensors, signature: Signature) -> Tensors:
    padded = {spec.name for spec in signature.inputs if is_padded(spec, signature.config_batch_size)}
    return {name: array[..., 0] if name in padded else array for name, array in tensors.items()}
