"""Generates an example for a source model that declares its inputs, when the user gave none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tritonbuild.errors import BuildError
from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, Tensors
from tritonbuild.repository.signature import TensorSpec

NO_EXAMPLES_NOTE = "no examples were given, so the checks used only generated inputs"


def generate_example(run: Run, inputs: Sequence[TensorSpec], description: str) -> Tensors:
    """Return inputs that the model accepts. Tries several lengths, because convolutions need a minimum size."""
    failure = None
    for length in (8, 64, 224):
        rng = np.random.default_rng(0)
        example = {spec.name: _random_input(spec, length, rng) for spec in inputs}
        try:
            run(example)
        except Exception as error:
            failure = error
        else:
            return example
    raise BuildError(
        f"No examples were given, and {description} fails on generated inputs. Provide valid inputs with "
        f"`tb.build(examples=...)`. The model's error was: {failure}"
    )


def _random_input(spec: TensorSpec, length: int, rng: np.random.Generator) -> Any:
    if spec.shape[:1] == (-1,):
        spec = replace(spec, shape=(2, *spec.shape[1:]))
    shape = [length if size == -1 else size for size in spec.shape]
    if spec.dtype == "BYTES":
        return np.asarray(
            np.array([b"one", b"Two words", b"3"], dtype=object)[rng.integers(3, size=shape)], object
        )
    if "mask" in spec.name.lower() or not shape:
        return np.ones(shape, NUMPY_TYPES[spec.dtype])
    values = rng.random(shape) if spec.dtype in FLOATS else rng.integers(2, size=shape)
    return values.astype(NUMPY_TYPES[spec.dtype])
