"""Sets up the parity checks of Python code: with all of its inputs, and with the optional ones left out."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tritonbuild._backends.python.networks import inputs_with_defaults
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.engines.python.observed import Observed
from tritonbuild.builder.examples import check_examples
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.parity.axes import Axes, find_axes
from tritonbuild.parity.cases import Case
from tritonbuild.parity.parity_check import ParityCheck, Source
from tritonbuild.parity.policy import Policy, coarsest
from tritonbuild.parity.rows import Batching
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CallCheck:
    """The parity check for the calls that leave out the inputs in `left_out`."""

    left_out: tuple[str, ...]
    parity_check: ParityCheck
    probes: list[Case]
    batching: Batching


@dataclass(frozen=True)
class Examined:
    """The checks for calls with every input (`full`), and for calls that leave some out (`partial`)."""

    full: CallCheck
    partial: list[CallCheck]
    notes: list[str]

    @property
    def optional(self) -> set[str]:
        return {name for check in self.partial for name in check.left_out}

    @property
    def batching(self) -> Batching:
        """The least that any kind of call allows. A default can depend on other rows, as a column's mean does."""
        least = min(
            (self.full, *self.partial), key=lambda c: (c.batching.max_batch_size, c.batching.keeps_batch_axis)
        )
        if least is self.full:
            return least.batching
        return replace(least.batching, reason=f"{least.batching.reason} ({without(least.left_out)})")

    def cases(self, examples: Sequence[Tensors]) -> tuple[list[Case], list[Case]]:
        """Return the cases for the user's `examples`, and one case for each kind of call that they do not cover."""
        cases = {
            id(case.inputs): case for c in (self.full, *self.partial) for case in c.parity_check.examples
        }
        covered = [set(example) for example in examples]
        others = [c.parity_check.examples[0] for c in self.partial]
        return [cases[id(e)] for e in examples], [case for case in others if set(case.inputs) not in covered]


def without(names: Sequence[str]) -> str:
    return f"without input {' and '.join(map(repr, names))}"


def examine(code: Code, observed: Observed, job: Job) -> Examined:
    """An input is optional if an example leaves it out, or if it has a default and the code works without it."""
    # An ensemble passes every connected tensor to a step.
    check_examples(observed.examples, allow_missing=not job.is_step)
    axes, names = _axes(observed, job), list(observed.fullest)
    full = _check_call(code, observed, axes, (), job)
    defaults = [] if job.is_step else [*code.defaults, *inputs_with_defaults(code.payload)]
    shown = [tuple(name for name in names if name not in example) for example in observed.examples]
    partial, notes = [], []
    for left_out in filter(None, dict.fromkeys(shown)):
        try:
            partial.append(_check_call(code, observed, axes, left_out, job))
        except BuildError as error:
            raise type(error)(f"In a call {without(left_out)}: {error}") from error
    for left_out in _other_calls(names, defaults, partial):
        is_new = not set(left_out) <= {name for check in partial for name in check.left_out}
        seen = len(observed.seen)
        try:
            partial.append(_check_call(code, observed, axes, left_out, job))
        except BuildError as error:
            # Callers can send this combination, so it may fail only in a way that they would see as an error.
            if not is_new and _works(observed, left_out):
                raise type(error)(f"In a call {without(left_out)}: {error}") from error
            del observed.seen[seen:]
            if is_new:
                reason = str(error.__cause__ or error).rstrip(".")
                notes.append(
                    f"input '{left_out[0]}' has a default, but is required, because the checks fail without it: "
                    f"{reason}"
                )
    return Examined(full, partial, notes)


def _other_calls(
    names: Sequence[str], defaults: Collection[str], checked: Sequence[CallCheck]
) -> Iterator[tuple[str, ...]]:
    """Yield each input that may be optional, and then all that are. `checked` grows meanwhile."""

    def optional() -> tuple[str, ...]:
        return tuple(name for name in names if any(name in check.left_out for check in checked))

    def is_open(left_out: tuple[str, ...]) -> bool:
        return 0 < len(left_out) < len(names) and all(left_out != check.left_out for check in checked)

    yield from filter(is_open, [(name,) for name in names if name in defaults or name in optional()])
    yield from filter(is_open, [optional()])


