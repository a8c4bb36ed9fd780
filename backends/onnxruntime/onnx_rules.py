"""What NVIDIA's ONNX Runtime backend requires of a config, and how it auto-completes one.

A config here is the JSON form of ModelConfig. This module imports neither Triton nor ONNX Runtime, so that the host
can apply the same rules.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

DEFAULT_MAX_BATCH_SIZE = 4
# The host searches Triton's log for this text to detect that the embedded backend rejected a config that NVIDIA's
# backend accepts.
UNSUPPORTED = "the embedded server's ONNX backend does not support"


class GraphTensor(NamedTuple):
    """A tensor as the graph declares it. `data_type` is the name used in a config, and -1 is a dynamic axis."""

    data_type: str
    shape: tuple[int, ...]


class Graph(NamedTuple):
    """A graph's inputs and outputs. `overridable` are the initializers (weights) that a request may replace."""

    inputs: dict[str, GraphTensor]
    outputs: dict[str, GraphTensor]
    overridable: dict[str, GraphTensor]


class Fault(NamedTuple):
    """A mismatch between a config and a graph.

    `field` is the path to the config field, such as ("input", 0, "dims"). `message` is a clause without a final
    period, which callers embed in a sentence. `fix` is a full sentence.
    """

    code: str
    field: tuple[Any, ...]
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message}. {self.fix[:-1]}"


def faults(config: dict[str, Any], graph: Graph) -> Iterator[str]:
    """Yield every reason why NVIDIA's backend would reject this graph with this config, each with its fix."""
    return map(str, located_faults(config, graph, ()))


def located_faults(config: dict[str, Any], graph: Graph, unshaped: Container[str]) -> Iterator[Fault]:
    """Like `faults`, but with each problem's code and config field.

    `unshaped` are the tensors whose shape only ONNX Runtime can determine. Their shapes are not compared.
    """
    batching = int(config.get("max_batch_size", 0)) > 0
    required = [tensor.get("name", "") for tensor in config.get("input", []) if not tensor.get("optional")]
    supplied = required + _generated_inputs(config)
    if len(supplied) != len(graph.inputs):
        message = (
            f"the number of required inputs is {len(supplied)} in the config ({', '.join(supplied) or 'none'}), "
            f"but {len(graph.inputs)} in the graph ({', '.join(graph.inputs) or 'none'})"
        )
        yield Fault(
            "graph-input-count",
            ("input",),
            message,
            "Declare each of the graph's inputs exactly once, as a required input.",
        )
    yield from generated_faults(config, graph, unshaped)
    scattered = [name for rule in config.get("batch_output", []) for name in rule.get("target_name", [])]
    for side, known in (("input", {**graph.inputs, **graph.overridable}), ("output", graph.outputs)):
        for index, tensor in enumerate(config.get(side, [])):
            name = tensor.get("name", "")
            if tensor.get("optional") and batching:
                message = (
                    f"input '{name}' is optional, but the ONNX backend supports optional inputs only when "
                    "batching is off"
                )
                fix = "Remove `optional: true`, or turn batching off with `max_batch_size: 0`."
                yield Fault("optional-with-batching", (side, index, "optional"), message, fix)
            compare_shape = name not in unshaped and (side == "input" or name not in scattered)
            for code, key, message, fix in _tensor_problems(side, tensor, known, batching, compare_shape):
                yield Fault(code, (side, index, key), f"{side} '{name}' {message}", fix)


def generated_faults(config: dict[str, Any], graph: Graph, unshaped: Container[str]) -> Iterator[Fault]:
    """Yield the problems with the tensors that Triton itself passes to the graph, such as a sequence's state."""
    for name in _generated_inputs(config):
        if name not in graph.inputs:
            message = (
                f"the config tells Triton to generate the input '{name}', but the graph has no such input"
            )
            fix = f"Remove it from the config, or use one of the graph's inputs: {', '.join(graph.inputs)}."
            yield Fault("not-in-graph", (), message, fix)
    batcher, batching = config.get("sequence_batching", {}), int(config.get("max_batch_size", 0)) > 0
    for index, entry in enumerate(batcher.get("control_input", [])):
        name, at = entry.get("name", ""), ("sequence_batching", "control_input", index)
        for control in entry.get("control", []) if name in graph.inputs else ():
            yield from _control_faults(name, control, graph.inputs[name], batching, name not in unshaped, at)
    states = batcher.get("state", [])
    for index, state in enumerate(states):
        yield from _state_faults(state, graph, batching, unshaped, ("sequence_batching", "state", index))
    # Triton keeps the inputs and the outputs in two sorted maps, and pairs them by position.
    outputs = [
        output for _, output in sorted((s.get("input_name", ""), s.get("output_name", "")) for s in states)
    ]
    if outputs != sorted(outputs):
        inputs = sorted(state.get("input_name", "") for state in states)
        message = (
            "Triton pairs the inputs and outputs of several states in alphabetical order, so it would pass "
            f"{', '.join(sorted(outputs))} to {', '.join(inputs)}, and mix the states up"
        )
        fix = "Rename the tensors in the graph and the config, so that the outputs sort like their inputs."
        yield Fault("conflicting-fields", ("sequence_batching", "state"), message, fix)
    if states and config.get("model_warmup"):
        message = "the model has implicit state, which Triton cannot update in a warmup request"
        yield Fault("conflicting-fields", ("model_warmup",), message, "Remove the field `model_warmup`.")


