"""Faults to inject into a spec's code. Each function changes a `Code` at a random place and describes the change."""

import ast
import copy

import numpy as np

from mutation_score.changes import NotApplicable, another_number, pick, pick_two
from mutation_score.oracle import run_spec

_OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.In: ast.NotIn,
}
_FUNCTIONS = {
    "sum": "mean",
    "mean": "max",
    "max": "min",
    "min": "max",
    "maximum": "minimum",
    "argmin": "argmax",
    "exp": "exp2",
    "sqrt": "cbrt",
    "round": "int",
    "lower": "strip",
    "isalpha": "isalnum",
    "nanmean": "nanmedian",
}


class Code:
    """A function that is being changed, together with one example and one held-out request that has many rows."""

    def __init__(self, text, example, call):
        self.tree = ast.parse(text)
        self.example, self.call = example, call

    def nodes(self, *types):
        return [node for node in ast.walk(self.tree) if isinstance(node, types)]

    def calls(self, *names):
        return [node for node in self.nodes(ast.Call) if _called(node) in names]

    def replace(self, node, text):
        """Replace `node` with the expression `text`, and return a description of the change."""
        self.tree = _replaced(self.tree, node, text)
        return f"line {node.lineno}: `{ast.unparse(node)}` is `{text}`"

    def change(self, node, edit):
        """Replace `node` by a copy that `edit` has changed."""
        changed = copy.deepcopy(node)
        edit(changed)
        return self.replace(node, ast.unparse(changed))

    def value(self, node, call):
        """Return the first value that the expression `node` evaluates to when the function runs on this request."""
        seen = []

        def record(value):
            seen.append(value)
            return value

        tree, own = copy.deepcopy((self.tree, node))
        run_spec(ast.unparse(_replaced(tree, own, f"record({ast.unparse(node)})")), [call], record=record)
        if not seen:
            raise NotApplicable
        return seen[0]

    def finished(self):
        return ast.unparse(self.tree)


def _replaced(tree, old, text):
    class Replacer(ast.NodeTransformer):
        def visit(self, node):
            return ast.parse(text, mode="eval").body if node is old else self.generic_visit(node)

    return Replacer().visit(tree)


