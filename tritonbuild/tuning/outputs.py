"""Checks that a model with new settings returns the same outputs, even for concurrent requests."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tritonbuild.client.sync import Client
from tritonbuild.parity.cases import Case
from tritonbuild.parity.comparator import Comparator, Outcome
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.tuning.workload import Workload

_CALLS = 16


def compare_outputs(
    before: Client, after: Client, workload: Workload, precision: Precision, tolerance: Tolerances
) -> Outcome:
    """Compare the outputs of `after`, under concurrent requests, with the outputs of `before`.

    Outputs that change between two identical requests to `before` are skipped. Raises `ParityError` if any other
    output differs.
    """
    count = min(_CALLS, len(workload.calls))
    cases = [Case(f"request {number + 1}", {}, workload.send(before, number)) for number in range(count)]
    # Use the FP16 tolerance, because another batch size sums in a different order and a GPU may use TF32.
    policy = Policy(tolerance, "FP16", {spec.name: spec.kind for spec in before.signature.outputs})
    policy.check(cases[0].outputs)
    comparator = Comparator(policy)
    comparator.learn(cases)
    for number, case in enumerate(cases):
        comparator.unstable.update(
            change.output for change in comparator.changes(case, workload.send(before, number))
        )
    numbers = [number % count for number in range(_CALLS)]
    with ThreadPoolExecutor(_CALLS) as pool:
        actual = iter(list(pool.map(partial(workload.send, after), numbers)))
    comparator = comparator.reduced(precision.reduction)
    return comparator.compare(lambda _: next(actual), [cases[number] for number in numbers]).require()
