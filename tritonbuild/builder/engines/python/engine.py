"""The engine for Python code: run it, pickle it, give it an environment, and prove the result."""

import contextlib
import json
import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild._backends.python.arrays import Unfit
from tritonbuild._backends.python.interface import collect
from tritonbuild._backends.python.loading import FILES_FOLDER
from tritonbuild._backends.python.model import DESCRIPTION_FILE
from tritonbuild.builder.artifact import Artifact, Proof
from tritonbuild.builder.bundle.environment import Env, auto_env, explicit_env, wants_auto
from tritonbuild.builder.bundle.files import copy_user_files
from tritonbuild.builder.bundle.modules import is_local
from tritonbuild.builder.bundle.pickling import Pickle, write_pickle
from tritonbuild.builder.bundle.runtime import SPEC, ship_runtime
from tritonbuild.builder.calls import check_examples
from tritonbuild.builder.engines.base import NetworkEngine, Picklable
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.engines.python.needs import named_distributions, needed_distributions
from tritonbuild.builder.engines.python.observed import Observed
from tritonbuild.builder.engines.python.signatures import collected_signature, observed_signature
from tritonbuild.builder.engines.python.trial import Passed, Trial
from tritonbuild.builder.ensemble import behind_a_front, python_config
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Checking, Serving
from tritonbuild.client.local import SpecFailure
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.host.imports import versions
from tritonbuild.parity.axes import find_axes
from tritonbuild.parity.cases import Case
from tritonbuild.parity.gate import Gate, Source
from tritonbuild.parity.policy import Policy, coarsest
from tritonbuild.parity.precision import Precision
from tritonbuild.parity.rows import Batching
from tritonbuild.repository.environments import ENV_FILE, ENV_KEY, MODEL_DIRECTORY
from tritonbuild.repository.manifest import hash_version
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import BATCH, signature_to_json
from tritonbuild.repository.targets import WIDEST, Target, releases

logger = logging.getLogger(__name__)

_UNTIE = (
    "Put the class in a file and build it as 'file.py:Class', with no lambdas or local functions in its state"
)


class Python(NetworkEngine):
    name = "python"
    precisions = (Precision.FP32,)
    other_precision = (
        "`precision` and `accelerator` are for networks that are exported. Python code and "
        "format='python' run as they are, so set the types in the model itself."
    )
    takes_env = True

    def build(self, model: Picklable, job: Job) -> list[Artifact]:
        """For a spec that yields: its streaming model, and then the plain front of that."""
        if job.conversion.accelerator:
            raise BuildError(self.other_precision)
        self.precision(job)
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
    shipped = hash_version(folder)
    observed = Observed(code, folder / FILES_FOLDER)
    gate, probes, batching = _examine(code, observed, job.checking, serving)
    if written := {name for name, _ in hash_version(folder).items() ^ shipped.items()}:
        raise BuildError(
            f"{code.description} writes to {min(written)}, and a signed model's files must not change. "
            "Write to a temporary folder instead."
        )
    signature = observed_signature(observed, gate.axes, batching, job.checking.dynamic)
    description = {
        "input_form": observed.inputs.form,
        "output_form": observed.outputs.form,
        "keras_backend": code.keras_backend,
    }
    trial = Trial(folder, description, signature, observed, gate, probes)
    passed, pickle, env = _package(trial, pickles, job.packaging.env, serving.target)

    packages = [] if env else sorted(named_distributions(passed, signature))
    notes = [*observed.notes, *passed.verdict.notes, *(env.notes if env else ())]
    python = env.facts.python if env else pickle.python
    in_images = {own.python for own in releases() if own.release >= WIDEST}
    if python and python not in in_images and not serving.target:
        notes.append(f"no Triton image has Python {python}, so only the embedded server can load this")
        fix = _UNTIE if pickle.python else "Name a target, and the environment gets its Python"
        logger.warning("Model '%s': %s. %s.", job.name, notes[-1], fix)
    report = Report(
        code.description,
        f"pickle, with code by value, tied to Python {pickle.python}" if pickle.python else "pickle",
        _summary(folder, passed, env, packages),
        batching.reason,
        (passed.verdict.parity,),
        passed.verdict.outputs,
        tuple(notes),
        warnings=tuple(passed.verdict.warnings),
    )
    serving = replace(serving, warmup=code.is_network if serving.warmup is None else serving.warmup)
    proof = Proof(observed, gate.judge, gate.examples)
    artifact = replace(
        Artifact(job.name, serving, folder, signature, python_config(), report, proof),
        tools=versions("cloudpickle", "numpy"),
        requires={"python": pickle.python, "env": None, "packages": packages},
        signed=True,
    )
    artifact = with_environment(artifact, env) if env else artifact
    return _with_front(artifact, observed, workspace / "front") if observed.streams else [artifact]


def _pickles(code: Code, env: Any, workspace: Path) -> list[Pickle]:
    """The ways to pickle the spec, best first. Made before `load` runs, which may fill it with weights."""
    pickles = [write_pickle(code.payload, workspace / "by-reference.pkl")]
    home = getattr(code.payload["object"], "__module__", None) or ""
    # Its module may import what only training needs, and what a hand-listed environment therefore lacks.
    if env not in (None, False, "auto") and not code.is_network and is_local(home) and home in sys.modules:
        with contextlib.suppress(BuildError):
            pickles.append(write_pickle(code.payload, workspace / "by-value.pkl", sys.modules[home]))
    return pickles


