"""An example for a source that declares its inputs, where the user gave none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tritonbuild.errors import BuildError
from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, Tensors
from tritonbuild.repository.signature import TensorSpec

MADE_UP = "no examples were given, so the proof rests on made-up inputs"


def made_up_example(run: Run, inputs: Sequence[TensorSpec], description: str) -> Tensors:
    """An input that the source runs on. Convolutions need their dynamic axes to be large enough."""
    failure = None
    for length in (8, 64, 224):
        rng = np.random.default_rng(0)
        example = {spec.name: _made_up(spec, length, rng) for spec in inputs}
        try:
            run(example)
        except Exception as error:
            failure = error
        else:
            return example
    raise BuildError(f"{description} does not run on made-up inputs, so give it examples. It says: {failure}")


def _made_up(spec: TensorSpec, length: int, rng: np.random.Generator) -> Any:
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
