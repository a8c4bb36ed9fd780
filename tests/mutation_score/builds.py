"""Asks the real `tb.build` for its verdict on a sound model, or on one whose export was replaced."""

import tempfile
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import onnx_ir as ir

import tritonbuild as tb
from mutation_score.oracle import argument
from mutation_score.shipped_spec import ShippedSpec
from tritonbuild.builder.engines.network import Export, Exporter
from tritonbuild.builder.engines.onnxruntime import engine
from tritonbuild.builder.graph.onnx_graph import GraphError

BUILT, REFUSED, CRASHED = "built", "refused", "crashed"


@dataclass(frozen=True)
class Verdict:
    outcome: str
    message: str = ""


@dataclass(frozen=True)
class Shipment:
    """What a build ships: an ONNX graph with how it was exported, or the text of a spec's function."""

    content: Any
    exporter: str = ""
    opset: int | None = None
    axes: Any = None


def build_sound(subject, source, seed):
    """The verdict on the model as it is, and what was shipped if it was built."""
    if subject.framework == "spec":
        return build_with(subject, source, seed, Shipment(source)), Shipment(source)
    jobs, exports = [], []

    def recording(exporter):
        def export(job):
            jobs.append(job)
            result = exporter.export(job)
            # A copy, since the build goes on to change the graph, and may delete the files of its weights.
            graph = ir.to_proto(ir.external_data.load_to_model(result.model))
            exports.append(Shipment(graph, exporter.name, exporter.opset, job.axes))
            return result

        return replace(exporter, export=export)

    with _exporting_with(lambda network, limit: [recording(e) for e in network.exporters(limit)]):
        verdict = _build(subject, source, seed)
    if verdict.outcome != BUILT:
        return verdict, None
    if exports[-1].axes != jobs[0].axes:
        return Verdict(REFUSED, "It was built only with a fixed batch size."), None
    return verdict, exports[-1]


def build_with(subject, source, seed, shipment):
    """The verdict on a build of the sound `source` that ships `shipment`."""
    if subject.framework == "spec":
        return _build(subject, ShippedSpec(source, shipment.content), seed)

    def export(job):
        if job.axes != shipment.axes:  # Otherwise the fallback to a fixed batch could pass for a success.
            raise GraphError("the graph was exported with other axes")
        return Export(ir.from_proto(onnx.load_from_string(shipment.content.SerializeToString())))

    with _exporting_with(lambda network, limit: [Exporter(shipment.exporter, export, shipment.opset)]):
        return _build(subject, source, seed)


def _exporting_with(exporters):
    real = engine.export_network

    def export_network(network, *others):
        return real(replace(network, exporters=lambda limit: exporters(network, limit)), *others)

    return mock.patch.object(engine, "export_network", export_network)


def _build(subject, source, seed):
    examples = subject.examples(seed)
    if subject.framework == "spec":
        examples = [argument(call) for call in examples]
    with tempfile.TemporaryDirectory() as folder:
        if subject.framework == "onnx":
            onnx.save(source, path := Path(folder, "model.onnx"))
            source = path
        try:
            tb.build(source, Path(folder, "models"), name="model", examples=examples, load_check=False)
        except tb.BuildError as error:
            return Verdict(REFUSED, str(error))
        except Exception:
            return Verdict(CRASHED, traceback.format_exc())
    return Verdict(BUILT)