def _examine(
    code: Code, observed: Observed, checking: Checking, serving: Serving
) -> tuple[Gate, list[Case], Batching]:
    outputs = {spec.name for spec in observed.outputs.specs} - {spec.name for spec in observed.inputs.specs}
    dynamic = {name: axes for name, axes in checking.dynamic.items() if name not in outputs}
    check_examples(observed.examples)
    inputs, answers = (
        {spec.name: spec.kind for spec in side.specs} for side in (observed.inputs, observed.outputs)
    )
    source = Source(
        observed,
        observed.examples,
        find_axes(observed.examples, dynamic),
        inputs,
        code.rounded(observed),
        is_arbitrary=not code.is_network,
        may_be_random=True,
    )
    policy = Policy(checking.tolerance, coarsest(spec.dtype for spec in observed.inputs.specs), answers)
    gate = Gate(source, policy, checking.ranges, serving.max_batch_size)
    _check_travel(code, observed, gate)
    if observed.streams:
        if serving.max_batch_size:
            raise BuildError("A spec that yields takes one request at a time. Leave max_batch_size out.")
        pair = gate.prober.batch(2) if BATCH in gate.axes.names else None
        return gate, [pair] if pair else [], Batching(0, "off, because the spec yields")
    probes = gate.probes(gate.axes)
    logger.info("Checking that rows are independent")
    # A scheduler in `config` asks for batching as plainly as max_batch_size does.
    is_asked = serving.extra_config.WhichOneof("scheduling_choice") is not None
    return gate, probes, gate.batching(observed, gate.axes, probes, by_default=is_asked)


def _check_travel(code: Code, observed: Observed, gate: Gate) -> None:
    """The examples were answered as the user gave them. A caller's values are encoded and decoded on their way."""
    if not observed.has_given_values:
        return
    outcome = gate.judge.compare(lambda inputs: observed(dict(inputs)), gate.examples)
    if outcome.failure:
        raise ParityError(
            f"{code.description} answers differently once an example has been sent to it: {outcome.failure}. On the "
            "way, a frame loses its index, and tuples and arrays inside JSON become lists. Make the index a "
            "column, or convert those values in your code."
        ) from outcome.cause


def _package(
    trial: Trial, pickles: list[Pickle], asked: Any, target: Target | None
) -> tuple[Passed, Pickle, Env | None]:
    pickle, env = pickles[0], None
    try:
        if wants_auto(asked, target, tied=pickle.python is not None):
            passed = trial.run(pickle, None)
            named = named_distributions(passed, trial.signature)
            env = auto_env(needed_distributions(named, passed.loaded, trial.works_without), target)
        else:
            env = explicit_env(asked, target)
        _check_python(pickle, env.facts.python if env else None, "the environment")
        prefix = env.prefix if env else None
        try:
            return trial.run(pickle, prefix), pickle, env
        except SpecFailure as failure:
            if not (failure.module and env and pickles[-1].python == env.facts.python and len(pickles) > 1):
                raise
        return trial.run(pickles[-1], prefix), pickles[-1], env
    except SpecFailure as failure:
        where = "in its environment" if env else "in a clean process"
        fix = f"Add the package that has '{failure.module}' to `env`. " if failure.module and env else ""
        raise BuildError(f"The pickled spec fails {where}. {fix}{failure}") from failure
    except ParityError as error:
        raise ParityError(
            f"Loaded in a clean process, the spec answers differently: {error}. It may rely on state that is not "
            "pickled with it, such as a global that is set at run time, or on other versions of its packages."
        ) from error


def _check_python(pickle: Pickle, python: str | None, owner: str) -> None:
    if None not in (pickle.python, python) and pickle.python != python:
        raise BuildError(
            f"The spec's code is pickled by value, which ties it to Python {pickle.python}, and {owner} has "
            f"Python {python}. {_UNTIE}, or build under Python {python}."
        )


def _summary(folder: Path, passed: Passed, env: Env | None, packages: list[str]) -> str:
    parts = [f"signed, {human_size(folder_size(folder))}"]
    if names := passed.modules.local_names:
        parts.append(f"with the modules {', '.join(names)}")
    if env is None:
        return "; ".join([*parts, f"needs {', '.join(['numpy', *packages])} in the server"])
    size = human_size(env.archive.stat().st_size)
    return "; ".join(
        [*parts, f"environment of {size} with Python {env.facts.python} and NumPy {env.facts.numpy}"]
    )


def _with_front(streaming: Artifact, observed: Observed, folder: Path) -> list[Artifact]:
    signature = collected_signature(streaming.signature)
    ship_runtime(folder, SPEC, "python")
    scalars = [spec.name for spec in streaming.signature.outputs if not spec.shape]
    (folder / DESCRIPTION_FILE).write_bytes(json.dumps({"scalar_pieces": scalars}).encode() + b"\n")
    examples = []
    if not observed.is_cut_short:
        for case, (inputs, pieces) in zip(streaming.proof.examples, observed.seen, strict=False):
            with contextlib.suppress(Unfit):  # Pieces of different shapes can only be streamed.
                rows = max(next(iter(inputs.values())).shape[:1], default=1)
                outputs = collect(pieces, signature_to_json(signature)["outputs"], rows)
                examples.append(replace(case, outputs=outputs))
    # Each instance of the front waits on one stream, and on GPUs a group's count is for each of them.
    groups = streaming.serving.groups
    count = sum(group.count * (1 if isinstance(group.device, str) else len(group.device)) for group in groups)
    stream, front = behind_a_front(streaming, folder, count)
    return [stream, replace(front.proving(examples=examples), signature=signature)]
