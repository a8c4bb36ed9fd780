"""The entry point that Triton loads for every model with `backend: "onnxruntime"`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import triton_python_backend_utils as pb_utils

if TYPE_CHECKING or __package__:
    from . import batcher, bfloat16, onnx_rules
else:  # Triton imports a backend's files as top-level modules.
    import batcher
    import bfloat16
    import onnx_rules

if TYPE_CHECKING:
    from .onnx_session import Session


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(partial: Any) -> Any:
        config = partial.as_dict()
        if config.get("input") and config.get("output"):
            return partial
        version_folder = Path(pb_utils.get_model_dir())
        completed = onnx_rules.complete(config, _open(version_folder, config, None).graph)
        for side in ("input", "output"):
            config[side] = config.get(side) or completed[side]
        if completed["max_batch_size"] != config.get("max_batch_size", 0):
            partial.set_max_batch_size(completed["max_batch_size"])
        if completed["max_batch_size"] > 1 and "sequence_batching" not in config:
            partial.set_dynamic_batching()
        return partial

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        _reject_unsupported(config)
        batcher.prevent_stalls(config)
        gpu = int(args["model_instance_device_id"]) if args["model_instance_kind"] == "GPU" else None
        self._session = _open(Path(args["model_repository"], args["model_version"]), config, gpu)
        graph = self._session.graph
        problems = list(onnx_rules.faults(config, graph))
        if problems:
            raise pb_utils.TritonModelException(
                f"The config does not match the ONNX graph: {'; '.join(problems)}"
            )
        self._batching = config["max_batch_size"] > 0
        self._outputs = [tensor["name"] for tensor in config["output"]]
        self._scalar_inputs = {
            name for name, t in {**graph.inputs, **graph.overridable}.items() if not t.shape
        }
        self._scalar_outputs = {
            t["name"]: t["dims"] for t in config["output"] if not graph.outputs[t["name"]].shape
        }
        self._bfloat16 = {name for side in graph for name, t in side.items() if t.data_type == "TYPE_BF16"}

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = [self._read(request) for request in requests]
        if len(feeds) > 1:
            try:
                return self._run_together(feeds)
            except Exception:
                # Retry the requests one by one, so that only the one that caused the error fails.
                pass
        return [self._run_alone(feed) for feed in feeds]

    def _read(self, request: Any) -> dict[str, Any]:
        feed = {}
        for tensor in request.inputs():
            name = tensor.name()
            array = bfloat16.bits_of(tensor) if name in self._bfloat16 else tensor.as_numpy()
            feed[name] = array.reshape(()) if name in self._scalar_inputs else array
        return feed

    def _run_alone(self, feed: dict[str, Any]) -> Any:
        try:
            return self._respond(self._run(feed))
        except Exception as error:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError(f"ONNX Runtime failed: {error}"))

    def _run_together(self, feeds: list[dict[str, Any]]) -> list[Any]:
        """Run the scheduler's whole batch in one call. The rows of all its requests have the same shape."""
        results = self._run({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
        ends = np.cumsum([_rows(feed) for feed in feeds])[:-1]
        return [self._respond(parts) for parts in zip(*(np.split(result, ends) for result in results))]

    def _run(self, feed: dict[str, Any]) -> list[Any]:
        results = self._session.run(feed, self._outputs)
        if self._batching:
            for name, result in zip(self._outputs, results):
                if result.shape[:1] != (_rows(feed),):
                    raise ValueError(
                        f"output '{name}' has shape {list(result.shape)}, but a batch of {_rows(feed)} rows "
                        "requires a first axis of that size. If the model does not return one output row for "
                        "each input row, turn batching off with `max_batch_size: 0` in its config"
                    )
        return results

    def _respond(self, results: Any) -> Any:
        tensors = []
        for name, array in zip(self._outputs, results):
            if name in self._scalar_outputs:
                array = array.reshape(self._scalar_outputs[name])
            if name in self._bfloat16:
                tensors.append(bfloat16.tensor_of(pb_utils.Tensor.from_dlpack, name, array))
            else:
                tensors.append(pb_utils.Tensor(name, array))
        return pb_utils.InferenceResponse(tensors)


def _rows(feed: dict[str, Any]) -> int:
    return len(next(iter(feed.values())))


def _open(version_folder: Path, config: dict[str, Any], gpu: int | None) -> Session:
    # Imported lazily, because Triton starts a separate process just to complete the config, and that process rarely
    # needs ONNX Runtime.
    if TYPE_CHECKING or __package__:
        from . import onnx_session
    else:
        import onnx_session
    try:
        return onnx_session.Session(onnx_session.model_file(version_folder, config), config, gpu)
    except Exception as error:
        raise pb_utils.TritonModelException(str(error)) from None


def _reject_unsupported(config: dict[str, Any]) -> None:
    """Reject features that only NVIDIA's backend supports, because ignoring them would give wrong outputs."""
    features = {
        "batch_input": config.get("batch_input"),
        "batch_output": config.get("batch_output"),
        "allow_ragged_batch": any(tensor.get("allow_ragged_batch") for tensor in config["input"]),
        "sequence state": config.get("sequence_batching", {}).get("state"),
    }
    used = [name for name, value in features.items() if value]
    if used:
        message = (
            f"{onnx_rules.UNSUPPORTED} {', '.join(used)}. To use NVIDIA's backend instead, use "
            '`tb.serve(runtime="container")`'
        )
        raise pb_utils.TritonModelException(message)
    if config.get("model_transaction_policy", {}).get("decoupled"):
        raise pb_utils.TritonModelException(
            "The ONNX Runtime backend does not support decoupled models. Remove `decoupled: true` from the config"
        )
    if any(config.get("optimization", {}).get("execution_accelerators", {}).values()):
        pb_utils.Logger.log_warn(
            f"The config of model '{config['name']}' sets `execution_accelerators`, which the embedded server's "
            'ONNX backend ignores. To use NVIDIA\'s backend instead, use `tb.serve(runtime="container")`'
        )
