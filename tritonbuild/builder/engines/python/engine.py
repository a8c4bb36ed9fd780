"""The engine for Python code. It runs the code, pickles it, packs an environment and checks the result."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild._backends.python.arrays import ConversionError
from tritonbuild._backends.python.interface import collect
from tritonbuild._backends.python.loading import FILES_FOLDER
from tritonbuild._backends.python.model import DESCRIPTION_FILE
from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.bundle.environment import Env, auto_envs, explicit_env, wants_auto
from tritonbuild.builder.bundle.files import copy_user_files
from tritonbuild.builder.bundle.modules import is_local
from tritonbuild.builder.bundle.pickling import Pickle, write_pickle
from tritonbuild.builder.bundle.runtime import SPEC, copy_runtime
from tritonbuild.builder.engines.base import NetworkEngine, Picklable
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.engines.python.examine import examine
from tritonbuild.builder.engines.python.needs import needed_distributions
from tritonbuild.builder.engines.python.observed import DATA_FILE_ADVICE, Observed
from tritonbuild.builder.engines.python.signatures import collected_signature, observed_signature
from tritonbuild.builder.engines.python.stateful import examine_state
from tritonbuild.builder.engines.python.trial import Passed, Trial
from tritonbuild.builder.engines.sequences import single_rows
from tritonbuild.builder.ensemble import python_config, with_wrapper
from tritonbuild.builder.job import Job
from tritonbuild.client.local import SpecFailure
from tritonbuild.errors import BuildError, NotApplicable, ParityError
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.host.imports import versions
from tritonbuild.parity.cases import Case
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.environments import ENV_FILE, ENV_KEY, MODEL_DIRECTORY
from tritonbuild.repository.manifest import hash_version
from tritonbuild.repository.report import Report
from tritonbuild.repository.sequences import whole_sequence
from tritonbuild.repository.signature import signature_to_json
from tritonbuild.repository.targets import DEFAULT_RELEASE, Target, releases

logger = logging.getLogger(__name__)

_PICKLE_BY_REFERENCE = (
    "To make the model independent of the Python version, move the code to a file and build it as 'file.py:Class' "
    "or 'file.py:function', with no lambdas or local functions in its state"
)
_MATCH_IMAGE = (
    "To run it in a container, use an environment with the image's Python version. An environment that is created "
    "from requirements gets that version if you name the image with `tb.build(target=...)`"
)


class Python(NetworkEngine):
    name = "python"
    precisions = (Precision.FP32,)
    precision_error = (
        "The argument `precision` applies only to exported networks, but this model is served as Python code. "
        "Remove it, and set the data types in the model itself."
    )
    takes_env = True

    def build(self, model: Picklable, job: Job) -> list[Artifact]:
        """Return one model or, for a spec that yields, the streaming model and its non-streaming wrapper model."""
        if job.conversion.accelerator:
            raise NotApplicable(
                f"The argument `accelerator` applies only to exported networks, but model '{job.name}' is served as "
                "Python code. Remove it.",
                "accelerator",
            )
        if job.conversion.precision not in self.precisions:
            raise NotApplicable(self.precision_error, "precision")
        return _build(model.code(job), job)


def with_environment(artifact: Artifact, env: Env) -> Artifact:
    artifact.config.parameters[ENV_KEY].string_value = f"{MODEL_DIRECTORY}/{ENV_FILE}"
    requires = {**artifact.requires, "env": vars(env.facts)}
    return replace(artifact, requires=requires, shared_files={ENV_FILE: env.archive})


def _build(code: Code, job: Job) -> list[Artifact]:
    workspace, serving = job.workspace.folder, job.serving
    folder = workspace / "trial" / "1"
    copy_user_files(
        job.packaging.files, folder / FILES_FOLDER, {job.workspace.repository, job.workspace.stage}
    )
    pickles = _pickles(code, job.packaging.env, workspace)
    _check_python(pickles[0], serving.target.python if serving.target else None, "the target's image")

    logger.info("Running %s on the examples", code.description)
    hashes_before = hash_version(folder)
    alone = whole_sequence(serving.extra_config) if "sequence" in code.payload else None
    observed = Observed(code, folder / FILES_FOLDER, alone)
    if alone and serving.max_batch_size:
        observed.examples = single_rows(observed.examples)
    examined = examine(code, observed, job)
    comparator, batching = examined.full.parity_check.comparator, examined.batching
    stateful = examine_state(observed, comparator, serving) if alone else None
    if written := {name for name, _ in hash_version(folder).items() ^ hashes_before.items()}:
        raise BuildError(
            f"{code.description} writes to {min(written)} in the model's folder. The model is signed, so its files "
            "must not change. Write to a temporary folder instead."
        )
    signature = observed_signature(observed, examined, job.checking.dynamic)
    description = {
        "input_form": observed.inputs.form,
        "output_form": observed.outputs.form,
        "keras_backend": code.keras_backend,
        **({"takes_sequence": True} if alone else {}),
    }
    sequences = stateful.sequences if stateful else None
    trial = Trial(folder, description, signature, observed, examined, sequences)
    passed, pickle, env = _package(trial, pickles, job.packaging.env, serving.target)

    packages = [] if env else sorted(needed_distributions(passed, trial))
    notes = [*observed.notes, *examined.notes, *passed.verdict.notes, *(env.notes if env else ())]
    python = env.facts.python if env else pickle.python
    in_images = {own.python for own in releases() if own.release >= DEFAULT_RELEASE}
    if python and python not in in_images and not serving.target:
        notes.append(
            f"the model requires Python {python}, which no Triton image has, so only the embedded runtime can load it"
        )
        fix = _PICKLE_BY_REFERENCE if pickle.python else _MATCH_IMAGE
        logger.warning("Model '%s': %s. %s.", job.name, notes[-1], fix)
    report = Report(
        code.description,
        f"pickle; the code is pickled by value, so it loads only in Python {pickle.python}"
        if pickle.python
        else "pickle",
        _summary(folder, passed, env, packages),
        batching.reason,
        (passed.verdict.parity, *passed.more_checks),
        passed.verdict.outputs,
        tuple(notes),
        warnings=tuple(passed.verdict.warnings),
    )
    serving = replace(serving, warmup=code.is_network if serving.warmup is None else serving.warmup)
    expectation = Expectation(observed, comparator, *examined.cases(observed.examples), sequences=sequences)
    artifact = replace(
        Artifact(job.name, serving, folder, signature, python_config(), report, expectation),
        tools=versions("cloudpickle", "numpy"),
        requires={"python": pickle.python, "env": None, "packages": packages},
        signed=True,
    )
    if stateful:
        artifact.config.MergeFrom(stateful.batcher.defaults)
        artifact = replace(artifact.with_notes(stateful.batcher.note), dynamic_batching=False)
        artifact = artifact.reporting(warnings=(*report.warnings, *stateful.warnings))
    artifact = with_environment(artifact, env) if env else artifact
    return _with_wrapper(artifact, observed, workspace / "wrapper") if observed.streams else [artifact]


def _pickles(code: Code, env: Any, workspace: Path) -> list[Pickle]:
    """Return the candidate pickles of the spec, best first.

    They are written before `load` runs, because `load` may store large weights in the spec.
    """
    pickles = [write_pickle(code.payload, workspace / "by-reference.pkl", is_network=code.is_network)]
    home = getattr(code.payload["object"], "__module__", None) or ""
    # The spec's module may import packages that only training needs, which a user-defined environment may not
    # contain. As a fallback, pickle the module's code by value, so that the module is not imported.
    if env not in (None, False, "auto") and not code.is_network and is_local(home) and home in sys.modules:
        with contextlib.suppress(BuildError):
            pickles.append(write_pickle(code.payload, workspace / "by-value.pkl", sys.modules[home]))
    return pickles


def _package(
    trial: Trial, pickles: list[Pickle], asked: Any, target: Target | None
) -> tuple[Passed, Pickle, Env | None]:
    """Pack the environment, and find a pickle that loads in it and passes the parity check."""
    pickle, env = pickles[0], None
    is_auto = wants_auto(asked, target, tied=pickle.python is not None)
    try:
        if is_auto:
            candidates = auto_envs(needed_distributions(trial.run(pickle, None), trial), target)
            env = next(candidates)
            while True:
                _check_python(pickle, env.facts.python, "the packed environment")
                try:
                    return trial.run(pickle, env.prefix), pickle, env
                except (SpecFailure, ParityError):
                    # Earlier versions of its packages may not be able to run it.
                    if (following := next(candidates, None)) is None:
                        raise
                    env = following
        env = explicit_env(asked, target)
        _check_python(pickle, env.facts.python if env else None, "the packed environment")
        prefix = env.prefix if env else None
        try:
            return trial.run(pickle, prefix), pickle, env
        except SpecFailure as failure:
            if not (failure.module and env and pickles[-1].python == env.facts.python and len(pickles) > 1):
                raise
        return trial.run(pickles[-1], prefix), pickles[-1], env
    except SpecFailure as failure:
        where = "in its packed environment" if env else "in a new Python process"
        fix = _missing_package_advice(failure.module, is_auto) if failure.module and env else ""
        if FileNotFoundError.__name__ in failure.cause:
            fix = f"{DATA_FILE_ADVICE} "
        raise BuildError(f"The pickled spec fails when it is run {where}. {fix}{failure}") from failure
    except ParityError as error:
        raise ParityError(
            f"The spec returns different outputs after it is unpickled in a new Python process: {error}. If it uses "
            "state that is not pickled with it, such as a global variable that is set at run time, store that state "
            "in the spec or set it in `load`. If it has a packed environment, pin the package versions that you use."
        ) from error


def _missing_package_advice(module: str, is_auto: bool) -> str:
    if is_auto:
        return (
            f"The module '{module}' was not detected as a dependency. List all required packages with "
            "`tb.build(env=...)`. "
        )
    return f"Add the package that provides the module '{module}' to the environment in the argument `env`. "


def _check_python(pickle: Pickle, python: str | None, owner: str) -> None:
    if None not in (pickle.python, python) and pickle.python != python:
        raise BuildError(
            f"The spec's code is pickled by value, so it loads only in Python {pickle.python}, but {owner} has "
            f"Python {python}. {_PICKLE_BY_REFERENCE}. Alternatively, run the build in Python {python}."
        )


def _summary(folder: Path, passed: Passed, env: Env | None, packages: list[str]) -> str:
    parts = [f"signed Python model, {human_size(folder_size(folder))}"]
    if names := passed.modules.local_names:
        parts.append(f"includes your modules: {', '.join(names)}")
    if env is None:
        return "; ".join([*parts, f"needs {', '.join(['numpy', *packages])} on the server"])
    size = human_size(env.archive.stat().st_size)
    return "; ".join(
        [*parts, f"packed environment of {size} with Python {env.facts.python} and NumPy {env.facts.numpy}"]
    )


def _with_wrapper(streaming: Artifact, observed: Observed, folder: Path) -> list[Artifact]:
    """Return the streaming model, and a non-streaming wrapper model that is written to `folder`."""
    signature = collected_signature(streaming.signature)
    copy_runtime(folder, SPEC, "python")
    scalars = [spec.name for spec in streaming.signature.outputs if not spec.shape]
    (folder / DESCRIPTION_FILE).write_bytes(json.dumps({"scalar_pieces": scalars}).encode() + b"\n")
    chunks = {id(inputs): own for inputs, own in reversed(observed.seen)}

    def collected(cases: Sequence[Case]) -> Iterator[Case]:
        for case in () if observed.is_truncated else cases:
            with contextlib.suppress(ConversionError):  # Chunks of different shapes cannot be collected.
                rows = max(next(iter(case.inputs.values())).shape[:1], default=1)
                outputs = collect(chunks[id(case.inputs)], signature_to_json(signature)["outputs"], rows)
                yield replace(case, outputs=outputs)

    expected = streaming.expectation
    examples, probes = list(collected(expected.examples)), list(collected(expected.probes))
    sequences = expected.sequences and replace(
        expected.sequences, cases=list(collected(expected.sequences.cases))
    )
    if sequences and len(sequences.cases) < len(sequences.positions):
        sequences = None
    # Each instance of the wrapper waits for one stream. On GPUs, a group's count applies to each GPU.
    groups = streaming.serving.groups
    count = sum(group.count * (1 if isinstance(group.device, str) else len(group.device)) for group in groups)
    stream, wrapper = with_wrapper(streaming, folder, count)
    return [
        stream,
        replace(
            wrapper.expecting(examples=examples, probes=probes, sequences=sequences), signature=signature
        ),
    ]
