"""The entry point that Triton loads for every model with `backend: "onnxruntime"`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import triton_python_backend_utils as pb_utils

if TYPE_CHECKING or __package__:
    from . import batcher, bfloat16, onnx_rules, sequences
else:  # Triton imports a backend's files as top-level modules.
    import batcher
    import bfloat16
    import onnx_rules
    import sequences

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
        # The Python backend cannot write to Triton's implicit state, so Triton passes the initial state with every
        # request. The later states are kept here, in the instance that gets all requests of the sequence.
        states = config.get("sequence_batching", {}).get("state", [])
        self._states = {state["input_name"]: state["output_name"] for state in states}
        self._sequences = sequences.sequences_for(config)
        self._computed = list(dict.fromkeys([*self._outputs, *self._states.values()]))
        self._scalar_inputs = {
            name for name, t in {**graph.inputs, **graph.overridable}.items() if not t.shape
        }
        self._scalar_outputs = {
            t["name"]: t["dims"] for t in config["output"] if not graph.outputs[t["name"]].shape
        }
        self._bfloat16 = {name for side in graph for name, t in side.items() if t.data_type == "TYPE_BF16"}

    def execute(self, requests: list[Any]) -> list[Any]:
        if self._states:
            return self._execute_with_state(requests)
        return list(map(self._respond, self._run_all([self._read(request) for request in requests])))

    def _execute_with_state(self, requests: list[Any]) -> list[Any]:
        results: list[Any] = [{}] * len(requests)
        states = {}
        for index, request in enumerate(requests):
            try:
                if not sequences.is_filler(request):
                    states[index] = self._sequences.enter(sequences.position_of(request)).state
            except LookupError as error:
                results[index] = error
        feeds = [{**self._read(requests[index]), **state} for index, state in states.items()]
        for (index, state), result in zip(states.items(), self._run_all(feeds)):
            results[index] = result
            if not isinstance(result, Exception):
                state.update({name: result[output].copy() for name, output in self._states.items()})
        return list(map(self._respond, results))

    def _run_all(self, feeds: list[dict[str, Any]]) -> list[Any]:
        """Return the outputs of each request by name, or the exception that it caused."""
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
            return dict(zip(self._computed, self._run(feed)))
        except Exception as error:
            return RuntimeError(f"ONNX Runtime failed: {error}")

    def _run_together(self, feeds: list[dict[str, Any]]) -> list[Any]:
        """Run the scheduler's whole batch in one call. The rows of all its requests have the same shape."""
        results = self._run({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
        ends = np.cumsum([_rows(feed) for feed in feeds])[:-1]
        return [
            dict(zip(self._computed, parts)) for parts in zip(*(np.split(result, ends) for result in results))
        ]

    def _run(self, feed: dict[str, Any]) -> list[Any]:
        results = self._session.run(feed, self._computed)
        if self._batching:
            for name, result in zip(self._computed, results):
                if result.shape[:1] != (_rows(feed),):
                    raise ValueError(
                        f"output '{name}' has shape {list(result.shape)}, but a batch of {_rows(feed)} rows "
                        "requires a first axis of that size. If the model does not return one output row for "
                        "each input row, turn batching off with `max_batch_size: 0` in its config"
                    )
        return results

    def _respond(self, results: Any) -> Any:
        if isinstance(results, Exception):
            return pb_utils.InferenceResponse(error=pb_utils.TritonError(str(results)))
        tensors = []
        for name in self._outputs if results else ():
            array = results[name]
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
