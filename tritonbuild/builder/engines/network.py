"""The framework-independent values that an adapter passes to an engine: a network to export, or code to pickle."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir

from tritonbuild.builder.graph.guards import Guard
from tritonbuild.builder.job import Job
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Run
from tritonbuild.parity.rounding import Rounded
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import TensorSpec


@dataclass(frozen=True)
class ExportJob:
    """A request to export a graph that accepts inputs like `sample`, with the dynamic axes in `axes`.

    Attributes:
        guarded: Whether the exporter should create guards, which make the graph reject invalid inputs.
    """

    sample: Tensors
    axes: Axes
    outputs: Sequence[str]
    scratch: Path
    guarded: bool = True


@dataclass(frozen=True)
class Export:
    """An exported graph with named inputs and outputs.

    Attributes:
        suspects: For each axis label, sizes to test because they are outside the range that the exporter assumed.
        frozen_at: The lines of the source model at which the exporter treated a tensor's value as a constant.
        guards: Checks for inputs that the graph must reject. They are not connected to the graph's outputs yet.
    """

    model: ir.Model
    notes: Sequence[str] = ()
    suspects: Mapping[str, Sequence[int]] = field(default_factory=dict)
    frozen_at: Sequence[str] = ()
    guards: Sequence[Guard] = ()


@dataclass(frozen=True)
class Exporter:
    """One way to obtain the ONNX graph. `converts` is False if the source model is already ONNX."""

    name: str
    export: Callable[[ExportJob], Export]
    opset: int | None = None
    converts: bool = True


class Advice(Protocol):
    """Advice for the user that depends on the kind of source model."""

    def after(self, failures: Sequence[Exception], job: Job) -> str:
        """Return the advice for the errors that the export attempts ended with."""

    @property
    def supports_python_format(self) -> bool:
        """Whether `format="python"` would accept the source model."""


@dataclass(frozen=True)
class Network:
    """A source model that can be exported to ONNX.

    Attributes:
        run: Runs the source model, which provides the expected outputs.
        exporters: Given the highest allowed opset (None for no limit), returns the exporters to try, best first.
        precision: The least precise float type that the source model computes in.
        declared: The inputs, if the source model fully determines their shapes (ONNX and `ExportedProgram`).
        free: The inputs, if the source model only declares some axes as dynamic, and others may be dynamic too.
        advice: Tells the user what to change in the source model when no export is correct.
        rounded: Given the dynamic axes, returns a version of the source model with different internal rounding.
        defaults: The inputs whose arguments have a default in the source model. An export still requires them.
    """

    description: str
    examples: list[Tensors]
    run: Run
    exporters: Callable[[int | None], Sequence[Exporter]]
    precision: str
    tools: dict[str, str]
    advice: Advice
    declared: Sequence[TensorSpec] | None = None
    notes: Sequence[str] = ()
    free: Sequence[TensorSpec] = ()
    rounded: Callable[[Axes], Rounded | None] = lambda axes: None
    defaults: Collection[str] = ()


@dataclass(frozen=True)
class Code:
    """Python code to serve.

    Attributes:
        payload: The dict to pickle. It contains the user's "object", and a "form" that says how to call it.
        is_network: Whether the code is a neural network. A network accepts any numbers, so it can be tested
            with more extreme probes than arbitrary code.
        rounded: Given a function that runs the code, returns a version with different internal rounding.
        defaults: The inputs that are passed to arguments with a default.
    """

    description: str
    payload: dict[str, Any]
    calls: list[Any]
    is_network: bool = False
    keras_backend: str | None = None
    notes: Sequence[str] = ()
    rounded: Callable[[Run], Rounded | None] = lambda run: None
    defaults: Collection[str] = ()
