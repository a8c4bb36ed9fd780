"""Whether a model with other settings still gives the same answers, to callers who all ask at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tritonbuild.client.sync import Client
from tritonbuild.parity.cases import Case
from tritonbuild.parity.judge import Judge, Outcome
from tritonbuild.parity.policy import Policy, Tolerances, reduction_of
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.tuning.workload import Workload

_CALLS = 16


def compare_answers(
    before: Client, after: Client, workload: Workload, precision: str | None, tolerance: Tolerances
) -> Outcome:
    """Raises `ParityError` where they differ. Outputs that differ from call to call are left out."""
    codec = before._describe(before._deadline(None))

    def answer(client: Client, number: int) -> Tensors:
        return codec.outputs(workload.send(client, number))

    count = min(_CALLS, len(workload.calls))
    cases = [Case(f"call {number + 1}", {}, answer(before, number)) for number in range(count)]
    # A batch of another size is summed in another order, and on a GPU in TF32.
    policy = Policy(tolerance, "FP16", {spec.name: spec.kind for spec in codec.signature.outputs})
    policy.check(cases[0].outputs)
    judge = Judge(policy)
    judge.learn(cases)
    for number, case in enumerate(cases):
        judge.unstable.update(change.output for change in judge.changes(case, answer(before, number)))
    numbers = [number % count for number in range(_CALLS)]
    with ThreadPoolExecutor(_CALLS) as pool:
        actual = iter(list(pool.map(partial(answer, after), numbers)))
    judge = judge.reduced(reduction_of(precision or "fp32"))
    return judge.compare(lambda _: next(actual), [cases[number] for number in numbers]).require()
