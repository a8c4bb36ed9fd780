"""The report's notes and warnings about requests that an export handles differently from its source model."""

from collections.abc import Iterator, Sequence

import numpy as np

from tritonbuild.builder.engines.network import Export, Network
from tritonbuild.builder.graph.guards import Guard
from tritonbuild.builder.job import Job
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, counted
from tritonbuild.parity.parity_check import ParityCheck
from tritonbuild.repository.signature import BATCH


def or_use_python(network: Network, job: Job) -> str:
    """Return a clause that suggests the Python format, or an empty string if that cannot serve the network."""
    if not network.advice.supports_python_format:
        return ""
    return f", or serve the model as Python code with {job.python_format_advice()}"


def required_inputs(network: Network, job: Job) -> dict[str, str]:
    """Explain for each input that has a default in the source model why callers must still send it."""
    batcher = job.serving.extra_config.sequence_batching
    generated = {
        *(state.input_name for state in batcher.state),
        *(entry.name for entry in batcher.control_input),
    }
    return {
        name: f"input '{name}' has a default in the source model, but is required, because an exported graph has no "
        "optional inputs. To let callers omit it, leave it out of all examples so that the default always applies"
        f"{or_use_python(network, job)}"
        for name in (() if job.is_step else network.defaults)
        if name not in generated
    }


def guard_notes(kept: Sequence[Guard]) -> Iterator[str]:
    for site in dict.fromkeys(guard.site for guard in kept if guard.site):
        yield (
            f"the export contains only one path of the Python branch at {site}, so a request that needs the other "
            "path fails with an error"
        )
    for about in dict.fromkeys(guard.about for guard in kept if not guard.site):
        yield f"like the source model, the export rejects a request if {about}"


def guard_warnings(
    network: Network, export: Export, kept: Sequence[Guard], accepted: Sequence[Case], job: Job
) -> Iterator[str]:
    """Warn about inputs that no guard catches.

    `accepted` are the probes that the source model rejects but the export accepts.
    """
    if unguarded := [site for site in export.frozen_at if all(guard.site != site for guard in kept)]:
        yield (
            f"the tracer recorded a tensor's value as a constant at {'; '.join(unguarded[:3])}. All test inputs "
            "matched the source model, but an input that produces a different value there may get a wrong output. "
            f"Rewrite that code with tensor operations{or_use_python(network, job)}"
        )
    if accepted:
        more = f" and {counted(len(accepted) - 1, 'other test input')}" if len(accepted) > 1 else ""
        yield (
            f"the export returns an output for inputs that the source model rejects: {accepted[0]}{more}. Validate "
            f"such inputs before you send them{or_use_python(network, job)}"
        )


def fixed_axes(network: Network, parity_check: ParityCheck, axes: Axes, job: Job) -> Iterator[str]:
    """Warn about axes that have a fixed size although a user would expect them to be dynamic.

    `axes` are the dynamic axes of the export, which can be fewer than those of the source model.
    """
    example = parity_check.examples[0].inputs
    if axes != parity_check.axes:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in example.items())
        yield (
            "the batch size is fixed, because no export was correct at other batch sizes. The model accepts only "
            f"requests with the shapes {shapes}. Replace Python loops over rows with tensor operations, provide "
            f"examples of several sizes if the sizes of the inputs vary independently{or_use_python(network, job)}"
        )
    elif BATCH not in axes.names and any(array.ndim for array in example.values()):
        fix = (
            "export the source model again with a dynamic first axis"
            if network.declared
            else "add a batch axis to the examples if they have none (the shape [4] becomes [1, 4]), or provide "
            "examples with several batch sizes"
        )
        yield f"the batch size is fixed, because the source model accepted no other size. To make it dynamic, {fix}"
    if network.declared is not None:
        return
    for fixed in _sequence_axes(parity_check):
        if dynamic := _dynamic_argument(parity_check, fixed):
            name, axis = fixed[0]
            yield (
                f"axis {axis} of input '{name}' is fixed at size {example[name].shape[axis]}, as in the examples, "
                "although the source model accepts other sizes. To make it dynamic, provide examples of several "
                f"sizes or use {job.advice('dynamic', dynamic)}"
            )


def _dynamic_argument(parity_check: ParityCheck, fixed: list[tuple[str, int]]) -> dict[str, dict[int, str]]:
    """Return the `dynamic` that lets these fixed axes of one size vary, or {} if the source model needs that size."""
    example, axes = parity_check.examples[0].inputs, parity_check.axes
    longer = dict(example)
    for name, axis in fixed:
        size = example[name].shape[axis]
        longer[name] = np.take(example[name], range(size + 1), axis, mode="wrap")
    if parity_check.prober.accepts(longer):
        return {name: {axis: "length"} for name, axis in fixed}
    # They may only be able to grow together with a dynamic axis, such as a mask with its token ids.
    tied = [label for label in axes.names if label != BATCH and axes.size(example, label) == size]
    if tied and parity_check.prober.accepts(axes.resize(longer, dict.fromkeys(tied, size + 1))):
        places = [*fixed, *(place for label in tied for place in axes.places(label))]
        return {name: {axis: tied[-1]} for name, axis in places}
    return {}


def _sequence_axes(parity_check: ParityCheck) -> list[list[tuple[str, int]]]:
    """Return the fixed axes that are likely to be sequence lengths (steps, tokens or items), grouped by size."""
    groups: dict[int, list[tuple[str, int]]] = {}
    for name, array in parity_check.examples[0].inputs.items():
        is_sequence = array.ndim == 3 or (array.ndim == 2 and array.dtype.kind != "f")
        for axis, label in enumerate(parity_check.axes.labels[name][: 1 + is_sequence]):
            if label is None and (axis or BATCH in parity_check.axes.names):
                groups.setdefault(array.shape[axis], []).append((name, axis))
    return list(groups.values())
