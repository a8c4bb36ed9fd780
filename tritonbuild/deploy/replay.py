"""Sending a build's examples to a deployed model, and comparing its answers with the source's."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tritonbuild.client.sync import Client, exchange
from tritonbuild.errors import DeployError, InferenceError, ParityError, RequestError
from tritonbuild.parity.cases import Case
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy, Reduction, Tolerance, Tolerances
from tritonbuild.repository.dtypes import Array, Tensors, is_float
from tritonbuild.repository.examples import MOST_REPLAYED, Example, read_examples
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.report import Check, OutputParity

logger = logging.getLogger(__name__)

# Another CPU rounds in another order, and a GPU computes FP32 with only the 10 bits of TF32.
_LEEWAY_ON_CPU, _TF32_RTOL = 10, 1e-2
_ERROR_MARGIN = 3  # Over what the build measured.
_LEAST_RELATIVE_ERROR = 5e-3
_SHARE_OF_TOP1 = 0.85  # The examples are fewer than the rows that the build measured it on.
_PROBABILITY_ROUNDING = 5e-7  # Kernels give a sigmoid to within a few units in the last place of 1.


class ModelRefused(InferenceError):
    """The call reached the model, which answered with an error."""


class NotAllowed(InferenceError):
    """The platform does not let this user call the model."""


class NoAnswer(DeployError):
    """The endpoint did not answer, so nothing is known about the model on it."""


def replay(client: Client, repository: Repository, on_gpu: bool, tolerance: Tolerances) -> Check:
    """Raises `ParityError` where the model answers wrongly or with an error, and `NoAnswer` where it does not.

    The platform's client tells why a call failed by raising `ModelRefused` or `NotAllowed`.
    """
    name = client.name
    report, versions = repository.report(name), repository.versions(name)
    stored = read_examples(repository.path / name / str(versions[-1])) if report and versions else []
    offered = {spec.name: spec.kind for spec in client.signature.outputs}
    if report is None or not any(offered.keys() & example.outputs.keys() for example in stored):
        return not_checked(name, "its build stored no example with an answer to compare")
    if repository.config(name).version_policy.specific.versions:
        return not_checked(name, "its version policy may serve another version than the latest")
    built = {output.name: output for output in report.outputs}
    # An output without figures is one that the build was told to leave out.
    names = [key for key in stored[0].outputs if key in offered and (key in built or not built)]
    cases = [
        Case(
            f"example {n}",
            own.inputs,
            {key: own.outputs[key] for key in names},
            slack=_slack(own, stored, built),
        )
        for n, own in enumerate(stored[:MOST_REPLAYED], 1)
    ]
    policy = _policy([built[key] for key in names if key in built], offered, on_gpu, tolerance)
    outcome = Judge(policy, scales=stored[0].scales).compare(partial(exchange, client), cases)
    cause = outcome.cause
    if isinstance(cause, RequestError | NotAllowed):
        return not_checked(name, str(cause))  # No attempt by this caller could do better.
    if isinstance(cause, InferenceError) and not isinstance(cause, ModelRefused):
        raise NoAnswer(f"Model '{name}' could not be checked: {cause}") from cause
    if outcome.failure:
        fix = "" if cause else ". `tolerance` can allow that."
        raise ParityError(f"Model '{name}' is not like its source: {outcome.failure}{fix}") from cause
    return outcome.check(
        name, f"the endpoint gives the source's answers to {len(cases)} of the build's examples"
    )


def not_checked(name: str, reason: str) -> Check:
    logger.warning("The answers of model '%s' were not checked: %s", name, reason)
    return Check(name, "skipped", reason, 0)


def _policy(
    built: Sequence[OutputParity], kinds: Mapping[str, str | None], on_gpu: bool, tolerance: Tolerances
) -> Policy:
    """The build's own policy, with room for other hardware."""
    if any(output.is_reduced for output in built):
        errors = [_ERROR_MARGIN * (output.relative_error or 0) for output in built]
        top1 = _SHARE_OF_TOP1 * min((o.top1 for o in built if o.top1 is not None), default=1)
        limits = Tolerance(relative_error=max(_LEAST_RELATIVE_ERROR, *errors), cosine=0, top1=top1)
        return Policy(tolerance, kinds=kinds, reduction=Reduction(limits, 0))
    least = {
        o.name: max(o.rtol, _TF32_RTOL if on_gpu else min(_LEEWAY_ON_CPU * o.rtol, _TF32_RTOL)) for o in built
    }
    return Policy(tolerance, kinds=kinds, least_rtol=least)


def _slack(example: Example, stored: Sequence[Example], built: Mapping[str, OutputParity]) -> Tensors:
    slack = dict(example.slack)
    least: Array | float
    for name, array in example.outputs.items():
        own = built.get(name, OutputParity(name, 0, 0, 0))
        if not is_float(array):
            # For integers these are 0 unless the user set them.
            least = own.atol + own.rtol * np.abs(array) if array.dtype.kind in "iu" else 0
        elif not stored[0].scales:  # An earlier release built it, and recorded only the largest error.
            least = _ERROR_MARGIN * own.max_error
        else:
            least = _PROBABILITY_ROUNDING if array.size and 0 <= array.min() <= array.max() <= 1 else 0
        slack[name] = np.maximum(slack.get(name, 0.0), least)
    return slack
