"""The optimizer removes an operation that has no effect, but keeps one that has a very small effect."""

import onnx
import onnx_ir as ir
import pytest

from tritonbuild.builder.graph.optimize import optimize

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    ("operation", "number", "kept"),
    [
        ("Add(x, c)", 1e-9, True),
        ("Add(c, x)", 1e-30, True),
        ("Sub(x, c)", -1e-12, True),
        ("Add(x, square)", 1e-5, True),
        ("Mul(x, c)", 0.999999, True),
        ("Div(x, c)", 1.000001, True),
        ("Add(x, c)", 0.0, False),
        ("Mul(x, square)", 1.0, False),
    ],
)
def test_only_an_exactly_neutral_constant_is_dropped(operation, number, kept):
    model = ir.from_onnx_text(f"""
        <ir_version: 8, opset_import: ["" : 18]>
        test (float[n] x) => (float[n] y) {{
            wide = Constant<value = double {{{number}}}>()
            c = CastLike(wide, x)
            square = Mul(c, c)
            moved = {operation}
            y = Sqrt(moved)
        }}""")
    optimize(model)
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    assert [node.op_type for node in model.graph] == [operation[:3]] * kept + ["Sqrt"]
    assert [value.name for value in model.graph.inputs] == ["x"]
    constants = [value.const_value.numpy().item() for value in model.graph.initializers.values()]
    assert (
        constants == [pytest.approx(number**2 if "square" in operation else number, rel=1e-7, abs=0)] * kept
    )
