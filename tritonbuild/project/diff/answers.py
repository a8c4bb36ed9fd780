"""Compares the answers that two models gave to the same requests."""

from collections.abc import Iterator, Sequence

from tritonbuild.client.measuring import send
from tritonbuild.client.sync import Client
from tritonbuild.parity.cases import Case, counted
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.differences import Tally
from tritonbuild.parity.outputs import ExpectedOutput
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.project.diff.exchanges import Exchange
from tritonbuild.project.diff.result import Answers
from tritonbuild.repository.dtypes import Array
from tritonbuild.repository.signature import BATCH

_REPEATS = 8

_Response = tuple[Exchange, Case, ExpectedOutput, Array]


def compare_answers(
    old: Client, inputs: str, exchanges: Sequence[Exchange], tolerance: Tolerances
) -> Answers:
    specs = {spec.name: spec for spec in old.signature.outputs}
    comparator = Comparator(Policy(tolerance, kinds={name: spec.kind for name, spec in specs.items()}))
    only_new = [own for own in exchanges if own.new.error and not own.old.error]
    only_old = [own for own in exchanges if own.old.error and not own.new.error]
    differing = {own.about for own in (*only_new, *only_old)}
    compared, outputs, notes = set(differing), [], []
    for name, responses in _by_output(exchanges, comparator).items():
        varying = _varying_fields(old, responses, comparator)
        if varying and not any(expected.has_values_outside(varying) for _, _, expected, _ in responses):
            notes.append(f"output '{name}' is not compared, because the old model's own answers vary")
            continue
        if varying:
            fields = ", ".join(sorted(field.removeprefix("[]") for field in varying))
            notes.append(
                f"{fields} in output '{name}' is not compared, because the old model's own answers vary"
            )
        has_rows = specs[name].labels[:1] == (BATCH,) or specs[name].shape[:1] == (-1,)
        tally = Tally(name, comparator, has_rows, varying)
        differing |= {
            case.about for _, case, expected, actual in responses if tally.add(case, expected, actual)
        }
        compared |= {case.about for _, case, _, _ in responses}
        outputs.append(tally.result())
    if rejected := [own for own in exchanges if own.old.error and own.new.error]:
        notes.append(f"both models reject {counted(len(rejected), 'request')}. {_first(rejected)}")
    if not compared and not notes:
        notes.append("the models have no output in common" if exchanges else "there are no examples to send")
    failures = [
        f"only the {side} model rejects {counted(len(own), 'request')}. {_first(own)}"
        for side, own in (("new", only_new), ("old", only_old))
        if own
    ]
    return Answers(inputs, len(compared), len(differing), tuple(outputs), tuple(failures), tuple(notes))


def _by_output(exchanges: Sequence[Exchange], comparator: Comparator) -> dict[str, list[_Response]]:
    answered = [
        (own, Case(own.about, {}, own.old.outputs)) for own in exchanges if own.old.outputs is not None
    ]
    comparator.learn(case for _, case in answered)
    found: dict[str, list[_Response]] = {}
    for exchange, case in answered:
        for expected in comparator.expected_outputs(case):
            if (actual := (exchange.new.outputs or {}).get(expected.name)) is not None:
                found.setdefault(expected.name, []).append((exchange, case, expected, actual))
    return found


def _varying_fields(old: Client, responses: Sequence[_Response], comparator: Comparator) -> set[str]:
    """Repeat the first request whose answers differ, to see if the old model disagrees with itself."""

    def differing(expected: ExpectedOutput, actual: Array) -> Iterator[str]:
        wrong = ... if expected.layout_mismatch(actual) else comparator.excess(expected, actual) > 0
        return map(str, expected.field_of[wrong].flat)

    for exchange, _, expected, actual in responses:
        if exchange.old.call is not None and set(differing(expected, actual)):
            again = (send(old, exchange.old.call)[expected.name] for _ in range(_REPEATS))
            return {field for answer in again for field in differing(expected, answer)}
    return set()


def _first(exchanges: Sequence[Exchange]) -> str:
    error = exchanges[0].old.error or exchanges[0].new.error or ""
    return f"For {exchanges[0].about}: {error.splitlines()[0]}"
