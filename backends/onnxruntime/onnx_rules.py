"""What NVIDIA's ONNX Runtime backend demands of a config, and how it completes one.

A config is the JSON form of ModelConfig. Needs neither Triton nor ONNX Runtime, so the host applies the
same rules.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

DEFAULT_MAX_BATCH_SIZE = 4
# The host finds this in Triton's log, where the embedded backend has refused a config that NVIDIA's takes.
UNSUPPORTED = "the embedded server's ONNX backend does not support"


class GraphTensor(NamedTuple):
    """A tensor as the graph declares it. `data_type` is a config's name for it, and -1 is a dynamic axis."""

    data_type: str
    shape: tuple[int, ...]


class Graph(NamedTuple):
    """A graph's interface. `overridable` are weights that a request may replace."""

    inputs: dict[str, GraphTensor]
    outputs: dict[str, GraphTensor]
    overridable: dict[str, GraphTensor]


class Fault(NamedTuple):
    """`field` is the way to it in the config, such as ("input", 0, "dims")."""

    code: str
    field: tuple[Any, ...]
    message: str
    fix: str


def faults(config: dict[str, Any], graph: Graph) -> Iterator[str]:
    """Every reason for which NVIDIA's backend refuses to load this graph with this config."""
    return (f"{fault.message}. {fault.fix[:-1]}" for fault in located_faults(config, graph, ()))


def located_faults(config: dict[str, Any], graph: Graph, unshaped: Container[str]) -> Iterator[Fault]:
    """`unshaped` are the tensors whose shape only ONNX Runtime can tell."""
    batching = int(config.get("max_batch_size", 0)) > 0
    required = [tensor.get("name", "") for tensor in config.get("input", []) if not tensor.get("optional")]
    supplied = required + _generated_inputs(config)
    if len(supplied) != len(graph.inputs):
        message = (
            f"the config supplies {len(supplied)} required inputs ({', '.join(supplied)}), but the graph "
            f"takes {len(graph.inputs)} ({', '.join(graph.inputs)})"
        )
        yield Fault("graph-input-count", ("input",), message, "Declare each of the graph's inputs once.")
    for name in _generated_inputs(config):
        if name not in graph.inputs:
            message = f"the config has Triton generate the input '{name}', which the graph does not take"
            yield Fault("not-in-graph", (), message, "Remove it, or add it to the graph.")
    scattered = [name for rule in config.get("batch_output", []) for name in rule.get("target_name", [])]
    for side, known in (("input", {**graph.inputs, **graph.overridable}), ("output", graph.outputs)):
        for index, tensor in enumerate(config.get(side, [])):
            name = tensor.get("name", "")
            if tensor.get("optional") and batching:
                message = f"input '{name}' is optional, which needs max_batch_size: 0"
                fix = "Make it required, or turn batching off."
                yield Fault("optional-with-batching", (side, index, "optional"), message, fix)
            compare_shape = name not in unshaped and (side == "input" or name not in scattered)
            for code, key, message, fix in _tensor_faults(side, tensor, known, batching, compare_shape):
                yield Fault(code, (side, index, key), f"{side} '{name}' {message}", fix)


def complete(config: dict[str, Any], graph: Graph) -> dict[str, Any]:
    """The `max_batch_size`, `input` and `output` that auto-completion gives a partial config."""
    size = int(config.get("max_batch_size", 0))
    given = {side: config.get(side, []) for side in ("input", "output")}
    tensors = {"input": graph.inputs, "output": graph.outputs}
    can_batch = all(t.shape[:1] == (-1,) for side in tensors.values() for t in side.values())
    # A tensor whose dims are as many as the graph's shows that the author meant no batch axis.
    spelled_out = any(
        t.get("name") in tensors[side] and len(t.get("dims", [])) == len(tensors[side][t["name"]].shape)
        for side in given
        for t in given[side]
    )
    if size == 0 and can_batch and not spelled_out:
        size = DEFAULT_MAX_BATCH_SIZE
    completed: dict[str, Any] = {"max_batch_size": size}
    for side, found in tensors.items():
        completed[side] = []
        for name, tensor in found.items():
            dims = list(tensor.shape[1:] if size else tensor.shape)
            entry: dict[str, Any] = {"name": name, "data_type": tensor.data_type, "dims": dims or [1]}
            if size and not dims:
                entry["reshape"] = {"shape": []}
            completed[side].append(entry)
    return completed


def _generated_inputs(config: dict[str, Any]) -> list[str]:
    sequence = config.get("sequence_batching", {})
    return [
        *(name for rule in config.get("batch_input", []) for name in rule.get("target_name", [])),
        *(control.get("name", "") for control in sequence.get("control_input", [])),
        *(state.get("input_name", "") for state in sequence.get("state", [])),
    ]


def _tensor_faults(
    side: str, tensor: dict[str, Any], known: dict[str, GraphTensor], batching: bool, compare_shape: bool
) -> Iterator[tuple[str, str, str, str]]:
    """The code, the field at fault, what is wrong with it, and the fix."""
    actual = known.get(tensor.get("name", ""))
    if actual is None:
        message = f"is not in the graph, whose {side}s are: {', '.join(known)}"
        yield "not-in-graph", "name", message, "Use the graph's name."
        return
    if tensor.get("data_type") != actual.data_type:
        message = f"is {tensor.get('data_type')} in the config, but {actual.data_type} in the graph"
        yield "graph-type-mismatch", "data_type", message, f"Write `data_type: {actual.data_type}`."
    if not compare_shape:
        return
    key = "reshape" if "reshape" in tensor else "dims"
    sizes = tensor["reshape"].get("shape", []) if key == "reshape" else tensor.get("dims", [])
    dims = [int(size) for size in sizes]
    shape = list(actual.shape)
    if tensor.get("allow_ragged_batch"):
        if shape != [-1]:
            message = f"is ragged, so the graph must give it shape [-1], not {shape}"
            yield "graph-not-ragged", "allow_ragged_batch", message, "Remove that, or export it flat."
    elif not shape:
        if any(size != 1 for size in dims):
            message = f"is a scalar in the graph, so its dims must be [1], not {dims}"
            yield "graph-shape-mismatch", key, message, "Write `dims: [1]`."
    elif batching and shape[0] != -1:
        message = f"has shape {shape} in the graph, and batching needs a dynamic first axis"
        yield "fixed-batch-axis", key, message, "Set max_batch_size: 0, or export with a dynamic batch axis."
    else:
        wanted = shape[1:] if batching else shape
        # A config may fix an input's dynamic axis, but it must repeat an output's axes exactly.
        free = -1 if side == "input" else None
        if len(dims) != len(wanted) or any(w not in (d, free) for d, w in zip(dims, wanted)):
            without = " without the batch axis" if batching else ""
            fix = f"Write `dims: {wanted}`." if wanted else "Write `dims: [1]` and `reshape { shape: [] }`."
            message = f"has dims {dims} in the config, but the graph's shape{without} is {wanted}"
            yield "graph-shape-mismatch", key, message, fix