def control_type(control: dict[str, Any]) -> str:
    """Return the `data_type` of the tensor that Triton generates for a sequence control."""
    given = [name for name in ("INT32", "FP32", "BOOL") if control.get(f"{name.lower()}_false_true")]
    return f"TYPE_{given[0]}" if given else control.get("data_type", "TYPE_INVALID")


def complete(config: dict[str, Any], graph: Graph) -> dict[str, Any]:
    """Return the `max_batch_size`, `input` and `output` that auto-completion adds to a partial config."""
    size = int(config.get("max_batch_size", 0))
    given = {side: config.get(side, []) for side in ("input", "output")}
    tensors = {"input": graph.inputs, "output": graph.outputs}
    can_batch = all(t.shape[:1] == (-1,) for side in tensors.values() for t in side.values())
    # If a tensor's dims have the same rank as in the graph, the config's author did not intend a batch axis.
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


def _control_faults(
    name: str,
    control: dict[str, Any],
    actual: GraphTensor,
    batching: bool,
    compare_shape: bool,
    at: tuple[Any, ...],
) -> Iterator[Fault]:
    if control_type(control) != actual.data_type:
        message = (
            f"control '{name}' is {control_type(control)} in the config, but {actual.data_type} in the graph"
        )
        yield Fault("graph-type-mismatch", at, message, "Give the control values of the graph's type.")
    if compare_shape and actual.shape[batching:] != (1,):
        wanted = "[batch, 1]" if batching else "[1]"
        message = (
            f"control input '{name}' has shape {list(actual.shape)} in the graph, but Triton sends {wanted}"
        )
        yield Fault(
            "graph-shape-mismatch", at, message, f"Export the model with shape {wanted} for this input."
        )


def _state_faults(
    state: dict[str, Any], graph: Graph, batching: bool, unshaped: Container[str], at: tuple[Any, ...]
) -> Iterator[Fault]:
    """NVIDIA's backend loads a model with these problems, but then fails in every sequence."""
    for side, known in (("input", graph.inputs), ("output", graph.outputs)):
        name = state.get(f"{side}_name", "")
        if side == "input" and name not in known:
            continue  # This is reported for all generated inputs alike.
        dims = [int(size) for size in state.get("dims", [])]
        shape = known[name].shape[batching:] if name in known else ()
        if len(dims) == len(shape):  # Either side may be dynamic where the other is fixed.
            dims = [own if -1 in (size, own) else size for size, own in zip(dims, shape)]
        tensor = {"name": name, "data_type": state.get("data_type"), "dims": dims}
        for code, key, message, fix in _tensor_problems(side, tensor, known, batching, name not in unshaped):
            field = f"{side}_name" if key == "name" else key
            yield Fault(code, (*at, field), f"state {side} '{name}' {message}", fix)


def _tensor_problems(
    side: str, tensor: dict[str, Any], known: dict[str, GraphTensor], batching: bool, compare_shape: bool
) -> Iterator[tuple[str, str, str, str]]:
    """Yield the code, the config field, the description and the fix for each problem with one tensor."""
    actual = known.get(tensor.get("name", ""))
    if actual is None:
        message = f"is not in the graph, whose {side}s are: {', '.join(known)}"
        yield "not-in-graph", "name", message, f"Change the name to that of one of the graph's {side}s."
        return
    if tensor.get("data_type") != actual.data_type:
        message = f"is {tensor.get('data_type')} in the config, but {actual.data_type} in the graph"
        yield "graph-type-mismatch", "data_type", message, f"Change it to `data_type: {actual.data_type}`."
    if not compare_shape:
        return
    key = "reshape" if "reshape" in tensor else "dims"
    sizes = tensor["reshape"].get("shape", []) if key == "reshape" else tensor.get("dims", [])
    dims = [int(size) for size in sizes]
    shape = list(actual.shape)
    # A `reshape` overrides `dims`, so correcting `dims` only helps once the `reshape` is removed.
    field = f"reshape {{ shape: {dims} }}" if key == "reshape" else f"dims: {dims}"
    drop_reshape = " and remove `reshape`" if key == "reshape" else ""
    if tensor.get("allow_ragged_batch"):
        if shape != [-1]:
            message = (
                f"sets `allow_ragged_batch`, which requires shape [-1] in the graph, but its shape is {shape}"
            )
            yield (
                "graph-not-ragged",
                "allow_ragged_batch",
                message,
                "Remove `allow_ragged_batch`, or export the model with this tensor flattened to one dynamic axis.",
            )
    elif not shape:
        if any(size != 1 for size in dims):
            message = f"is a scalar in the graph, but has `{field}` in the config"
            yield "graph-shape-mismatch", key, message, f"Change it to `dims: [1]`{drop_reshape}."
    elif batching and shape[0] != -1:
        message = f"has shape {shape} in the graph, but batching requires a dynamic first axis"
        yield (
            "fixed-batch-axis",
            key,
            message,
            "Turn batching off with `max_batch_size: 0`, or export the model with a dynamic batch axis.",
        )
    else:
        wanted = shape[1:] if batching else shape
        # A config may give an input's dynamic axis a fixed size, but an output's dims must match exactly.
        free = -1 if side == "input" else None
        if len(dims) != len(wanted) or any(w not in (d, free) for d, w in zip(dims, wanted)):
            without = " without the batch axis" if batching else ""
            if wanted:
                fix = f"Change it to `dims: {wanted}`{drop_reshape}."
            else:
                fix = "Change it to `dims: [1]` and `reshape { shape: [] }`."
            message = f"has `{field}` in the config, but the graph's shape{without} is {wanted}"
            yield "graph-shape-mismatch", key, message, fix