def _works(observed: Observed, left_out: Collection[str]) -> bool:
    try:
        observed({name: array for name, array in observed.fullest.items() if name not in left_out})
    except Exception:
        return False
    return True


def _axes(observed: Observed, job: Job) -> Axes:
    """Find the dynamic axes. The examples that lack an input also show which axes of the others vary."""
    outputs = {spec.name for spec in observed.outputs.specs} - observed.fullest.keys()
    dynamic = {name: axes for name, axes in job.checking.dynamic.items() if name not in outputs}
    varying = []
    for spec in observed.inputs.specs:
        shapes = [example[spec.name].shape for example in observed.examples if spec.name in example]
        shape = tuple(-1 if len(set(sizes)) > 1 else sizes[0] for sizes in zip(*shapes, strict=True))
        varying.append(replace(spec, shape=shape, labels=()))
    complete = [example for example in observed.examples if len(example) == len(observed.fullest)]
    return find_axes(complete, dynamic, free=varying)


def _check_call(code: Code, observed: Observed, axes: Axes, left_out: tuple[str, ...], job: Job) -> CallCheck:
    """Set up the parity check, generate the probes and decide whether requests can be batched."""
    kinds = {spec.name: spec.kind for spec in observed.inputs.specs if spec.name not in left_out}
    examples = [
        example if len(example) == len(kinds) else {name: example[name] for name in kinds}
        for example in observed.examples
        if kinds.keys() <= example.keys()
    ]
    source = Source(
        observed,
        examples,
        replace(axes, labels={name: axes.labels[name] for name in kinds}),
        kinds,
        code.rounded(observed),
        is_arbitrary=not code.is_network,
        may_be_random=True,
    )
    floats = coarsest(spec.dtype for spec in observed.inputs.specs)
    policy = Policy(job.checking.tolerance, floats, {spec.name: spec.kind for spec in observed.outputs.specs})
    ranges = {name: bounds for name, bounds in job.checking.ranges.items() if name not in left_out}
    parity_check = ParityCheck(source, policy, ranges, job.serving.max_batch_size)
    _check_encoding(code, observed, parity_check)
    return CallCheck(left_out, parity_check, *_probes_and_batching(code, observed, parity_check, job.serving))


def _probes_and_batching(
    code: Code, observed: Observed, parity_check: ParityCheck, serving: Serving
) -> tuple[list[Case], Batching]:
    axes, asked = parity_check.axes, serving.max_batch_size
    if observed.streams:
        if asked:
            raise BuildError(
                f"{code.description} yields its output, so it handles one request at a time, but the maximum batch "
                f"size is {asked}. Remove the argument `max_batch_size`, or that field of the config."
            )
        pair = parity_check.prober.batch(2) if BATCH in axes.names else None
        return [pair] if pair else [], Batching(0, "off, because the spec streams its output")
    probes = parity_check.probes(axes)
    if observed.alone:
        reason = "the spec is called once for each request, because it keeps state"
        return probes, Batching(asked, f"one row in each request; {reason}") if asked else Batching(
            0, f"off; {reason}"
        )
    logger.info("Checking that rows are independent")
    # A scheduler in `config` is an explicit request for batching, just like `max_batch_size`.
    is_asked = serving.extra_config.WhichOneof("scheduling_choice") is not None
    return probes, parity_check.batching(observed, axes, probes, by_default=is_asked)


def _check_encoding(code: Code, observed: Observed, parity_check: ParityCheck) -> None:
    """Check that encoding and decoding the examples does not change the spec's outputs.

    The reference outputs come from the user's original values, but a client's values are encoded as tensors.
    """
    if not observed.has_given_values:
        return
    outcome = parity_check.comparator.compare(lambda inputs: observed(dict(inputs)), parity_check.examples)
    if outcome.failure:
        raise ParityError(
            f"{code.description} returns a different output when an example is sent as a request than when it is "
            f"passed directly: {outcome.failure}. In a request, a DataFrame loses its index, and tuples and arrays "
            "inside JSON values become lists. Move the index into a column, or convert those values in your code."
        ) from outcome.cause
