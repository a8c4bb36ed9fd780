"""Runs a TensorFlow model with simulated rounding differences in its operators. See `parity.rounding`."""

import functools
import logging
import re
from typing import Any

import numpy as np
import tensorflow as tf

from tritonbuild.builder.sources.tensorflow.export import FlatFunction, as_arrays, quietly, tensor_specs
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.rounding import TIE_BREAKER, Rounded, Rounding
from tritonbuild.repository.dtypes import FLOATS, Tensors, dtype_name

logger = logging.getLogger(__name__)

# These groups of operators are explained in `sources.pytorch.rounding`.
_INEXACT = re.compile(
    r".*MatMul.*|Einsum|.*Conv.*|FusedBatchNorm.*|.*Softmax|Sum|Cumsum|Prod|Mean|AvgPool.*|Resize.*|RealDiv|"
    r"Reciprocal|Pow|R?[Ss]qrt|Exp|Log|A?(Sin|Cos|Tan)h?|Erfc?|Sigmoid|Softplus|Arg(Max|Min)|TopKV2"
)
_ABSOLUTE = ("Sigmoid", "Softplus", "LogSoftmax", "Erfc")
_SATURATING = ("Tanh", "Erf", "Softmax")


def with_rounding_noise(flat: FlatFunction, sample: Tensors, axes: Axes) -> Rounded:
    @functools.cache
    def noisy() -> Any:
        try:
            return _noisy_function(flat, tensor_specs(sample, axes))
        except Exception:
            logger.debug(
                "The model cannot be frozen, so rounding differences are simulated only in its inputs",
                exc_info=True,
            )
            return None

    def rounded(inputs: Tensors, rounding: Rounding) -> Tensors:
        with quietly():
            if noisy() is None:
                return flat.run(inputs)
            arguments = (rounding.steps(), np.int64(rounding.seed), *(inputs[name] for name in sample))
            return as_arrays(noisy()(*map(tf.constant, arguments)))

    return rounded


def _noisy_function(flat: FlatFunction, specs: dict[str, Any]) -> Any:
    """Inline the model into one graph, since a SavedModel has nested functions, and add noise to its operators."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    names: list[str] = []

    def positional(*tensors: Any) -> list[Any]:
        outputs = flat(dict(zip(specs, tensors, strict=True)))
        names[:] = outputs
        return list(outputs.values())

    traced = tf.function(positional).get_concrete_function(*specs.values())
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)

    def noisy(steps: Any, seed: Any, *tensors: Any) -> dict[str, Any]:
        outputs = tf.graph_util.import_graph_def(
            frozen.graph.as_graph_def(),
            dict(zip((tensor.name for tensor in frozen.inputs), tensors, strict=True)),
            [tensor.name for tensor in frozen.outputs],
        )
        for number, operation in enumerate(list(tf.compat.v1.get_default_graph().get_operations())):
            if _INEXACT.fullmatch(operation.type) and operation.inputs[0].dtype.is_floating:
                dtype = dtype_name(np.dtype(operation.inputs[0].dtype.as_numpy_dtype))
                _add_noise(operation, steps[FLOATS.index(dtype)], seed, number)
        return dict(zip(names, outputs, strict=True))

    return tf.compat.v1.wrap_function(
        noisy, [tf.TensorSpec([len(FLOATS)], tf.float64), tf.TensorSpec((), tf.int64), *specs.values()]
    )


def _add_noise(operation: Any, step: Any, seed: Any, number: int) -> None:
    def perturbed(tensor: Any, size: Any, which: int) -> Any:
        own, shared = (
            tf.random.stateless_uniform(shape, [seed, 4 * number + which + part], -1, 1, tf.float64)
            for part, shape in enumerate((tf.shape(tensor), ()))
        )
        wide = tf.cast(tensor, tf.float64)
        shift = (own + tf.sign(shared) / 2) * step * size(tf.abs(wide))
        return tf.cast(tf.where(tf.math.is_finite(wide), wide + shift, wide), tensor.dtype)

    def relative(size: Any) -> Any:
        return size + 1e7 * TIE_BREAKER

    def unless_one(size: Any) -> Any:
        return size * tf.cast(tf.not_equal(size, 1), tf.float64)

    operation._update_input(
        0, perturbed(operation.inputs[0], relative if operation.type == "TopKV2" else unless_one, 0)
    )
    if operation.type in (*_ABSOLUTE, *_SATURATING):
        result = operation.outputs[0]
        users = result.consumers()
        blurred = perturbed(
            result, lambda size: (1 if operation.type in _ABSOLUTE else relative(size)) / 4, 2
        )
        for user in users:
            for index in [index for index, own in enumerate(user.inputs) if own is result]:
                user._update_input(index, blurred)
