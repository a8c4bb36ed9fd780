"""Packages a spec, and tests the package in a new Python process."""

import contextlib
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild._backends.python import model as loader
from tritonbuild._backends.python.loading import FILES_FOLDER, VENDORED_FOLDER
from tritonbuild.builder.artifact import SequenceCases, StatefulRun
from tritonbuild.builder.bundle.files import copy_modules
from tritonbuild.builder.bundle.modules import Modules, find_modules, is_local
from tritonbuild.builder.bundle.pickling import Pickle
from tritonbuild.builder.bundle.runtime import SPEC, copy_cloudpickle, copy_runtime
from tritonbuild.builder.engines.python.examine import Examined, without
from tritonbuild.builder.engines.python.observed import Observed
from tritonbuild.client.local import SpecFailure, SpecProcess
from tritonbuild.client.transport import Deadline
from tritonbuild.errors import ParityError
from tritonbuild.host.files import link_or_copy, remove_tree
from tritonbuild.parity.cases import Run, counted
from tritonbuild.parity.parity_check import Verdict
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.manifest import MANIFEST_FILE, hash_version
from tritonbuild.repository.report import Check
from tritonbuild.repository.sequences import Position
from tritonbuild.repository.signature import Signature, signature_to_json

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Passed:
    """The result of a successful trial.

    Attributes:
        more_checks: The checks of calls that leave inputs out, and of sequences.
        loaded: The top-level modules that were imported while the spec ran.
        unpickled: The top-level modules that the spec's pickles refer to.
    """

    verdict: Verdict
    more_checks: tuple[Check, ...]
    modules: Modules
    loaded: set[str]
    unpickled: set[str]


@dataclass(frozen=True)
class Trial:
    """Writes the package into a version's folder, which already has the user's files, and checks its outputs."""

    folder: Path
    description: dict[str, Any]
    signature: Signature
    observed: Observed
    examined: Examined
    sequences: SequenceCases | None

    def run(self, pickle: Pickle, prefix: Path | None) -> Passed:
        """Raise `SpecFailure` if the packaged spec fails, and `ParityError` if its outputs differ."""
        wanted = set(pickle.modules)
        while True:
            modules = find_modules(wanted)
            self._write(pickle, modules)
            try:
                return self._compare(modules, prefix)
            except SpecFailure as failure:
                # A module can be needed without an import statement, for example by a joblib file. Add it and retry.
                if failure.module is None or failure.module in wanted or not is_local(failure.module):
                    raise
                wanted.add(failure.module)

    def works_without(self, hidden: Iterable[str]) -> bool:
        """Return whether the package from the last `run` still passes when these modules cannot be imported."""
        try:
            self._compare(Modules({}, set()), None, hidden)
        except (SpecFailure, ParityError):
            return False
        return True

    def _write(self, pickle: Pickle, modules: Modules) -> None:
        for name in (loader.RUNTIME, VENDORED_FOLDER):
            remove_tree(self.folder / name)
        copy_runtime(self.folder, SPEC, "python")
        if any(module.startswith("cloudpickle") for module in pickle.modules):
            copy_cloudpickle(self.folder)
        copy_modules(modules.local, self.folder / FILES_FOLDER)
        (self.folder / loader.PICKLE_FILE).unlink(missing_ok=True)
        link_or_copy(pickle.path, self.folder / loader.PICKLE_FILE)
        description = {**self.description, "python": pickle.python, "modules": modules.local_names}
        (self.folder / loader.DESCRIPTION_FILE).write_bytes(
            json.dumps(description, indent=2).encode() + b"\n"
        )

    def _compare(self, modules: Modules, prefix: Path | None, hidden: Iterable[str] = ()) -> Passed:
        manifest = {
            "signature": signature_to_json(self.signature),
            "files": {},
            "versions": {self.folder.name: {"files": hash_version(self.folder)}},
        }
        (self.folder.parent / MANIFEST_FILE).write_text(json.dumps(manifest), encoding="utf-8")
        logger.info("Testing the packaged spec in a new Python process")
        with contextlib.closing(
            SpecProcess(self.folder, {loader.DIGESTS_VARIABLE: loader.digest(manifest)}, prefix, hidden)
        ) as process:

            def built(inputs: Tensors, position: Position | None = self.observed.alone) -> Tensors:
                with contextlib.closing(process.pieces(inputs, {}, None, Deadline(None), position)) as chunks:
                    return self.observed.comparable(self.observed.limited(chunks))

            full = self.examined.full
            try:
                verdict = full.parity_check.verify(built, full.parity_check.axes, full.probes)
                more_checks = (*self._check_left_out(built), *self._check_sequences(built))
            except ParityError as error:
                if isinstance(error.__cause__, SpecFailure):
                    raise error.__cause__ from None
                raise
            return Passed(verdict, more_checks, modules, *process.modules())

    def _check_left_out(self, built: Run) -> Iterator[Check]:
        for own in self.examined.partial:
            comparator, cases = own.parity_check.comparator, [*own.parity_check.examples, *own.probes]
            detail = f"{without(own.left_out)}, the outputs match the source model on {counted(len(cases), 'call')}"
            yield comparator.compare(built, cases).check("optional", detail)
            self.examined.full.parity_check.comparator.unstable |= comparator.unstable

    def _check_sequences(self, built: StatefulRun) -> Iterator[Check]:
        if self.sequences:
            outcome = self.sequences.compare(built, self.examined.full.parity_check.comparator)
            yield outcome.check("sequence", f"the outputs match the source model on {self.sequences}")
