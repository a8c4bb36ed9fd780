"""Builds a graph with Triton's implicit state, whose state and control inputs come from Triton and not from callers.

The graph is first built and checked with all of its inputs, like any other. `with_state` then hides those inputs, and
checks the graph over whole sequences.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.common.sequences import Position, Sequences
from tritonbuild._backends.onnxruntime import onnx_rules
from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.engines.sequences import choose_batcher, interleaved, record_sequences, single_rows
from tritonbuild.builder.examples import match_examples, split_examples
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.parity.cases import Case, Run
from tritonbuild.parity.comparator import Comparator
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import MALFORMED, NUMPY_TYPES, Array, Tensors, from_bytes, from_config_name
from tritonbuild.repository.sequences import sequence_id
from tritonbuild.repository.signature import Signature

_FOLDER = "initial_state"  # Triton looks for a `data_file` in this folder of the model.


def has_state(serving: Serving) -> bool:
    batcher = serving.extra_config.sequence_batching
    return bool(batcher.state or batcher.control_input)


class Generated:
    """The inputs that Triton generates for a graph. Creating it checks the user's config against the graph.

    Attributes:
        is_batched: Whether the graph has a batch axis in addition to the config's `dims`.
        states: The name of the output that has each state input's next value.
        initial: The value of each state in the first request, without a batch axis.
        alone: The position of a request that is a sequence by itself.
    """

    def __init__(self, serving: Serving, graph: onnx_rules.Graph) -> None:
        config = serving.extra_config
        batcher, asked = config.sequence_batching, serving.max_batch_size
        self._graph, self._controls = graph, configs.to_dict(batcher).get("control_input", [])
        self.states = {state.input_name: state.output_name for state in batcher.state}
        ranks = {
            **{c["name"]: 1 for c in self._controls},
            **{s.input_name: len(s.dims) for s in batcher.state},
        }
        self.names = set(ranks)
        has_extra_axis = any(len(t.shape) > ranks[name] for name, t in graph.inputs.items() if name in ranks)
        self.is_batched = has_extra_axis if asked is None else asked > 0
        fields = {**configs.to_dict(config), "max_batch_size": int(self.is_batched)}
        if faults := [str(fault) for fault in onnx_rules.generated_faults(fields, graph, ())]:
            raise BuildError(
                f"The field `sequence_batching` in the argument `config` does not match the graph: {'; '.join(faults)}."
            )
        self.initial = {state.input_name: _initial_value(state) for state in batcher.state}
        self.alone = Position(sequence_id(config), True, True)

    def inputs(self, position: Position, rows: int = 1) -> Tensors:
        """Return the initial states and the controls for a request, in the graph's shapes."""
        values = dict(self.initial)
        for entry in self._controls:
            values.update((entry["name"], _control_value(own, position)) for own in entry.get("control", []))
        if self.is_batched:
            return {name: np.repeat(array[None], rows, 0) for name, array in values.items()}
        return {name: a if self._graph.inputs[name].shape else a.reshape(()) for name, a in values.items()}


class _Stepper:
    """Runs a graph as Triton does, passing the state from each request to the next one in its sequence."""

    def __init__(self, run: Run, generated: Generated, outputs: list[str]) -> None:
        self._run, self._generated, self._outputs = run, generated, outputs
        self._sequences = Sequences()

    def __call__(self, inputs: Tensors, position: Position) -> Tensors:
        state = self._sequences.enter(position).state
        rows = max(next(iter(inputs.values())).shape[:1], default=1)
        results = self._run({**inputs, **self._generated.inputs(position, rows), **state})
        state.update((name, results[output]) for name, output in self._generated.states.items())
        return {name: results[name] for name in self._outputs}


def examples_with_state(examples: Any, runner: OnnxRunner, serving: Serving) -> list[Tensors]:
    """Match the examples to a graph's inputs. They may leave out the inputs that Triton generates."""
    generated, calls = Generated(serving, runner.graph), split_examples(examples)
    if any(isinstance(call, Mapping | tuple) and len(call) == len(runner.inputs) for call in calls):
        return match_examples(examples, runner.inputs)
    completed = []
    for call in match_examples(
        examples, [spec for spec in runner.inputs if spec.name not in generated.names]
    ):
        rows = max(next(iter(call.values())).shape[:1], default=1)
        tensors = {**call, **generated.inputs(generated.alone, rows)}
        completed.append({spec.name: tensors[spec.name] for spec in runner.inputs})
    return completed


