"""What a report says about calls that an export treats otherwise than its source does."""

from collections.abc import Iterator, Sequence

import numpy as np

from tritonbuild.builder.engines.network import Export, Network
from tritonbuild.builder.graph.guards import Guard
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case
from tritonbuild.parity.gate import Gate
from tritonbuild.repository.signature import BATCH


def guard_notes(kept: Sequence[Guard]) -> Iterator[str]:
    for site in dict.fromkeys(guard.site for guard in kept if guard.site):
        yield f"the tracer froze a Python value at {site}, so a call that takes the other branch gets an error"
    for about in dict.fromkeys(guard.about for guard in kept if not guard.site):
        yield f"as in the source, a call gets an error if {about}"


def guard_warnings(export: Export, kept: Sequence[Guard], accepted: Sequence[Case]) -> Iterator[str]:
    """`accepted` are the probes that the source rejects and the export answers."""
    if unguarded := [site for site in export.frozen_at if all(guard.site != site for guard in kept)]:
        yield (
            f"the tracer froze a Python value at {'; '.join(unguarded[:3])}. No probe got a different answer, but an "
            'input that gives another value there may. Use tensor operations, or pass format="python"'
        )
    if accepted:
        more = f", and to {len(accepted) - 1} more like it" if len(accepted) > 1 else ""
        yield (
            f"the source rejects {accepted[0]}, and the export gives an answer to it{more}. Check such input before "
            'you call the model, or pass format="python"'
        )


def fixed_axes(network: Network, gate: Gate, axes: Axes) -> Iterator[str]:
    """The axes that are served at one size, though a user would expect them to vary. `axes` are the export's."""
    example = gate.examples[0].inputs
    if axes != gate.axes:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in example.items())
        yield (
            f"the batch size is fixed, so the model takes only calls like {shapes}: no export was right at other "
            "sizes. Replace Python loops over rows with tensor operations, give examples of several sizes if "
            'the inputs vary separately, or pass format="python"'
        )
    elif BATCH not in axes.names and any(array.ndim for array in example.values()):
        fix = (
            "Export it again with that axis dynamic" if network.declared else "Give examples of several sizes"
        )
        yield f"the batch size is fixed, since the source took no other. {fix}"
    if network.declared is not None:
        return
    for places in _sequences(gate):
        longer = dict(example)
        for name, axis in places:
            longer[name] = np.take(example[name], range(example[name].shape[axis] + 1), axis, mode="wrap")
        if gate.prober.accepts(longer):
            name, axis = places[0]
            dynamic = {name: {axis: "length"} for name, axis in places}
            yield (
                f"axis {axis} of input '{name}' is fixed at {example[name].shape[axis]}, as in the examples, though "
                f"the source takes other sizes. If it should vary, give examples of several sizes or pass "
                f"dynamic={dynamic}"
            )


def _sequences(gate: Gate) -> list[list[tuple[str, int]]]:
    """The fixed axes that usually count steps, tokens or items, in groups of equal size."""
    groups: dict[int, list[tuple[str, int]]] = {}
    for name, array in gate.examples[0].inputs.items():
        is_sequence = array.ndim == 3 or (array.ndim == 2 and array.dtype.kind != "f")
        for axis, label in enumerate(gate.axes.labels[name][: 1 + is_sequence]):
            if label is None and (axis or BATCH in gate.axes.names):
                groups.setdefault(array.shape[axis], []).append((name, axis))
    return list(groups.values())
