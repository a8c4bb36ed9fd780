"""`precision="auto"`: the fastest precision on this machine that meets the strict limits."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.onnxruntime.reduce import METHODS, Candidate, Reducer
from tritonbuild.builder.engines.onnxruntime.speed import Speed, can_use_gpu
from tritonbuild.builder.graph.onnx_graph import GraphError
from tritonbuild.errors import ParityError
from tritonbuild.parity.precision import AUTO_NOTE, Precision


class _Trial(NamedTuple):
    """A candidate's line in the report and, if it can be chosen, its model and speedup."""

    name: str
    line: str
    built: Artifact | None = None
    speedup: float = 0


def choose_precision(reducer: Reducer, supported: Collection[Precision]) -> Artifact:
    full, fitting = reducer.full, reducer.fitting
    if (fitting.on_gpu if fitting else full.serving.requires_gpu) and not can_use_gpu():
        why = "FP32 was kept, because the model is for a GPU, and ONNX Runtime has no GPU here to measure FP16 on"
        return full.with_notes(AUTO_NOTE + why)
    if reducer.may_use_gpu and can_use_gpu():
        precisions = [Precision.FP16]
    elif fitting and fitting.is_text:  # One scale for a whole tensor is far too coarse for a text model.
        precisions = [Precision.INT8_DYNAMIC]
    else:
        precisions = [Precision.INT8_DYNAMIC, Precision.INT8_STATIC]
    trials = [
        trial for precision in precisions if precision in supported for trial in _trials(reducer, precision)
    ]
    best = max(trials, key=lambda trial: trial.speedup, default=_Trial("FP32", ""))
    why = f"{best.name} was chosen, as the fastest that meets the strict limits"
    if best.built is None:
        why = "FP32 was kept, because no other precision is both faster and within the strict limits"
    lines = "\n".join(f"{trial.name}: {trial.line}" for trial in trials)
    return (best.built or full).with_notes(AUTO_NOTE + why).reporting(speed=lines or None)


def _trials(reducer: Reducer, precision: Precision) -> Iterator[_Trial]:
    try:
        for candidate in reducer.candidates(precision):
            speed = reducer.speed(precision, candidate.converted.folder)
            yield _judge(reducer, candidate, speed)
            if not speed.is_faster:  # The more accurate ones are slower still.
                break
    except GraphError as error:
        # The advice after the first sentence is for a precision that the user named.
        cause = str(error).partition(". ")[0]
        yield _Trial(METHODS[precision].name, f"not possible, because {cause}")


def _judge(reducer: Reducer, candidate: Candidate, speed: Speed) -> _Trial:
    quality, name = candidate.quality, candidate.name
    assert quality is not None
    line = f"{speed}; {quality.failure or quality}"
    if not quality.is_met:
        return _Trial(name, f"{line}; misses the strict limits")
    if not speed.is_faster:
        return _Trial(name, line)
    try:
        return _Trial(name, line, reducer.checked(candidate), speed.speedup)
    except ParityError as error:
        return _Trial(name, f"{line}; fails the accuracy check, because {error}")
