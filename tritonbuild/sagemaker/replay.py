"""Sending a build's examples to a deployed model, and comparing its answers with the source's."""

import logging
import math
from collections.abc import Mapping

from tritonbuild.builder.proof.compare import Comparer, Tolerance, Tolerances
from tritonbuild.client.sync import Client, exchange
from tritonbuild.errors import InferenceError, ParityError, RequestError
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.report import Check, OutputParity
from tritonbuild.sagemaker.invokers import ModelRefused

logger = logging.getLogger(__name__)

# Other hardware rounds otherwise, and a GPU computes FP32 with only the 10 bits of TF32.
_LEEWAY_ON_CPU, _LEEWAY_ON_GPU = 10, 100


def replay(client: Client, repository: Repository, on_gpu: bool, tolerance: Tolerances) -> Check:
    """Raises `ParityError` where the model answers wrongly or with an error."""
    name = client.name
    report, versions = repository.report(name), repository.versions(name)
    stored = read_examples(repository.path / name / str(versions[-1])) if report and versions else []
    offered = {spec.name: spec.kind for spec in client.signature.outputs}
    answers = [{key: array for key, array in example.outputs.items() if key in offered} for example in stored]
    if report is None or not any(answers):
        return _skipped(name, "its build stored no example with an answer to compare")
    if repository.config(name).version_policy.specific.versions:
        return _skipped(name, "its version policy may serve another version than the latest")
    leeway = _LEEWAY_ON_GPU if on_gpu else _LEEWAY_ON_CPU
    built = {output.name: _with_leeway(output, leeway) for output in report.outputs}
    ignored = dict.fromkeys(answers[0].keys() - built.keys() if built else (), Tolerance(atol=float("inf")))
    own = (
        tolerance
        if isinstance(tolerance, Mapping)
        else dict.fromkeys(answers[0] if tolerance else (), tolerance)
    )
    chosen = {key: value for key, value in {**built, **ignored, **own}.items() if key in answers[0] and value}
    comparer = Comparer(chosen, answers, "FP16" if on_gpu else "FP32", offered)
    for number, (example, expected) in enumerate(zip(stored, answers, strict=True), 1):
        try:
            actual = exchange(client, example.inputs)
        except ModelRefused as error:
            raise ParityError(f"It fails on example {number}. {error}") from error
        except (InferenceError, RequestError) as error:
            # Such as no permission, which says nothing of the model.
            return _skipped(name, str(error))
        for difference in comparer.differences(expected, actual):
            if difference.outside:
                raise ParityError(
                    f"On example {number} of model '{name}', {difference.detail}. `tolerance` can allow that."
                )
    return Check(
        name, "passed", f"the endpoint gives the source's answers to {len(stored)} of the build's examples"
    )


def _with_leeway(output: OutputParity, leeway: int) -> Tolerance:
    if not output.is_reduced:
        return Tolerance(min(output.rtol * leeway, max(output.rtol, 0.05)), output.atol * leeway)
    # Its atol already allows for other hardware. A label near a tie may change there.
    return Tolerance(0, math.inf if output.relative_error is None else output.atol)


def _skipped(name: str, reason: str) -> Check:
    logger.warning("The answers of model '%s' were not checked: %s", name, reason)
    return Check(name, "skipped", reason)
