"""The replay: sends the stored examples to a deployed model and compares its outputs with the source model's."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tritonbuild.client.sync import Client, exchange
from tritonbuild.errors import DeployError, InferenceError, ParityError, RequestError, ServerError
from tritonbuild.parity.cases import Case
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Policy, Reduction, Tolerance, Tolerances
from tritonbuild.repository.dtypes import Array, Tensors, is_float
from tritonbuild.repository.examples import MAX_REPLAYED, Example, read_examples
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.report import Check, OutputParity
from tritonbuild.repository.sequences import whole_sequence_for

logger = logging.getLogger(__name__)

# A different CPU sums in a different order, and a GPU may compute FP32 as TF32, which has a 10-bit mantissa.
_LEEWAY_ON_CPU, _TF32_RTOL = 10, 1e-2
_ERROR_MARGIN = 3  # The error may be this many times the error that the build measured.
_MIN_RELATIVE_ERROR = 5e-3
# The fraction of the build's top-1 agreement that is required. The replay has fewer rows, so it is noisier.
_SHARE_OF_TOP1 = 0.85
_PROBABILITY_ROUNDING = 5e-7  # Sigmoid kernels are accurate to a few units in the last place of 1.0.
_BUSY = (429, 502, 503, 504)  # The HTTP statuses of a server that did not get to run the request.


class ModelFailed(InferenceError):
    """The request reached the model, and the model returned an error."""


class NotAllowed(InferenceError):
    """The user does not have permission to call the model."""


class NoResponse(DeployError):
    """The endpoint did not respond, so it is unknown whether the model works."""


def replay(
    client: Client,
    repository: Repository,
    on_gpu: bool,
    tolerance: Tolerances,
    function: str = "sagemaker.deploy",
) -> Check:
    """Send the stored examples to a deployed model, and compare its outputs with the stored outputs.

    The platform's client reports why a request failed by raising `ModelFailed` or `NotAllowed`. An error from
    Triton itself also counts as the model's failure, unless Triton was only busy. `function` is the public function
    that the user called, for the advice in an error.

    Raises:
        ParityError: The model returned wrong outputs or an error.
        NoResponse: The endpoint did not respond.
    """
    name = client.name
    report, versions = repository.report(name), repository.versions(name)
    stored = read_examples(repository.path / name / str(versions[-1])) if report and versions else []
    offered = {spec.name: spec.kind for spec in client.signature.outputs}
    if report is None or not any(offered.keys() & example.outputs.keys() for example in stored):
        return not_checked(name, "the build did not store any examples with outputs to compare")
    if repository.config(name).version_policy.specific.versions:
        return not_checked(name, "the version policy may serve a version other than the latest")
    built = {output.name: output for output in report.outputs}
    # An output that is missing from the report was excluded from the parity check, so it is excluded here too.
    names = [key for key in stored[0].outputs if key in offered and (key in built or not built)]
    cases = [
        Case(
            f"example {n}",
            own.inputs,
            {key: own.outputs[key] for key in names},
            allowance=_rounding_allowance(own, stored, built),
        )
        for n, own in enumerate(stored[:MAX_REPLAYED], 1)
    ]
    policy = _policy([built[key] for key in names if key in built], offered, on_gpu, tolerance)
    # Each request to a stateful model is a whole sequence, because the next one may go to another replica.
    send = partial(exchange, client, position=whole_sequence_for(repository, name))
    outcome = Comparator(policy, scales=stored[0].scales).compare(send, cases)
    cause = outcome.cause
    if isinstance(cause, RequestError | NotAllowed):
        return not_checked(name, str(cause))  # Retrying as the same user would fail in the same way.
    if isinstance(cause, InferenceError) and not is_the_models_failure(cause):
        raise NoResponse(
            f"Model '{name}' could not be checked, because the endpoint did not respond: {cause}"
        ) from cause
    if outcome.failure:
        message = f"The deployed model '{name}' does not match the source model: {outcome.failure}"
        if cause is None:  # A tolerance does not help if the model returned an error.
            message += f". If this difference is acceptable, allow it with `{function}(tolerance=...)`."
        raise ParityError(message) from cause
    return outcome.check(
        name, f"the endpoint's outputs match the source model's on {len(cases)} of the stored examples"
    )


def not_checked(name: str, reason: str) -> Check:
    logger.warning("The outputs of model '%s' were not checked: %s", name, reason)
    return Check(name, "skipped", reason, 0)


def is_the_models_failure(error: InferenceError) -> bool:
    return isinstance(error, ModelFailed) or (isinstance(error, ServerError) and error.status not in _BUSY)


def _policy(
    built: Sequence[OutputParity], kinds: Mapping[str, str | None], on_gpu: bool, tolerance: Tolerances
) -> Policy:
    """Return the build's comparison policy, loosened to allow for different hardware."""
    if any(output.is_reduced for output in built):
        errors = [_ERROR_MARGIN * (output.relative_error or 0) for output in built]
        top1 = _SHARE_OF_TOP1 * min((o.top1 for o in built if o.top1 is not None), default=1)
        limits = Tolerance(relative_error=max(_MIN_RELATIVE_ERROR, *errors), cosine=0, top1=top1)
        return Policy(tolerance, kinds=kinds, reduction=Reduction(limits, 0))
    minimum = {
        o.name: max(o.rtol, _TF32_RTOL if on_gpu else min(_LEEWAY_ON_CPU * o.rtol, _TF32_RTOL)) for o in built
    }
    return Policy(tolerance, kinds=kinds, min_rtol=minimum)


def _rounding_allowance(
    example: Example, stored: Sequence[Example], built: Mapping[str, OutputParity]
) -> Tensors:
    """Return the absolute difference that is allowed for each output value because of rounding."""
    allowance = dict(example.allowance)
    minimum: Array | float
    for name, array in example.outputs.items():
        own = built.get(name, OutputParity(name, 0, 0, 0))
        if not is_float(array):
            # For integers, atol and rtol are 0 unless the user set them.
            minimum = own.atol + own.rtol * np.abs(array) if array.dtype.kind in "iu" else 0
        elif not stored[0].scales:  # Older tritonbuild versions recorded only the maximum error.
            minimum = _ERROR_MARGIN * own.max_error
        else:
            minimum = _PROBABILITY_ROUNDING if array.size and 0 <= array.min() <= array.max() <= 1 else 0
        allowance[name] = np.maximum(allowance.get(name, 0.0), minimum)
    return allowance
