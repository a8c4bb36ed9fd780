"""Whether a model with other settings still gives the same answers, to callers who all ask at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tritonbuild.client.sync import Client
from tritonbuild.parity.cases import Case
from tritonbuild.parity.judge import Judge, Outcome
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.tuning.workload import Workload

_CALLS = 16


def compare_answers(
    before: Client, after: Client, workload: Workload, precision: Precision, tolerance: Tolerances
) -> Outcome:
    """Raises `ParityError` where they differ. Outputs that differ from call to call are left out."""

    count = min(_CALLS, len(workload.calls))
    cases = [Case(f"call {number + 1}", {}, workload.send(before, number)) for number in range(count)]
    # A batch of another size is summed in another order, and on a GPU in TF32.
    policy = Policy(tolerance, "FP16", {spec.name: spec.kind for spec in before.signature.outputs})
    policy.check(cases[0].outputs)
    judge = Judge(policy)
    judge.learn(cases)
    for number, case in enumerate(cases):
        judge.unstable.update(change.output for change in judge.changes(case, workload.send(before, number)))
    numbers = [number % count for number in range(_CALLS)]
    with ThreadPoolExecutor(_CALLS) as pool:
        actual = iter(list(pool.map(partial(workload.send, after), numbers)))
    judge = judge.reduced(precision.reduction)
    return judge.compare(lambda _: next(actual), [cases[number] for number in numbers]).require()
