"""Whether a model with other settings still gives the same answers, to callers who all ask at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from tritonbuild._backends.python import kinds
from tritonbuild.client.sync import Client
from tritonbuild.parity.cases import Case
from tritonbuild.parity.judge import Judge, Outcome
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import Signature
from tritonbuild.tuning.workload import Workload

_CALLS = 16


def compare_answers(
    before: Client, after: Client, workload: Workload, precision: Precision, tolerance: Tolerances
) -> Outcome:
    """Raises `ParityError` where they differ. Outputs that differ from call to call are left out."""

    def answer(client: Client, number: int) -> Tensors:
        return _as_tensors(workload.send(client, number), client.signature)

    count = min(_CALLS, len(workload.calls))
    cases = [Case(f"call {number + 1}", {}, answer(before, number)) for number in range(count)]
    # A batch of another size is summed in another order, and on a GPU in TF32.
    policy = Policy(tolerance, "FP16", {spec.name: spec.kind for spec in before.signature.outputs})
    policy.check(cases[0].outputs)
    judge = Judge(policy)
    judge.learn(cases)
    for number, case in enumerate(cases):
        judge.unstable.update(change.output for change in judge.changes(case, answer(before, number)))
    numbers = [number % count for number in range(_CALLS)]
    with ThreadPoolExecutor(_CALLS) as pool:
        actual = iter(list(pool.map(partial(answer, after), numbers)))
    judge = judge.reduced(precision.reduction)
    return judge.compare(lambda _: next(actual), [cases[number] for number in numbers]).require()


def _as_tensors(answer: Any, signature: Signature) -> Tensors:
    """What `predict` returned, by output and with the batch axis."""
    specs = {spec.name: spec for spec in signature.outputs}
    usual = [name for name, spec in specs.items() if not spec.optional]
    has_several = isinstance(answer, dict) and len(answer) > 1 and answer.keys() <= specs.keys()
    values = {usual[0]: answer} if len(usual) == 1 and not has_several else answer
    tensors = {}
    for name, value in values.items():
        spec, rank = specs[name], len(specs[name].shape)
        array = (
            kinds.encode(value, spec.kind, rank, spec.schema) if spec.dtype == "BYTES" else np.asarray(value)
        )
        tensors[name] = array[None] if array.ndim < rank else array
    return tensors
