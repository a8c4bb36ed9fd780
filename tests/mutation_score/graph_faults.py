"""Faults to inject into an ONNX graph. Each function changes a `Graph` at a random place and describes the change."""

import numpy as np
import onnx
from onnx.numpy_helper import to_array

from mutation_score.changes import NotApplicable, another_number, pick, pick_two
from mutation_score.graph import attribute, describe, set_attribute, store

_SIMILAR_OPERATORS = {
    "Abs": ("Relu", "Identity"),
    "Add": ("Sub", "Mul", "Max"),
    "And": ("Or",),
    "ArgMax": ("ArgMin",),
    "ArgMin": ("ArgMax",),
    "AveragePool": ("MaxPool",),
    "Div": ("Mul",),
    "Elu": ("Relu", "Selu"),
    "Erf": ("Tanh",),
    "Exp": ("Softplus",),
    "Floor": ("Round", "Ceil"),
    "GlobalAveragePool": ("GlobalMaxPool",),
    "GlobalMaxPool": ("GlobalAveragePool",),
    "Greater": ("GreaterOrEqual", "Less"),
    "GreaterOrEqual": ("Greater", "Less"),
    "HardSigmoid": ("Sigmoid",),
    "HardSwish": ("Relu", "Mish"),
    "LeakyRelu": ("Relu", "Elu"),
    "Less": ("LessOrEqual", "Greater"),
    "Log": ("Sqrt",),
    "LogSoftmax": ("Softmax",),
    "Max": ("Min",),
    "Min": ("Max",),
    "Mul": ("Add",),
    "Neg": ("Identity", "Abs"),
    "Not": ("Identity",),
    "Reciprocal": ("Identity",),
    "ReduceL2": ("ReduceL1",),
    "ReduceMax": ("ReduceMean", "ReduceMin"),
    "ReduceMean": ("ReduceSum", "ReduceMax"),
    "ReduceMin": ("ReduceMean",),
    "ReduceSum": ("ReduceMean", "ReduceL1"),
    "ReduceSumSquare": ("ReduceL1", "ReduceL2"),
    "Relu": ("LeakyRelu", "Identity", "Softplus", "HardSwish"),
    "Round": ("Floor", "Ceil"),
    "Sigmoid": ("HardSigmoid", "Tanh"),
    "Sin": ("Cos",),
    "Softmax": ("LogSoftmax", "Hardmax"),
    "Softplus": ("Relu",),
    "Softsign": ("Tanh",),
    "Sqrt": ("Identity",),
    "Sub": ("Add",),
    "Tanh": ("Softsign", "Erf", "Sigmoid"),
}
_ORDERED = ("Sub", "Div", "Pow", "MatMul", "Concat", "Where", "Less", "Greater", "GreaterOrEqual")
_WITH_AXIS = ("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "TopK", "Concat", "Gather", "LayerNormalization")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_RESHAPING = ("Cast", "Not", "And", "Equal", "Unsqueeze", "Squeeze", "Reshape", "Expand", "Transpose")


def _changed_element(rng, name, tensor):
    array = to_array(tensor).copy()
    index = tuple(int(rng.integers(n)) for n in array.shape)
    old = array[index].item()
    if isinstance(old, bool) or not abs(old) < 2**31:  # A number this large stands for "no limit".
        raise NotApplicable
    new = another_number(rng, old)
    array[index] = np.array(new).astype(array.dtype)
    store(tensor, array)
    return f"'{name}'{list(index) or ''} is {new:.6g}, not {old:.6g}"


def scalar_constant(graph, rng):
    scalars = [(name, tensor) for name, tensor in graph.stored().items() if np.prod(tensor.dims) == 1]
    return _changed_element(rng, *pick(rng, scalars))


def float_attribute(graph, rng):
    places = [(n, a) for n in graph.all_nodes() for a in n.attribute if a.type == onnx.AttributeProto.FLOAT]
    node, found = pick(rng, places)
    old = found.f
    found.f = old * 1000 if found.name == "epsilon" else another_number(rng, old)
    return f"{found.name} of {describe(node)} is {found.f:.6g}, not {old:.6g}"


def _weights(graph):
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    return [(n, t) for n, t in graph.stored().items() if np.prod(t.dims) > 1 and t.data_type in floats]


def one_weight(graph, rng):
    return _changed_element(rng, *pick(rng, _weights(graph)))


def scaled_weights(graph, rng):
    name, tensor = pick(rng, _weights(graph))
    array = to_array(tensor).copy()
    row, factor = int(rng.integers(len(array))), pick(rng, (0.0, 0.95, 1.03, 1.2))
    array[row] *= factor
    store(tensor, array)
    return f"'{name}'[{row}] is multiplied by {factor}"


def rounded_weights(graph, rng):
    name, tensor = pick(rng, _weights(graph))
    array, levels = to_array(tensor), pick(rng, (7, 31, 127))
    step = np.abs(array).max() / levels
    if not 0 < step < np.inf:
        raise NotApplicable
    store(tensor, (np.round(array / step) * step).astype(array.dtype))
    return f"'{name}' is rounded to {levels} levels"


def other_operator(graph, rng):
    node = pick(rng, (node for node in graph.all_nodes() if node.op_type in _SIMILAR_OPERATORS))
    before = describe(node)
    node.op_type = pick(rng, _SIMILAR_OPERATORS[node.op_type])
    known = onnx.defs.get_schema(node.op_type).attributes
    for index in reversed([i for i, own in enumerate(node.attribute) if own.name not in known]):
        del node.attribute[index]
    return f"{before} is {node.op_type}"


def dropped_clip(graph, rng):
    node = pick(rng, graph.nodes("Clip"))
    side = pick(rng, (index for index, name in enumerate(node.input) if index and name))
    node.input[side] = ""
    return f"{describe(node)} has no {'lower' if side == 1 else 'upper'} limit"


def _another_axis(graph, rng, node, axis):
    if node.input[0] not in graph.example:
        raise NotApplicable
    rank = graph.example[node.input[0]].ndim
    return pick(rng, (other for other in range(rank) if other != axis % rank))


def axis_attribute(graph, rng):
    node = pick(rng, graph.nodes(*_WITH_AXIS))
    old = attribute(node, "axis", 0 if node.op_type in ("Gather", "ArgMax", "ArgMin") else -1)
    new = _another_axis(graph, rng, node, old)
    set_attribute(node, "axis", new)
    return f"{describe(node)} works on axis {new}, not {old}"


def axis_input(graph, rng):
    stored = graph.stored()
    takers = [n for n in graph.nodes() if n.op_type.startswith("Reduce") or n.op_type == "CumSum"]
    node = pick(rng, (n for n in takers if len(n.input) > 1 and n.input[1] in stored))
    old = to_array(stored[node.input[1]])
    new = old.copy()
    new.flat[0] = _another_axis(graph, rng, node, old.flat[0])
    node.input[1] = graph.constant(new)
    return f"{describe(node)} works on axes {new.tolist()}, not {old.tolist()}"


def other_permutation(graph, rng):
    node = pick(rng, (node for node in graph.nodes("Transpose") if attribute(node, "perm")))
    order = attribute(node, "perm")
    first, second = pick_two(rng, range(len(order)))
    order[first], order[second] = order[second], order[first]
    set_attribute(node, "perm", order)
    return f"{describe(node)} has the order {order}"


def transposed_weights(graph, rng):
    square = [(n, t) for n, t in _weights(graph) if len(t.dims) > 1 and t.dims[-1] == t.dims[-2] > 1]
    name, tensor = pick(rng, square)
    store(tensor, to_array(tensor).swapaxes(-1, -2))
    return f"the last two axes of '{name}' are exchanged"


def _alike(graph, rng, names):
    first, second = pick_two(rng, names)
    one, other = graph.example[first], graph.example[second]
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        raise NotApplicable
    return {first: second, second: first}


def swapped_graph_inputs(graph, rng):
    swap = _alike(graph, rng, graph.inputs)
    for node in graph.all_nodes():
        node.input[:] = [swap.get(name, name) for name in node.input]
    return f"the inputs {' and '.join(swap)} are swapped"


def swapped_operands(graph, rng):
    node = pick(rng, graph.nodes(*_ORDERED))
    if node.op_type == "Div" and graph.example[node.output[0]].dtype.kind != "f":
        raise NotApplicable  # An integer division by zero can crash the process.
    first, second = pick_two(rng, range(node.op_type == "Where", len(node.input)))
    node.input[first], node.input[second] = node.input[second], node.input[first]
    return f"operands {first} and {second} of {describe(node)} are swapped"


def _swapped_columns(graph, rng, names):
    name = pick(rng, (name for name in names if graph.example[name].ndim > 1))
    axis = pick(rng, (a for a in range(1, graph.example[name].ndim) if a not in graph.dynamic_axes(name)))
    order = list(range(graph.example[name].shape[axis]))
    first, second = pick_two(rng, order)
    order[first], order[second] = second, first
    graph.rewrite(name, lambda value: graph.add("Gather", value, graph.constant(order), axis=axis))
    return f"positions {first} and {second} on axis {axis} of '{name}' are swapped"


def swapped_input_columns(graph, rng):
    return _swapped_columns(graph, rng, graph.inputs)


def swapped_output_columns(graph, rng):
    return _swapped_columns(graph, rng, graph.outputs)


def swapped_graph_outputs(graph, rng):
    swap = _alike(graph, rng, graph.outputs)
    for node in graph.all_nodes():
        node.input[:] = [swap.get(name, name) for name in node.input]
        node.output[:] = [swap.get(name, name) for name in node.output]
    return f"the outputs {' and '.join(swap)} are swapped"


def swapped_split_outputs(graph, rng):
    node = pick(rng, graph.nodes("Split"))
    swap = _alike(graph, rng, node.output)
    node.output[:] = [swap.get(name, name) for name in node.output]
    return f"the results {' and '.join(swap)} of a Split are swapped"


def _masks(graph):
    """Return the name of each mask, with the value that it has at unmasked positions."""
    masks = {name: 1 for name in graph.inputs if name == "mask"}
    for node in graph.nodes("IsNaN"):
        masks[node.output[0]] = False
    for node in graph.nodes(*_COMPARISONS):
        name = node.output[0]
        on_integers = all(graph.example[i].dtype.kind == "i" for i in node.input if i in graph.example)
        if on_integers and any(axis > 0 for axis in graph.dynamic_axes(name)):
            masks[name] = graph.traces[0][name].flat[0]  # The first position is never padding.
    return masks


def _from_masks(graph):
    """Return the names of the masks, and of the values that are casts or reshapes of a mask."""
    names = set(_masks(graph))
    for node in graph.nodes(*_RESHAPING):
        if node.input[0] in names:
            names.add(node.output[0])
    return names


def dropped_mask(graph, rng):
    name, unmasked = pick(rng, _masks(graph).items())
    dtype = graph.example[name].dtype
    graph.rewrite(name, lambda value: graph.filled_like(value, unmasked, dtype))
    return f"the mask '{name}' hides nothing"


def mask_dropped_once(graph, rng):
    masks = _from_masks(graph)
    readers = [node for node in graph.nodes() if node.op_type not in (*_RESHAPING, "Shape")]
    node, index = pick(rng, ((n, i) for n in readers for i, name in enumerate(n.input) if name in masks))
    name = node.input[index]
    values, counts = np.unique(graph.traces[0][name], return_counts=True)
    node.input[index] = graph.filled_like(name, values[counts.argmax()], values.dtype)
    return f"{describe(node)} ignores the mask '{name}'"


def frozen_branch(graph, rng):
    masks = _from_masks(graph)
    node = pick(rng, (node for node in graph.nodes("Where", "If") if node.input[0] not in masks))
    taken = pick(rng, (True, False))
    node.input[0] = graph.filled_like(node.input[0], taken, bool)
    return f"the condition of {describe(node)} is always {taken}"


def frozen_maximum(graph, rng):
    """Always select the same operand, as a tracer does when a model calls Python's `max` or `abs`."""
    node = pick(rng, graph.nodes("Max", "Min", "Abs"))
    kept = pick(rng, list(node.input))
    description = f"{describe(node)} always returns '{kept}'"
    graph.rewrite(node.output[0], lambda value: graph.add("Expand", kept, graph.add("Shape", value)))
    return description


def frozen_size(graph, rng):
    node = pick(rng, graph.nodes("Shape", "Size"))
    name = node.output[0]
    graph.rewrite(name, lambda value: graph.constant(graph.example[name]))
    return f"the shape '{name}' is always {graph.example[name].tolist()}"


def frozen_divisor(graph, rng):
    node = pick(rng, (n for n in graph.nodes("ReduceMean") if graph.dynamic_axes(n.input[0])[1:]))
    source, name = node.input[0], node.output[0]
    axis = graph.dynamic_axes(source)[1]
    size = graph.example[source].shape[axis]

    def rescaled(mean):
        length = graph.add("CastLike", graph.length(source, axis), mean)
        return graph.add(
            "Mul", mean, graph.add("Div", length, graph.constant(size, graph.example[name].dtype))
        )

    graph.rewrite(name, rescaled)
    return f"the mean '{name}' always divides by {size}"


def _dynamic_place(graph, rng):
    """Pick a value with a dynamic axis. Return its name, the axis, and the size of that axis in the example.

    A sequence axis is preferred to the batch axis.
    """
    name = pick(rng, (name for name in [*graph.inputs, *graph.computed()] if graph.dynamic_axes(name)))
    axis = graph.dynamic_axes(name)[-1]
    return name, axis, graph.example[name].shape[axis]


def unrolled_loop(graph, rng):
    name, axis, size = _dynamic_place(graph, rng)

    def repeated(value):
        positions = graph.add("Min", graph.positions(value, axis), graph.constant(size - 1))
        return graph.add("Gather", value, positions, axis=axis)

    graph.rewrite(name, repeated)
    return f"'{name}' repeats itself after {size} positions on axis {axis}"


def cut_short(graph, rng):
    name, axis, size = _dynamic_place(graph, rng)
    graph.rewrite(
        name, lambda value: graph.add("Slice", value, *(graph.constant([n]) for n in (0, size, axis)))
    )
    return f"'{name}' is cut to {size} positions on axis {axis}"


def reordered_rows(graph, rng):
    name = pick(rng, filter(graph.has_rows, graph.computed()))
    how = pick(rng, ("are reversed", "are shifted by one", "repeat after 8", "end with the first"))

    def reordered(value):
        rows, one = graph.positions(value, 0), graph.constant(1)
        last = graph.add("Sub", graph.length(value, 0), one)
        if how == "are reversed":
            order = graph.add("Sub", last, rows)
        elif how == "are shifted by one":
            order = graph.add("Sub", rows, one)
        elif how == "repeat after 8":
            order = graph.add("Mod", rows, graph.constant(8))
        else:
            order = graph.add("Mod", rows, graph.add("Max", last, one))
        return graph.add("Gather", value, order, axis=0)

    graph.rewrite(name, reordered)
    return f"the rows of '{name}' {how}"


def leaking_rows(graph, rng):
    floats = {name: array for name, array in graph.computed().items() if array.dtype.kind == "f"}
    name, share = pick(rng, filter(graph.has_rows, floats)), pick(rng, (0.02, 0.05, 0.3))

    def blended(value):
        before = graph.add("Gather", value, graph.add("Sub", graph.positions(value, 0), graph.constant(1)))
        leak = graph.add("Mul", graph.add("Sub", before, value), graph.constant(share, floats[name].dtype))
        return graph.add("Add", value, leak)

    graph.rewrite(name, blended)
    return f"each row of '{name}' contains {share:.0%} of the previous row"


FAULTS = {
    "constant": (scalar_constant, scalar_constant, float_attribute),
    "weight": (one_weight, one_weight, scaled_weights, rounded_weights),
    "operator": (other_operator, other_operator, dropped_clip),
    "axis": (axis_attribute, axis_input, other_permutation, transposed_weights),
    "swapped inputs": (swapped_graph_inputs, swapped_operands, swapped_input_columns),
    "swapped outputs": (swapped_graph_outputs, swapped_split_outputs, swapped_output_columns),
    "frozen branch": (frozen_branch, frozen_branch, frozen_maximum),
    "frozen shape": (frozen_size, frozen_divisor, unrolled_loop, cut_short),
    "dropped mask": (dropped_mask, mask_dropped_once),
    "mixed rows": (reordered_rows, leaking_rows),
}
