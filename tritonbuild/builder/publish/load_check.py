"""The last proof: real Triton loads the staged models and repeats the source's answers."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tritonbuild.builder.publish.folder import StagedModel
from tritonbuild.checks.api import require_sound
from tritonbuild.checks.images import confirmed_targets
from tritonbuild.checks.plans import plans_in, same_version
from tritonbuild.client.sync import Client, exchange
from tritonbuild.errors import BuildError, InferenceError, LoadFailure, ParityError, RuntimeUnavailable
from tritonbuild.parity.cases import Case
from tritonbuild.repository.reader import Repository, dependencies, with_dependencies
from tritonbuild.repository.report import Check
from tritonbuild.repository.targets import EMBEDDED, Target
from tritonbuild.server.api import Server, serve
from tritonbuild.server.installation import find_installed
from tritonbuild.server.view import needs_gpu

logger = logging.getLogger(__name__)

_NAME = "triton"


def check_in_triton(
    models: Sequence[StagedModel], repository: Path, target: Target | None, load: bool
) -> None:
    """Record in each model's report that it passed, or why it was not checked. A failure is raised."""
    staged = _with_called_models(models, repository)
    require_sound(staged, staged.models, BuildError, target=target)
    started = _start(staged, models, target) if load else "load_check is off"
    if isinstance(started, str):
        for model in models:
            model.record(Check(_NAME, "skipped", started, 0))
        return
    on_cpu = next(plans_in(staged, staged.models), None) is None
    try:
        for model in models:
            _replay(started, model, on_cpu)
    finally:
        started.stop(0)


def _with_called_models(models: Sequence[StagedModel], repository: Path) -> Repository:
    """The staged models, with links to those in the repository that they call."""
    staged = Repository(models[0].folder.parent)
    names = staged.models
    called = [name for model in names for name in dependencies(staged.config(model)) if name not in names]
    for name in with_dependencies(Repository(repository), called):
        if name not in names:
            (staged.path / name).symlink_to(repository / name)
    return staged


def _start(staged: Repository, models: Sequence[StagedModel], target: Target | None) -> Server | str:
    """A server on the staged models, or why there can be none."""
    logger.info("Loading the model in Triton")
    if plans := [plan for _, plan in plans_in(staged, staged.models)]:
        return _start_with_plans(staged, plans[0], target)
    try:
        return serve(staged, runtime="embedded", device="cpu")
    except RuntimeUnavailable as error:
        logger.warning("The model was not loaded in Triton. %s", error)
        return str(error).splitlines()[0]
    except LoadFailure as error:
        if error.unknown_field and target is not None and target.release > EMBEDDED:
            return f"the embedded release, {EMBEDDED}, lacks the field {error.unknown_field}"
        if error.needs_nvidia_backend:
            return "the config uses a feature that only NVIDIA's ONNX backend has"
        hint = "\nIf a later release has that field, name it as the target." if error.unknown_field else ""
        if error.spec_failed and not any(model.artifact.shared_files for model in models):
            hint = (
                "\nThe embedded server runs NumPy 1.26. If your packages need NumPy 2, build with env='auto'."
            )
        raise BuildError(f"{error}{hint}") from error


def _start_with_plans(staged: Repository, plan: dict[str, Any], target: Target | None) -> Server | str:
    """Only a Triton with the plan's own TensorRT can run it, and only on a GPU."""
    if plan["release"] is not None:
        return serve(staged, runtime="container")
    if target or find_installed({"tensorrt"}):
        with contextlib.suppress(RuntimeUnavailable):
            return serve(staged)
    elif fitting := [t for t in confirmed_targets() if same_version(plan["version"], t.tensorrt)]:
        with contextlib.suppress(RuntimeUnavailable):
            return serve(staged, image=fitting[-1].release)
    reason = f"no Triton with TensorRT {plan['version']} could be run here, so the plan was not compared"
    logger.warning(
        "The plan is unproven: %s. Name a target, and it is built and proven in that image.", reason
    )
    return reason


def _replay(server: Server, model: StagedModel, on_cpu: bool) -> None:
    proof, name = model.artifact.proof, model.folder.name
    config = Repository(model.folder.parent).config(name)
    where = ", on the CPU" if needs_gpu(config) and on_cpu else ""
    with server.client(name, version=model.version) as client:
        # A version policy may keep the new version from loading, and a sequence needs its controls.
        is_sequence = config.HasField("sequence_batching")
        if is_sequence or not (proof.replay and proof.examples and _is_loaded(client)):
            model.record(Check(_NAME, "skipped", f"Triton loads it{where}, but no example was sent to it", 0))
            return
        offered = [spec.name for spec in client.signature.outputs if not spec.optional]
        probes = proof.probes if proof.needs_triton else []
        cases = [_with_outputs(case, offered) for case in (*proof.examples, *probes)]
        outcome = proof.judge.compare(partial(exchange, client), cases)
    if outcome.failure:
        raise ParityError(
            f"Served by Triton, model '{name}' is not like its source: {outcome.failure}"
        ) from outcome.cause
    sent = f"the examples and {len(probes)} probes" if probes else "the examples"
    check = outcome.check(
        _NAME,
        f"Triton loads it and gives the source's answers to {sent}{where}",
        f"Triton loads it and answers {sent}{where}, but none of its values could be compared",
    )
    model.record(check, outcome.outputs)


def _with_outputs(case: Case, names: list[str]) -> Case:
    return case if names == list(case.outputs) else replace(case, outputs={n: case.outputs[n] for n in names})


def _is_loaded(client: Client) -> bool:
    try:
        return bool(client.signature)
    except InferenceError:
        return False