def _called(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _numbers(*roots):
    found = (node for root in roots for node in ast.walk(root) if isinstance(node, ast.Constant))
    return [node for node in found if type(node.value) in (int, float)]


def _table_entries(code):
    """Return the numbers in lists and dicts that contain only literals. These are the weights of a spec."""
    tables = [
        n for n in code.nodes(ast.List, ast.Dict) if not any(isinstance(p, ast.Name) for p in ast.walk(n))
    ]
    return list(dict.fromkeys(_numbers(*tables)))


def _axis_arguments(code):
    return [keyword.value for keyword in code.nodes(ast.keyword) if keyword.arg == "axis"]


def _changed_number(code, rng, node):
    return f"{code.replace(node, repr(another_number(rng, node.value)))} (column {node.col_offset})"


def constant(code, rng):
    others = {*_table_entries(code), *_numbers(*_axis_arguments(code))}
    return _changed_number(code, rng, pick(rng, (n for n in _numbers(code.tree) if n not in others)))


def weight(code, rng):
    return _changed_number(code, rng, pick(rng, _table_entries(code)))


def other_operator(code, rng):
    node = pick(rng, (n for n in code.nodes(ast.BinOp, ast.BoolOp) if type(n.op) in _OPERATORS))
    return code.change(node, lambda new: setattr(new, "op", _OPERATORS[type(node.op)]()))


def other_comparison(code, rng):
    node = pick(rng, (n for n in code.nodes(ast.Compare) if type(n.ops[0]) in _OPERATORS))
    return code.change(
        node, lambda new: setattr(new, "ops", [_OPERATORS[type(node.ops[0])](), *node.ops[1:]])
    )


def other_function(code, rng):
    node = pick(rng, code.calls(*_FUNCTIONS))
    field = "attr" if isinstance(node.func, ast.Attribute) else "id"
    return code.change(node, lambda new: setattr(new.func, field, _FUNCTIONS[_called(node)]))


def other_axis(code, rng):
    node = pick(rng, _axis_arguments(code))
    others = ("(0, 1)", "(0, 2)") if isinstance(node, ast.Tuple) else ("0", "1", "None")
    return f"the axis in {code.replace(node, pick(rng, others))} (column {node.col_offset})"


def dropped_transpose(code, rng):
    node = pick(rng, (node for node in code.nodes(ast.Attribute) if node.attr == "T"))
    return code.replace(node, ast.unparse(node.value))


def swapped_operands(code, rng):
    node = pick(rng, (n for n in code.nodes(ast.BinOp) if isinstance(n.op, ast.Sub | ast.Div)))
    return code.replace(node, ast.unparse(ast.BinOp(node.right, node.op, node.left)))


def swapped_fields(code, rng):
    keys = [node.slice for node in code.nodes(ast.Subscript) if isinstance(node.slice, ast.Constant)]
    first, second = pick_two(rng, sorted({key.value for key in keys if isinstance(key.value, str)}))
    for key in keys:
        key.value = {first: second, second: first}.get(key.value, key.value)
    return f"the fields {first} and {second} are swapped"


def swapped_results(code, rng):
    groups = [node.values for node in code.nodes(ast.Dict) if not isinstance(node.values[0], ast.Constant)]
    groups += [call.args[0].elts for call in code.calls("stack")]
    results = pick(rng, groups)
    first, second = pick_two(rng, range(len(results)))
    results[first], results[second] = results[second], results[first]
    return f"the results `{ast.unparse(results[second])}` and `{ast.unparse(results[first])}` are swapped"


def frozen_test(code, rng):
    return code.replace(pick(rng, code.nodes(ast.If, ast.IfExp)).test, pick(rng, ("True", "False")))


def frozen_where(code, rng):
    test = pick(rng, (call.args[0] for call in code.calls("where") if isinstance(call.args[0], ast.Compare)))
    return code.replace(test, f"np.full(np.shape({ast.unparse(test)}), {pick(rng, (True, False))})")


def frozen_size(code, rng):
    shapes = [node for node in code.nodes(ast.Subscript) if getattr(node.value, "attr", None) == "shape"]
    node = pick(rng, [*shapes, *code.calls("len")])
    return f"{code.replace(node, str(code.value(node, code.example)))} (column {node.col_offset})"


def dropped_mask(code, rng):
    node = pick(rng, (n for n in code.nodes(ast.Name) if n.id == "mask" and isinstance(n.ctx, ast.Load)))
    return f"{code.replace(node, 'np.ones_like(mask)')} (column {node.col_offset})"


def dropped_filter(code, rng):
    return code.replace(pick(rng, (test for n in code.nodes(ast.comprehension) for test in n.ifs)), "True")


def unmasked_gaps(code, rng):
    node = pick(rng, code.calls("nanmean", "nanmax", "fillna"))
    if _called(node) == "fillna":
        return code.replace(node, ast.unparse(node.func.value))
    return code.change(node, lambda new: setattr(new.func, "attr", _called(node).removeprefix("nan")))


def mixed_rows(code, rng):
    places = [n.value for n in code.nodes(ast.Assign)] + [
        n.iter for n in code.nodes(ast.For, ast.comprehension)
    ]
    node = pick(rng, places)
    value, text = code.value(node, code.call), ast.unparse(node)
    rows = len(next(iter(code.call.values())))
    if not hasattr(value, "__len__") or isinstance(value, str | dict | set | tuple) or len(value) != rows:
        raise NotApplicable
    forms = ["[*({0})[1:], ({0})[0]]", "({0})[::-1]", "[*({0})[:-1], ({0})[0]]"]
    if not isinstance(value, list):
        forms = ["np.roll({0}, 1, 0)", "np.flip({0}, 0)"]
        if np.asarray(value).dtype.kind == "f":
            forms += ["0.95 * ({0}) + 0.05 * np.mean({0}, 0)"] * 2
    return code.replace(node, pick(rng, forms).format(text))


FAULTS = {
    "constant": (constant,),
    "weight": (weight,),
    "operator": (other_operator, other_comparison, other_function),
    "axis": (other_axis, dropped_transpose),
    "swapped inputs": (swapped_operands, swapped_fields),
    "swapped outputs": (swapped_results,),
    "frozen branch": (frozen_test, frozen_where),
    "frozen shape": (frozen_size,),
    "dropped mask": (dropped_mask, dropped_filter, unmasked_gaps),
    "mixed rows": (mixed_rows,),
}
