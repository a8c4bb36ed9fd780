"""An editable copy of an ONNX graph, with the operations that are used to inject a fault into it."""

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """A model that is being changed, together with the values that it computed before the change.

    Attributes:
        example: Every value in the original graph for the largest example, which is the one an exporter would trace.
        traces: The same values for several held-out requests of different sizes. The first has the most rows.
    """

    def __init__(self, model, example, traces):
        self.model = copy.deepcopy(model)
        self.example, self.traces = example, traces
        self.main = self.model.graph
        self.inputs = [value.name for value in self.main.input]
        self.outputs = [value.name for value in self.main.output]
        self._added = 0
        del self.main.value_info[:]  # A fault may change the shapes.

    def nodes(self, *operators):
        """Return the main graph's nodes with these operator types, or all of its nodes if no type is given."""
        return [node for node in self.main.node if not operators or node.op_type in operators]

    def all_nodes(self):
        """Return all nodes, including the nodes inside branches and loops."""
        return [node for graph in _graphs(self.main) for node in graph.node]

    def stored(self):
        """Return the tensors of the initializers and Constant nodes, by name."""
        found = {tensor.name: tensor for graph in _graphs(self.main) for tensor in graph.initializer}
        for node in self.all_nodes():
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                found[node.output[0]] = node.attribute[0].t
        return found

    def computed(self):
        """Return the arrays that the main graph's nodes compute, by name."""
        names = [
            name for node in self.main.node if node.op_type != "Constant" for name in node.output if name
        ]
        return {name: self.example[name] for name in names if isinstance(self.example[name], np.ndarray)}

    def sizes(self, name, axis):
        return [trace[name].shape[axis] for trace in self.traces]

    def dynamic_axes(self, name):
        return [axis for axis in range(self.example[name].ndim) if len(set(self.sizes(name, axis))) > 1]

    def has_rows(self, name):
        return self.example[name].ndim > 0 and self.sizes(name, 0) == self.sizes(self.inputs[0], 0)

    def constant(self, value, dtype=None):
        name = self._fresh_name()
        self.main.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def add(self, operator, *inputs, **attributes):
        """Append a node and return the name of its output. `finished` sorts the nodes later."""
        name = self._fresh_name()
        self.main.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def filled_like(self, name, value, dtype):
        return self.add("Expand", self.constant(value, dtype), self.add("Shape", name))

    def length(self, name, axis):
        return self.add("Gather", self.add("Shape", name), self.constant(axis))

    def positions(self, name, axis):
        return self.add("Range", self.constant(0), self.length(name, axis), self.constant(1))

    def rewrite(self, name, change):
        """Make every consumer of the value `name` read a changed value instead.

        `change` receives the name of the original value, and returns the name of its replacement.
        """
        if name in self.inputs:
            readers = [(n, i) for n in self.all_nodes() for i, own in enumerate(n.input) if own == name]
            changed = change(name)
            for node, index in readers:
                node.input[index] = changed
            return
        producer = next(node for node in self.main.node if name in node.output)
        original = self._fresh_name()
        producer.output[list(producer.output).index(name)] = original
        self.main.node.append(helper.make_node("Identity", [change(original)], [name]))

    def finished(self):
        """Return the model with its nodes in topological order."""
        producers = {name: index for index, node in enumerate(self.main.node) for name in node.output if name}
        ordered = {}

        def place(index):
            if index not in ordered:
                node = self.main.node[index]
                inner = [n for graph in _subgraphs(node) for g in _graphs(graph) for n in g.node]
                for name in (name for reader in (node, *inner) for name in reader.input):
                    if name in producers:
                        place(producers[name])
                ordered[index] = copy.deepcopy(node)

        for index in range(len(self.main.node)):
            place(index)
        del self.main.node[:]
        self.main.node.extend(ordered.values())
        return self.model

    def _fresh_name(self):
        self._added += 1
        return f"added_{self._added}"


def describe(node):
    return f"{node.op_type} '{next(filter(None, node.output))}'"


def attribute(node, name, default=None):
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def set_attribute(node, name, value):
    for index in reversed([i for i, own in enumerate(node.attribute) if own.name == name]):
        del node.attribute[index]
    node.attribute.append(helper.make_attribute(name, value))


def store(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(np.array(array, order="C"), tensor.name))


def _subgraphs(node):
    return [own.g for own in node.attribute if own.type == onnx.AttributeProto.GRAPH]


def _graphs(graph):
    yield graph
    for node in graph.node:
        for inner in _subgraphs(node):
            yield from _graphs(inner)
