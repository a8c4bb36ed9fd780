"""Builds one model in a process of its own.

No model then sees the modules, random state or memory of another, so it is built the same whether or not the others
were up to date.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.project.file import Model, Project
from tritonbuild.project.paths import declared_paths
from tritonbuild.project.reads import Reads

_logger = logging.getLogger("tritonbuild")
_SECONDS_TO_STOP = 15
_HASH_SEED = "PYTHONHASHSEED"


@dataclass(frozen=True)
class Task:
    """One model to build.

    Attributes:
        draft: The repository to build into, which stands in for the project's.
        overrides: Arguments of `build` for this run only.
        tuned: The saved results of `tune`, by model folder.
    """

    project: Project
    model: Model
    draft: Path
    overrides: Mapping[str, Any]
    tuned: Mapping[str, Any]


def run_task(task: Task) -> dict[str, str]:
    """Build the model, and return the digests of the files that it read beyond those in the project file."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(task, sender, _logger.getEffectiveLevel()))
    with _fixed_hash_seed():
        process.start()
    sender.close()

    def real(text: str) -> str:
        return text.replace(str(task.draft), str(task.project.repository))

    try:
        with receiver, contextlib.suppress(EOFError):
            while isinstance(message := receiver.recv(), logging.LogRecord):
                message.msg = real(message.msg)
                logging.getLogger(message.name).handle(message)
            process.join(_SECONDS_TO_STOP)
            if isinstance(message, str):
                raise BuildError(real(message))
            return dict(message)
        process.join()
        raise BuildError(_sudden_end(process.exitcode or 0))
    finally:
        process.terminate()
        process.join(_SECONDS_TO_STOP)
        process.kill()
        process.join()


@contextlib.contextmanager
def _fixed_hash_seed() -> Iterator[None]:
    """Give sets the same order in every build, so that pickling the same object gives the same file."""
    before = os.environ.get(_HASH_SEED)
    os.environ[_HASH_SEED] = "0"
    try:
        yield
    finally:
        del os.environ[_HASH_SEED]
        os.environ.update({} if before is None else {_HASH_SEED: before})


def _sudden_end(status: int) -> str:
    if status >= 0:
        return f"Its code ended the process with status {status}. Remove the call that exits."
    return (
        f"The process was ended by the signal {signal.Signals(-status).name}. Check that the machine has enough "
        "free memory, and that the model's code runs on its own."
    )


class _Forward(QueueHandler):
    def __init__(self, sender: Connection) -> None:
        logging.Handler.__init__(self)
        self._sender = sender

    def enqueue(self, record: logging.LogRecord) -> None:
        self._sender.send(record)


def _work(task: Task, sender: Connection, level: int) -> None:
    # The parent handles Ctrl-C, and then asks this process to stop. Two interrupts would cut the cleanup short.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    del os.environ[_HASH_SEED]  # The checks must still notice code whose answers depend on it.
    os.dup2(2, 1)  # Standard output is for the command's result.
    _logger.setLevel(level)
    _logger.addHandler(_Forward(sender))
    _logger.propagate = False
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            sender.send(_build(task))
        except TritonBuildError as error:
            _logger.debug("The build failed", exc_info=True)
            sender.send(str(error))
        except Exception:
            sender.send(f"An unexpected error occurred.\n{traceback.format_exc()}")


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _build(task: Task) -> dict[str, str]:
    from tritonbuild.project.arguments import as_tolerance, build_model

    root, model = task.project.root, task.model
    # `python -m` puts the current folder on the path, which must not make a build depend on where it was started.
    if not Path(__file__).is_relative_to(Path.cwd() / "tritonbuild"):
        sys.path[:] = [entry for entry in sys.path if entry != str(Path.cwd())]
    sys.path.append(str(root))
    os.chdir(root)
    declared = [root / path for _, path in declared_paths(model, root)]
    reads = Reads(root, declared, [task.project.repository, task.draft.parent])
    repository = build_model(model, task.draft, task.overrides)
    digests = reads.finish()
    if task.tuned:
        from tritonbuild.tuning.reapply import reapply

        options = model.options
        may_set_instances = (
            options.keys() & {"instances", "machine", "steps"}
            or model.is_code
            or "instance_group" in str(options.get("config"))
        )
        tolerance = as_tolerance(options.get("tolerance", {}))
        reapply(repository, model.name, task.tuned, tolerance, bool(may_set_instances))
    return digests
