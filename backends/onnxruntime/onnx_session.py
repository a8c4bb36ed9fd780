"""An ONNX Runtime session, configured from a model config in the same way as NVIDIA's backend does it."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

if TYPE_CHECKING or __package__:
    from .onnx_rules import Graph, GraphTensor
else:  # Triton imports a backend's files as top-level modules.
    from onnx_rules import Graph, GraphTensor

_TYPES = {"float": "FP32", "double": "FP64", "float16": "FP16", "bfloat16": "BF16"}
_LEVELS = {-1: "ORT_ENABLE_BASIC", 1: "ORT_ENABLE_EXTENDED", 2: "ORT_DISABLE_ALL"}
_BFLOAT16 = 16  # The value of BFLOAT16 in ONNX's TensorProto.DataType.


class Session:
    """Runs a graph on NumPy arrays. Strings are `bytes`, and a BF16 tensor is a uint16 array of its bits."""

    def __init__(
        self, path: Path, config: dict[str, Any], gpu: int | None = None, quiet: bool = False
    ) -> None:
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu is not None:
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": gpu}))
        options = session_options(config)
        options.log_severity_level = 4 if quiet else 3  # 4 logs only fatal errors, and 3 logs all errors.
        self._session = ort.InferenceSession(str(path), options, providers=providers)
        if gpu is not None and "CUDAExecutionProvider" not in self._session.get_providers():
            raise ValueError(
                f"This model instance is assigned to GPU {gpu}, but the installed ONNX Runtime cannot use a GPU. "
                'Install onnxruntime-gpu, run the model in a container with `tb.serve(runtime="container")`, or '
                'run it on the CPU with `tb.serve(device="cpu")`'
            )
        self.graph = Graph(
            _describe(self._session.get_inputs()),
            _describe(self._session.get_outputs()),
            _describe(self._session.get_overridable_initializers()),
        )
        self._inputs = {**self.graph.inputs, **self.graph.overridable}
        types = {tensor.data_type for side in self.graph for tensor in side.values()}
        self._has_bfloat16 = "TYPE_BF16" in types
        self._has_strings = "TYPE_STRING" in types

    def run(self, feeds: dict[str, Any], outputs: list[str]) -> list[Any]:
        if self._has_bfloat16:
            values = {name: self._to_value(name, array) for name, array in feeds.items()}
            return [_from_value(value) for value in self._session.run_with_ort_values(outputs, values)]
        if not self._has_strings:
            return self._session.run(outputs, feeds)
        feeds = {name: _map_strings(bytes.decode, array) for name, array in feeds.items()}
        return [_map_strings(str.encode, array) for array in self._session.run(outputs, feeds)]

    def _to_value(self, name: str, array: Any) -> Any:
        array = np.require(array, requirements="C")
        if self._inputs[name].data_type == "TYPE_BF16":
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, _BFLOAT16)
        return ort.OrtValue.ortvalue_from_numpy(array)


def model_file(version_folder: Path, config: dict[str, Any]) -> Path:
    path = version_folder / (config.get("default_model_filename") or "model.onnx")
    path = path / "model.onnx" if path.is_dir() else path
    if not path.is_file():
        raise ValueError(
            f"The model file {path.relative_to(version_folder.parent)} does not exist. Add it, or set "
            "`default_model_filename` in the config to the name of the ONNX file"
        )
    return path


def session_options(config: dict[str, Any]) -> Any:
    parameters = {key: value.get("string_value", "") for key, value in config.get("parameters", {}).items()}
    options = ort.SessionOptions()
    options.intra_op_num_threads = _integer_parameter(parameters, "intra_op_thread_count")
    options.inter_op_num_threads = _integer_parameter(parameters, "inter_op_thread_count")
    mode = _integer_parameter(parameters, "execution_mode")
    if mode not in (0, 1):
        raise ValueError(
            f"The config parameter `execution_mode` must be 0 (sequential) or 1 (parallel), but it is {mode}"
        )
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL if mode else ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_cpu_mem_arena = _boolean_parameter(parameters, "enable_mem_arena")
    options.enable_mem_pattern = _boolean_parameter(parameters, "enable_mem_pattern")
    level = config.get("optimization", {}).get("graph", {}).get("level", 0)
    options.graph_optimization_level = getattr(
        ort.GraphOptimizationLevel, _LEVELS.get(level, "ORT_ENABLE_ALL")
    )
    for key, value in parameters.items():
        if key.startswith("session."):
            options.add_session_config_entry(key, value)
    return options


def _integer_parameter(parameters: dict[str, str], key: str) -> int:
    text = parameters.get(key, "0").strip()
    if not text.isdigit():
        raise ValueError(f"The config parameter `{key}` must be an integer of 0 or more, but it is '{text}'")
    return int(text)


def _boolean_parameter(parameters: dict[str, str], key: str) -> bool:
    text = parameters.get(key, "1").lower()
    if text not in ("1", "true", "on", "0", "false", "off"):
        raise ValueError(f"The config parameter `{key}` must be 0 or 1, but it is '{text}'")
    return text in ("1", "true", "on")


def _describe(arguments: list[Any]) -> dict[str, GraphTensor]:
    described = {}
    for argument in arguments:
        if not argument.type.startswith("tensor("):
            raise ValueError(
                f"The graph's input or output '{argument.name}' has type {argument.type}, but Triton supports "
                "only tensors. Export the model with a tensor in its place"
            )
        element = argument.type[len("tensor(") : -1]
        shape = tuple(size if isinstance(size, int) else -1 for size in argument.shape)
        described[argument.name] = GraphTensor(f"TYPE_{_TYPES.get(element, element.upper())}", shape)
    return described


def _map_strings(convert: Any, array: Any) -> Any:
    if array.dtype.kind != "O":
        return array
    return np.array([convert(item) for item in array.flat], dtype=object).reshape(array.shape)


def _from_value(value: Any) -> Any:
    if value.data_type() != "tensor(bfloat16)":
        return value.numpy().copy()
    bits = np.empty(value.shape(), np.uint16)
    ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return bits
