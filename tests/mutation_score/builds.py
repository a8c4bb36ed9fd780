"""Runs the real `tb.build` on a correct model, or on a model whose export was replaced, and records the outcome."""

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

BUILT, REJECTED, CRASHED = "built", "rejected", "crashed"


@dataclass(frozen=True)
class Verdict:
    outcome: str
    message: str = ""


@dataclass(frozen=True)
class Artifact:
    """What a build packages: an ONNX graph with its export settings, or the source code of a spec's function."""

    content: Any
    exporter: str = ""
    opset: int | None = None
    axes: Any = None


def build_unmodified(subject, source, seed):
    """Build the unmodified model. Return the verdict and, if the build succeeded, what it packaged."""
    if subject.framework == "spec":
        return build_with(subject, source, seed, Artifact(source)), Artifact(source)
    jobs, exports = [], []

    def recording(exporter):
        def export(job):
            jobs.append(job)
            result = exporter.export(job)
            # Keep a copy, because the build later changes the graph and may delete its weight files.
            graph = ir.to_proto(ir.external_data.load_to_model(result.model))
            exports.append(Artifact(graph, exporter.name, exporter.opset, job.axes))
            return result

        return replace(exporter, export=export)

    with _exporting_with(lambda network, limit: [recording(e) for e in network.exporters(limit)]):
        verdict = _build(subject, source, seed)
    if verdict.outcome != BUILT:
        return verdict, None
    if exports[-1].axes != jobs[0].axes:
        return Verdict(REJECTED, "It was built only with a fixed batch size."), None
    return verdict, exports[-1]


def build_with(subject, source, seed, artifact):
    """Build the correct model `source`, but package `artifact` in place of its real export. Return the verdict."""
    if subject.framework == "spec":
        return _build(subject, ShippedSpec(source, artifact.content), seed)

    def export(job):
        # Without this check, the fallback to a fixed batch size could be counted as a successful build.
        if job.axes != artifact.axes:
            raise GraphError("the graph was exported with other axes")
        return Export(ir.from_proto(onnx.load_from_string(artifact.content.SerializeToString())))

    with _exporting_with(lambda network, limit: [Exporter(artifact.exporter, export, artifact.opset)]):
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
            return Verdict(REJECTED, str(error))
        except Exception:
            return Verdict(CRASHED, traceback.format_exc())
    return Verdict(BUILT)
