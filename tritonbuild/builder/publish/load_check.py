"""The load check: a real Triton server must load the staged models and return the source model's outputs."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tritonbuild.builder.publish.folder import StagedModel
from tritonbuild.checks.api import require_valid
from tritonbuild.checks.images import confirmed_targets
from tritonbuild.checks.plans import plans_in, same_version
from tritonbuild.client.sync import Client, exchange
from tritonbuild.errors import BuildError, InferenceError, LoadFailure, ParityError, RuntimeUnavailable
from tritonbuild.host.files import folder_size
from tritonbuild.host.memory import make_room
from tritonbuild.parity.cases import Case, counted
from tritonbuild.repository.reader import Repository, dependencies, with_dependencies
from tritonbuild.repository.report import Check
from tritonbuild.repository.sequences import whole_sequence_for
from tritonbuild.repository.targets import EMBEDDED, Target
from tritonbuild.server.api import Server, serve
from tritonbuild.server.installation import find_installed
from tritonbuild.server.view import needs_gpu

logger = logging.getLogger(__name__)

_NAME = "triton"


def check_in_triton(
    models: Sequence[StagedModel], repository: Path, target: Target | None, load: bool
) -> None:
    """Run the load check, and record in each model's report that it passed or why it was skipped.

    A failed check raises an error.
    """
    staged = _with_called_models(models, repository)
    require_valid(staged, staged.models, BuildError, target=target)
    started = _start(staged, models, target) if load else "the load check was turned off"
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
    """Return the staged models as a repository, adding symbolic links to the existing models that they call."""
    staged = Repository(models[0].folder.parent)
    names = staged.models
    called = [name for model in names for name in dependencies(staged.config(model)) if name not in names]
    for name in with_dependencies(Repository(repository), called):
        if name not in names:
            (staged.path / name).symlink_to(repository / name)
    return staged


def _start(staged: Repository, models: Sequence[StagedModel], target: Target | None) -> Server | str:
    """Start a server for the staged models. If the check must be skipped, return the reason instead."""
    logger.info("Loading the model in Triton")
    make_room(sum(folder_size(model.artifact.folder) for model in models))
    if plans := [plan for _, plan in plans_in(staged, staged.models)]:
        return _start_with_plans(staged, plans[0], target)
    try:
        return serve(staged, runtime="embedded", device="cpu")
    except RuntimeUnavailable as error:
        logger.warning("The load check was skipped, so the model has not been tested in Triton. %s", error)
        return str(error).splitlines()[0]
    except LoadFailure as error:
        if error.unknown_field and target is not None and target.release > EMBEDDED:
            return f"the embedded Triton (release {EMBEDDED}) does not support the config field `{error.unknown_field}`"
        if error.needs_nvidia_backend:
            return "the config uses a feature of NVIDIA's ONNX Runtime backend that the embedded runtime does not have"
        hint = ""
        if error.unknown_field:
            hint = (
                f"\nThe embedded Triton (release {EMBEDDED}) does not support the field `{error.unknown_field}`. "
                "Remove the field, or build for a later release that supports it with `tb.build(target=...)`."
            )
        if error.spec_failed and not any(model.artifact.shared_files for model in models):
            hint = (
                "\nThe embedded server uses NumPy 1.26. If the error is caused by packages that require NumPy 2, pack "
                'an environment with compatible versions by using `tb.build(env="auto")`.'
            )
        raise BuildError(f"{error}{hint}") from error


def _start_with_plans(staged: Repository, plan: dict[str, Any], target: Target | None) -> Server | str:
    """Like `_start`, for TensorRT plans. A plan needs a GPU and a Triton with the TensorRT version that built it."""
    if plan["release"] is not None:
        return serve(staged, runtime="container")
    if target or find_installed({"tensorrt"}):
        with contextlib.suppress(RuntimeUnavailable):
            return serve(staged)
    elif fitting := [t for t in confirmed_targets() if same_version(plan["version"], t.tensorrt)]:
        with contextlib.suppress(RuntimeUnavailable):
            return serve(staged, image=fitting[-1].release)
    reason = (
        f"no Triton server with TensorRT {plan['version']} could be started on the build machine, so the plan's "
        "outputs were not compared with the source model's"
    )
    fix = "To build and check the plan for a specific Triton image, use `tb.build(target=...)`."
    if target:
        fix = f"To find out why the image for release {target.release} cannot run here, run `tritonbuild doctor`."
    logger.warning("The TensorRT plan has not been checked: %s. %s", reason, fix)
    return reason


def _replay(server: Server, model: StagedModel, on_cpu: bool) -> None:
    expectation, name = model.artifact.expectation, model.folder.name
    staged = Repository(model.folder.parent)
    config = staged.config(name)
    where = " on the CPU" if needs_gpu(config) and on_cpu else ""
    with server.client(name, version=model.version) as client:
        # The examples cannot be sent if a version policy stops the new version from loading, or if the model is behind
        # the sequence batcher and keeps its state in a way that the build does not know.
        is_opaque = config.HasField("sequence_batching") and not expectation.sequences
        if is_opaque or not (expectation.replay and expectation.examples and _is_loaded(client)):
            detail = f"Triton loaded the model{where}, but no example was sent to it"
            model.record(Check(_NAME, "skipped", detail, 0))
            return
        offered = [spec.name for spec in client.signature.outputs if not spec.optional]
        probes = expectation.probes if expectation.needs_triton else []
        cases = [_with_outputs(case, offered) for case in (*expectation.examples, *probes)]
        send = partial(exchange, client, position=whole_sequence_for(staged, name))
        outcome = expectation.comparator.compare(send, cases)
        if expectation.sequences and not outcome.failure:
            later = expectation.sequences.compare(partial(exchange, client), expectation.comparator)
            outcome = later if later.failure else replace(outcome, counts=outcome.counts + later.counts)
    if outcome.failure:
        raise ParityError(
            f"When served by Triton, model '{name}' does not match the source model: {outcome.failure}"
        ) from outcome.cause
    sent = f"the examples and {counted(len(probes), 'generated test input')}" if probes else "the examples"
    sent += f", and {expectation.sequences}" if expectation.sequences else ""
    check = outcome.check(
        _NAME,
        f"Triton loaded the model{where}, and its outputs match the source model's on {sent}",
        f"Triton loaded the model{where} and ran {sent}, but none of the output values could be compared",
    )
    model.record(check, outcome.outputs)


def _with_outputs(case: Case, names: list[str]) -> Case:
    return case if names == list(case.outputs) else replace(case, outputs={n: case.outputs[n] for n in names})


def _is_loaded(client: Client) -> bool:
    try:
        return bool(client.signature)
    except InferenceError:
        return False
