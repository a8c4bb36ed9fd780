"""Whether a model with other settings still gives the same answers, to callers who all ask at once."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tritonbuild.builder.proof.accuracy import AccuracyJudge
from tritonbuild.builder.proof.compare import Comparer, Tolerances
from tritonbuild.builder.proof.parity import Judge
from tritonbuild.builder.proof.probes import Case
from tritonbuild.client.sync import Client, exchange
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import OutputParity
from tritonbuild.tuning.workload import Workload

_CALLS = 16


def compare_answers(
    before: Client, after: Client, workload: Workload, precision: str | None, tolerance: Tolerances
) -> tuple[OutputParity, ...]:
    """Raises `ParityError` where they differ. Outputs that differ from call to call are left out."""
    codec = before._describe(before._deadline(None))

    def answer(client: Client, number: int) -> Tensors:
        return codec.outputs(workload.send(client, number))

    expected = [answer(before, number) for number in range(min(_CALLS, len(workload.calls)))]
    kinds = {spec.name: spec.kind for spec in codec.signature.outputs}
    # A batch of another size is summed in another order, and on a GPU in TF32.
    comparer = Comparer(tolerance, expected, "FP16", kinds)
    judge = Judge(comparer, partial(exchange, before))
    for number, outputs in enumerate(expected):
        judge.unstable |= {
            d.output for d in comparer.differences(outputs, answer(before, number)) if d.outside
        }
    cases = [
        Case(
            f"call {number % len(expected) + 1}",
            {},
            {n: a for n, a in outputs.items() if n not in judge.unstable},
        )
        for number, outputs in zip(range(_CALLS), expected * _CALLS, strict=False)
    ]
    with ThreadPoolExecutor(_CALLS) as pool:
        actual = iter(list(pool.map(partial(answer, after), [n % len(expected) for n in range(_CALLS)])))
    chosen = AccuracyJudge(judge, tolerance, precision) if precision else judge
    return chosen.prove(lambda _: next(actual), cases, [])
