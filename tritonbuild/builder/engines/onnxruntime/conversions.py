"""The ways to convert one FP32 export to FP16 or INT8."""

import logging
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from tritonbuild.builder.engines.onnxruntime.transformer import Rewrites
from tritonbuild.builder.graph.fp16 import to_fp16
from tritonbuild.builder.graph.int8_calibration import by_sensitivity, measure_channels
from tritonbuild.builder.graph.int8_dynamic import to_dynamic_int8
from tritonbuild.builder.graph.int8_static import to_static_int8
from tritonbuild.builder.graph.onnx_graph import GraphError, save
from tritonbuild.builder.graph.ranges import load_typed, measure_ranges
from tritonbuild.parity.cases import counted
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)

# The fractions of the linear layers to keep in FP32, if INT8 is not accurate enough with fewer.
_KEPT = (1 / 16, 1 / 8, 1 / 4)
_SENSITIVITY_CALLS, _SENSITIVITY_VALUES = 8, 160


class Converted(NamedTuple):
    """A saved graph. `variant` tells it apart from other conversions to the same precision."""

    folder: Path
    notes: list[str]
    variant: str = ""


class Converter:
    """Converts the graph at `path`, into new folders beside the one that it is in."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folders = (path.parent.with_name(f"reduced-{number}") for number in count())

    def fp16(self, calls: Sequence[Tensors]) -> Converted:
        model = load_typed(self._path)
        return self._saved(model, *to_fp16(model, measure_ranges(self._path, calls, next(self._folders))))

    def static_int8(self, calls: Sequence[Tensors], for_gpu: bool, for_plan: bool) -> Converted:
        return self._saved(*to_static_int8(self._path, calls, next(self._folders), for_gpu, for_plan))

    def dynamic_int8(self, rewrites: Rewrites, calls: Sequence[Tensors]) -> Iterator[Converted]:
        """Yield the graph with all layers in INT8. Given `calls` to calibrate on, then yield more accurate ones."""

        def load() -> ir.Model:
            rewrites.inside(model := load_typed(self._path))
            return model

        def convert(kept: Sequence[str], variant: str) -> Converted:
            converted, own = to_dynamic_int8(model := load(), calibration, kept)
            rewrites.around(model)
            return self._saved(model, converted, [*notes, *own])._replace(variant=variant)

        scratch = self._path.parent.parent
        calibration = measure_channels(load(), calls, scratch) if calls else {}
        notes = [f"INT8 was calibrated on {counted(len(calls), 'input')}"] if calibration else []
        yield convert((), "")
        if not calibration:
            return
        logger.info("Finding the layers that are most sensitive to INT8")
        layers = by_sensitivity(load(), calibration, _few(calls), scratch)
        for number in sorted({int(len(layers) * fraction) for fraction in _KEPT} - {0}):
            kept = list(layers)[:number]
            share = f"{sum(layers[name] for name in kept)} of {sum(layers.values())}"
            yield convert(kept, f" with {share} linear layers in FP32")

    def _saved(self, model: ir.Model, converted: int, notes: list[str]) -> Converted:
        if not converted:
            raise GraphError("it has no FP32 layers that can be converted. Remove the argument `precision`")
        (folder := next(self._folders)).mkdir()
        save(model, folder)
        return Converted(folder, notes)


def _few(calls: Sequence[Tensors]) -> list[Tensors]:
    """Choose small calls from across `calls`, since each one runs once for every layer."""
    chosen: list[Tensors] = []
    values = 0
    for call in calls[:: max(1, len(calls) // _SENSITIVITY_CALLS)]:
        size = next(iter(call.values())).size
        if not chosen or values + size <= _SENSITIVITY_VALUES:
            chosen.append(call)
            values += size
    return chosen
