"""What an adapter gives an engine: a network to export, or code to pickle, from whichever framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from tritonbuild.builder.graph.guards import Guard
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Run
from tritonbuild.parity.rounding import Rounded
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import TensorSpec


@dataclass(frozen=True)
class ExportJob:
    """What to export: a graph that takes inputs like `sample`, with these dynamic axes.

    Attributes:
        guarded: Whether the export should come with guards.
    """

    sample: Tensors
    axes: Axes
    outputs: Sequence[str]
    scratch: Path
    guarded: bool = True


@dataclass(frozen=True)
class Export:
    """A graph with its inputs and outputs named.

    Attributes:
        suspects: By axis label, sizes outside the range that the exporter assumed.
        frozen_at: Lines of the source where the exporter took a tensor's value for a constant.
        guards: The input that it must refuse. They are not yet a part of the graph's answer.
    """

    model: ir.Model
    notes: Sequence[str] = ()
    suspects: Mapping[str, Sequence[int]] = field(default_factory=dict)
    frozen_at: Sequence[str] = ()
    guards: Sequence[Guard] = ()


@dataclass(frozen=True)
class Exporter:
    """A way to get the graph. It `converts` unless the source is ONNX already."""

    name: str
    export: Callable[[ExportJob], Export]
    opset: int | None = None
    converts: bool = True


@dataclass(frozen=True)
class Network:
    """A source that can become ONNX.

    Attributes:
        run: The source itself, which gives the expected answers.
        exporters: Given the highest opset allowed (None for any), the ways to export it, best first.
        precision: The coarsest float type that it computes in.
        declared: Its inputs, where it fixes their shapes itself.
        free: Its inputs, where it says only which axes are sure to be dynamic.
        advice: What a user can change in the source when no export is right.
        rounded: Given its dynamic axes, the source with other rounding inside.
    """

    description: str
    examples: list[Tensors]
    run: Run
    exporters: Callable[[int | None], Sequence[Exporter]]
    precision: str
    tools: dict[str, str]
    advice: str
    declared: Sequence[TensorSpec] | None = None
    notes: Sequence[str] = ()
    free: Sequence[TensorSpec] = ()
    rounded: Callable[[Axes], Rounded | None] = lambda axes: None


@dataclass(frozen=True)
class Code:
    """Python code to serve.

    Attributes:
        payload: What is pickled: the user's "object", and the "form" that says how to call it.
        is_network: A network takes any numbers, so it can be probed harder than arbitrary code.
        rounded: Given a way to run it, the same with other rounding inside.
    """

    description: str
    payload: dict[str, Any]
    calls: list[Any]
    is_network: bool = False
    keras_backend: str | None = None
    notes: Sequence[str] = ()
    rounded: Callable[[Run], Rounded | None] = lambda run: None
