"""Running an ONNX file in this process, with the same session code as the embedded runtime's ONNX backend."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tritonbuild._backends.onnxruntime.onnx_rules import GraphTensor
from tritonbuild._backends.onnxruntime.onnx_session import Session
from tritonbuild.builder.graph.onnx_graph import WEIGHTS_FILE, GraphError
from tritonbuild.host.memory import make_room
from tritonbuild.repository.dtypes import NUMPY_TYPES, Tensors, from_config_name
from tritonbuild.repository.signature import TensorSpec

_BFLOAT16 = NUMPY_TYPES["BF16"]


class OnnxRunner:
    """A callable that runs an ONNX file on a dict of input tensors, and returns a dict of output tensors."""

    def __init__(
        self, path: Path, parameters: Mapping[str, str] | None = None, gpu: int | None = None
    ) -> None:
        """`parameters` has the same meaning as the field `parameters` in a Triton model config."""
        config = {"parameters": {key: {"string_value": value} for key, value in (parameters or {}).items()}}
        make_room(sum(file.stat().st_size for file in (path, path.with_name(WEIGHTS_FILE)) if file.is_file()))
        try:
            self._session = Session(path, config, gpu, quiet=True)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            raise GraphError(
                f"ONNX Runtime cannot load the graph: {error}".replace(f"{path.parent}/", "")
            ) from error
        self.graph = self._session.graph
        self.inputs = _specs(self.graph.inputs)
        self.outputs = _specs(self.graph.outputs)

    def __call__(self, inputs: Tensors) -> Tensors:
        feeds = {name: a.view(np.uint16) if a.dtype == _BFLOAT16 else a for name, a in inputs.items()}
        results = self._session.run(feeds, list(self.graph.outputs))
        return {
            spec.name: array.view(_BFLOAT16) if spec.dtype == "BF16" else array
            for spec, array in zip(self.outputs, results, strict=True)
        }


def _specs(tensors: dict[str, GraphTensor]) -> list[TensorSpec]:
    specs = []
    for name, tensor in tensors.items():
        dtype = from_config_name(tensor.data_type)
        if dtype not in NUMPY_TYPES:
            raise GraphError(
                f"tensor '{name}' has type {dtype}, which Triton does not support. Change the model so that all of "
                "its inputs and outputs are numeric, boolean or string tensors"
            )
        specs.append(TensorSpec(name, dtype, tensor.shape, "text" if dtype == "BYTES" else None))
    return specs