def with_state(artifact: Artifact) -> Artifact:
    serving, runner = artifact.serving, OnnxRunner(artifact.folder / MODEL_FILE)
    if serving.warmup:
        raise BuildError(
            "The argument `warmup` is true, but Triton generates no state or control inputs for a warmup request. "
            "Remove the argument."
        )
    generated = Generated(serving, runner.graph)
    signature, batching = _signature(artifact, generated)
    batcher = choose_batcher(serving, signature.max_batch_size)
    outputs = [spec.name for spec in signature.outputs]
    source = _Stepper(artifact.expectation.source, generated, outputs)
    requests = [
        {s.name: case.inputs[s.name] for s in signature.inputs} for case in artifact.expectation.examples
    ]
    requests = single_rows(requests) if generated.is_batched else requests
    sequences = record_sequences(source, requests, serving.extra_config)
    sequences = interleaved(sequences) if batcher.slots > 1 else sequences
    alone = partial(source, position=generated.alone)
    comparator = Comparator(artifact.expectation.comparator.policy, alone)
    examples = [Case(f"example {number}", call, alone(call)) for number, call in enumerate(requests, 1)]
    comparator.learn(examples)
    outcome = sequences.compare(_Stepper(runner, generated, outputs), comparator)
    if outcome.failure:
        raise ParityError(
            f"The graph of {artifact.report.source} drifts away from the source model over a sequence: "
            f"{outcome.failure}. If this difference is acceptable, allow it with `tb.build(tolerance=...)`."
        ) from outcome.cause
    check = outcome.check("sequence", f"the outputs match the source model on {sequences}")
    config, files, notes = _with_initial_states(serving.extra_config, generated)
    hidden = (
        f"Triton provides these inputs, so callers do not send them: {', '.join(sorted(generated.names))}"
    )
    artifact.config.MergeFrom(batcher.defaults)
    return replace(
        artifact.with_notes(
            hidden, *notes, batcher.note, "warmup is off, because a warmup request belongs to no sequence"
        ).reporting(batching=batching, checks=(*artifact.report.checks, check)),
        serving=replace(serving, config=configs.to_dict(config), warmup=False),
        signature=signature,
        expectation=Expectation(alone, comparator, examples, sequences=sequences),
        shared_files=files,
        dynamic_batching=False,
        takes_any_batch=False,
    )


def _signature(artifact: Artifact, generated: Generated) -> tuple[Signature, str]:
    """Return what callers send and receive, and the report's line on batching."""
    whole, config = artifact.signature, artifact.serving.extra_config
    inputs = tuple(spec for spec in whole.inputs if spec.name not in generated.names)
    if not inputs:
        raise BuildError(
            "The argument `config` makes every input of the graph a state or a control, but a request needs at least "
            "one input. Remove one of them from `sequence_batching`."
        )
    hidden = set(generated.states.values()) - {tensor.name for tensor in config.output}
    outputs = tuple(spec for spec in whole.outputs if spec.name not in hidden) or whole.outputs
    if not generated.is_batched:
        return Signature(inputs, outputs), "off, because the `dims` of the state cover all of its axes"
    if any(-1 in state.dims for state in config.sequence_batching.state):
        why = "the size of the state can differ between sequences"
        if (artifact.serving.max_batch_size or 1) > 1:
            raise BuildError(
                f"Triton cannot batch this model, because {why}. Use `tb.build(max_batch_size=1)`."
            )
        return Signature(
            inputs, outputs, 1
        ), f"one row in each request, and one request at a time, because {why}"
    if not whole.max_batch_size:
        return Signature(
            inputs, outputs, 1
        ), f"one row in each request; merging them is {artifact.report.batching}"
    reason = f"one row in each request; different sequences share batches of {artifact.report.batching}"
    return Signature(inputs, outputs, whole.max_batch_size), reason


def _with_initial_states(
    asked: ModelConfig, generated: Generated
) -> tuple[ModelConfig, dict[str, Path], list[str]]:
    """Return the config with an initial value for every state, the files that it names, and notes for the report."""
    config = configs.parse("")
    config.CopyFrom(asked)
    files, notes = {}, []
    for number, state in enumerate(config.sequence_batching.state):
        if not state.initial_state:  # Triton would pass uninitialized memory.
            dims = generated.initial[state.input_name].shape
            state.initial_state.add(name="zeros", data_type=state.data_type, dims=dims, zero_data=True)
            notes.append(f"state '{state.input_name}' starts as zeros, because it has no `initial_state`")
        elif (initial := state.initial_state[0]).data_file:
            files[f"{_FOLDER}/state_{number}"] = Path(initial.data_file)
            initial.data_file = f"state_{number}"
    return config, files, notes


def _initial_value(state: Any) -> Array:
    dtype = from_config_name(configs.type_name(state.data_type))
    initial = state.initial_state[0] if state.initial_state else None
    shape = [abs(size) for size in (initial.dims if initial and initial.dims else state.dims)]
    if initial is None or not initial.data_file:
        return np.full(shape, b"" if dtype == "BYTES" else 0, NUMPY_TYPES[dtype])
    try:
        return from_bytes(Path(initial.data_file).read_bytes(), dtype, shape)
    except (OSError, *MALFORMED) as error:
        raise BuildError(
            f"The initial value of state '{state.input_name}' cannot be read as {dtype}{shape} from "
            f"{initial.data_file} ({error}). Set `data_file` to the path of a file with the raw values, as NumPy's "
            "`tofile` writes them."
        ) from error


def _control_value(control: dict[str, Any], position: Position) -> Array:
    dtype, kind = (
        from_config_name(onnx_rules.control_type(control)),
        control.get("kind", "CONTROL_SEQUENCE_START"),
    )
    if kind == "CONTROL_SEQUENCE_CORRID":
        return np.array([str(position.id).encode() if dtype == "BYTES" else position.id], NUMPY_TYPES[dtype])
    is_set = {"CONTROL_SEQUENCE_START": position.start, "CONTROL_SEQUENCE_END": position.end}.get(kind, True)
    values = control.get(
        f"{dtype.lower()}_false_true", [False, True]
    )  # `check` reports a missing or wrong pair.
    return np.array([values[-1 if is_set else 0]], NUMPY_TYPES[dtype])
