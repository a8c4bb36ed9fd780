"""Building a network as ONNX: try its exporters in turn, and keep the first export that passes the gate."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild.builder.artifact import Artifact, Proof
from tritonbuild.builder.calls import check_examples
from tritonbuild.builder.engines.base import Model
from tritonbuild.builder.engines.network import Export, Exporter, ExportJob, Network
from tritonbuild.builder.engines.onnxruntime import caveats
from tritonbuild.builder.graph import guards, onnx_graph
from tritonbuild.builder.graph.dataflow import unbounded_inputs
from tritonbuild.builder.graph.onnx_graph import GraphError, ValueBranchError
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.files import folder_size, human_size, remove_tree
from tritonbuild.host.imports import versions
from tritonbuild.parity.axes import Axes, find_axes
from tritonbuild.parity.cases import Case, Origin
from tritonbuild.parity.gate import Gate, Source
from tritonbuild.parity.judge import Different
from tritonbuild.parity.policy import Policy
from tritonbuild.parity.probes import Hints
from tritonbuild.parity.rows import DEFAULT_MAX_BATCH_SIZE
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import BATCH, Signature
from tritonbuild.repository.targets import FIRST_WITH_BF16, WIDEST, Target, oldest_release_for, resolve_target

logger = logging.getLogger(__name__)

_LIGHT_WEIGHTS, _LIGHT_ROW = 1_000_000, 2_000  # Below these numbers of values, more probes cost little.


@dataclass(frozen=True)
class Exported:
    """A proven FP32 model, with the gate that it passed and the dynamic axes that it has."""

    artifact: Artifact
    gate: Gate
    axes: Axes


def open_network(model: Model, job: Job) -> tuple[Network, Gate]:
    checking = job.checking
    network = model.network(checking.examples, job.workspace.stack)
    if not job.is_step and (job.packaging.env or job.packaging.files):
        raise BuildError(
            "`env` and `files` are for Python code. An ONNX model needs neither; or pass format='python'."
        )
    logger.info("Running %s on the examples", network.description)
    check_examples(network.examples)
    axes = find_axes(network.examples, checking.dynamic, network.declared, network.free)
    kinds = {spec.name: spec.kind for spec in network.declared or network.free}
    source = Source(network.run, network.examples, axes, kinds, network.rounded(axes))
    policy = Policy(checking.tolerance, network.precision)
    gate = Gate(source, policy, checking.ranges, job.serving.max_batch_size)
    for change in gate.randomness:
        raise BuildError(
            f"{network.description} gives different answers to the same input, so no export can be proven: "
            f"{change.detail}. Look for random numbers, dropout that ignores evaluation mode, or state kept "
            'between calls; or pass format="python".'
        )
    return network, gate


def export_network(network: Network, gate: Gate, job: Job, is_bounded: bool) -> Exported:
    """`is_bounded` says that the graph is for TensorRT, which has a largest batch."""
    failures: list[tuple[str, Exception]] = []
    for exporter, axes in _attempts(network, gate, job.serving, failures):
        remove_tree(job.workspace.folder)
        try:
            artifact = _attempt(network, exporter, axes, gate, job, is_bounded)
        except (GraphError, ParityError) as error:
            logger.debug("The %s export is not usable: %s", exporter.name, error)
            failures.append((exporter.name, error))
            continue
        report = artifact.report
        notes = [f"{name} export not used: {error}" for name, error in sorted(_distinct(failures).items())]
        fixed = () if job.trusts_inputs else caveats.fixed_axes(network, gate, axes)
        artifact = artifact.reporting(notes=(*notes, *report.notes), warnings=(*fixed, *report.warnings))
        return Exported(artifact, gate, axes)
    raise _failure(network, failures)


def describe_graph(folder: Path, requires: dict[str, Any]) -> str:
    ir_version, opset = requires["onnx_ir"], requires["onnx_opset"]
    release = oldest_release_for(ir_version, opset)
    if release is None:
        since = "releases later than any that tritonbuild knows"
    else:
        since = f"{max(release, requires.get('release', ''))} and later"
    return f"ONNX, IR {ir_version}, opset {opset}, {human_size(folder_size(folder))}; for Triton {since}"


def _attempts(
    network: Network, gate: Gate, serving: Serving, failures: list[tuple[str, Exception]]
) -> Iterator[tuple[Exporter, Axes]]:
    """The exports worth trying, given the `failures` so far."""
    exporters = network.exporters(serving.target.max_opset if serving.target else None)
    for exporter in exporters:
        # A later opset brings more operators. It does not mend a wrong answer.
        if exporter.opset == exporters[0].opset or not any(isinstance(e, ParityError) for _, e in failures):
            yield exporter, gate.axes
    # One batch size mends a loop over rows. It would only hide from the probes what depends on values: a frozen
    # branch, or whatever makes an export right on noise and wrong on the examples' own rows.
    branches = any(
        isinstance(error, ValueBranchError) or (isinstance(error, Different) and error.is_on_derived_probe)
        for _, error in failures
    )
    if network.declared is None and not branches and not serving.max_batch_size and gate.has_one_batch_size():
        yield from ((e, gate.axes.without_batch()) for e in exporters if e.opset == exporters[0].opset)


def _attempt(
    network: Network, exporter: Exporter, axes: Axes, gate: Gate, job: Job, is_bounded: bool
) -> Artifact:
    serving = job.serving
    scratch, folder = job.workspace.folder / "scratch", job.workspace.folder / "version"
    scratch.mkdir(parents=True)
    folder.mkdir()
    logger.info(f"Exporting with {exporter.name}" if exporter.converts else "Writing the ONNX graph")
    # TensorRT answers an index that is out of range with zeros, so a guard would not stop it.
    guarded = not (job.trusts_inputs or is_bounded)
    export = exporter.export(
        ExportJob(_sample(gate, axes), axes, list(gate.examples[0].outputs), scratch, guarded)
    )
    requires = _fit_versions(export, serving.target)
    logger.info("Comparing the export with the source")
    gate.prober.suspect(_hints(export, gate))
    probes = gate.probes(axes)
    cases = [*gate.examples, *probes]
    # A guard that valid input would trip is dropped, and the comparison shows whether it was needed.
    valid = [case.inputs for case in cases if case.origin is not Origin.MISSING]
    kept = [guard for guard in export.guards if not any(map(guard.refuses, valid))]
    guards.install(export.model, kept)
    runner = _save(export, cases, axes, folder)
    try:
        verdict = gate.prove(runner, axes, probes)
    except Different as error:
        where = f" (it froze a Python value at {'; '.join(export.frozen_at[:3])})" if export.frozen_at else ""
        error.args = (f"{error}{where}",)
        raise
    logger.info("Checking that rows are independent")
    batching = gate.batching(runner, axes, probes, by_default=True)
    keeps_batch_axis = batching.keeps_batch_axis and not is_bounded
    leading = (BATCH,) if batching.max_batch_size or keeps_batch_axis else (None,)
    inputs = [replace(spec, labels=axes.stated_labels(spec.name)) for spec in runner.inputs]
    outputs = [replace(s, labels=(*leading, *s.labels[1:])[: len(s.shape)]) for s in runner.outputs]
    signature = Signature(tuple(inputs), tuple(outputs), batching.max_batch_size, keeps_batch_axis)
    _check_declared_shapes(signature, cases)
    accepted = [] if job.trusts_inputs else gate.answered_anyway(runner, axes, batching.max_batch_size)
    requires.update(_release_needed(signature, serving.target))
    report = Report(
        network.description,
        exporter.name,
        describe_graph(folder, requires),
        batching.reason,
        (verdict.parity,),
        verdict.outputs,
        (*network.notes, *export.notes, *caveats.guard_notes(kept), *verdict.notes),
        warnings=(*caveats.guard_warnings(export, kept, accepted), *verdict.warnings),
    )
    proof = Proof(network.run, gate.judge, gate.examples, probes, needs_triton=False)
    has_limit = serving.max_batch_size or is_bounded or BATCH in export.suspects
    return replace(
        Artifact(
            job.name, serving, folder, signature, configs.parse('backend: "onnxruntime"'), report, proof
        ),
        tools={**network.tools, **versions("onnx", "onnxruntime", "onnxruntime-gpu")},
        requires=requires,
        takes_any_batch=batching.max_batch_size == DEFAULT_MAX_BATCH_SIZE and not has_limit,
        is_bounded=is_bounded,
    )


def _hints(export: Export, gate: Gate) -> Hints:
    graphs = export.model.graphs()
    weights = sum(
        v.const_value.size for g in graphs for v in g.initializers.values() if v.const_value is not None
    )
    row = max(
        sum(np.atleast_1d(array)[:1].size for array in (*case.inputs.values(), *case.outputs.values()))
        for case in gate.examples
    )
    # A frozen value may be the length of a Python loop, which the graph does not show.
    unbounded = () if export.frozen_at else unbounded_inputs(export.model)
    return Hints(
        export.suspects, bool(export.frozen_at), unbounded, weights < _LIGHT_WEIGHTS and row < _LIGHT_ROW
    )


def _check_declared_shapes(signature: Signature, cases: Sequence[Case]) -> None:
    """Triton refuses an answer whose shape the config does not allow."""
    for case in cases:
        for spec in signature.outputs:
            if not spec.fits(shape := case.outputs[spec.name].shape):
                raise ParityError(f"it declares {spec}, but on {case} the source gives shape {list(shape)}")


def _sample(gate: Gate, axes: Axes) -> Tensors:
    """The input to export with. Exporters take an axis of size 1 for a constant, so avoid those."""

    def has_no_ones(case: Case) -> bool:
        return all(axes.size(case.inputs, label) > 1 for label in axes.names)

    largest = max(gate.examples, key=lambda case: sum(array.size for array in case.inputs.values()))
    if has_no_ones(largest):
        return largest.inputs
    for size in (2, 4):
        sample = axes.resize(
            largest.inputs, {n: size for n in axes.names if axes.size(largest.inputs, n) == 1}
        )
        if gate.prober.accepts(sample):
            return sample
    return next(filter(has_no_ones, gate.probes(axes)), largest).inputs


def _fit_versions(export: Export, target: Target | None) -> dict[str, Any]:
    onnx_graph.lower_ir_version(export.model, (target or resolve_target(WIDEST)).max_ir)
    ir_version, opset = export.model.ir_version, onnx_graph.opset_of(export.model)
    if target is not None and (opset > target.max_opset or ir_version > target.max_ir):
        raise GraphError(
            f"it needs opset {opset} and IR {ir_version}, and release {target.release} reads up to opset "
            f"{target.max_opset} and IR {target.max_ir}"
        )
    return {"onnx_ir": ir_version, "onnx_opset": opset}


def _save(export: Export, cases: list[Case], axes: Axes, folder: Path) -> OnnxRunner:
    batches = [axes.size(case.inputs, BATCH) for case in cases] if BATCH in axes.names else None
    onnx_graph.declare_outputs(export.model, [case.outputs for case in cases], batches)
    path = onnx_graph.save(export.model, folder)
    runner = OnnxRunner(path)
    inferred = {spec.name: spec.shape for spec in runner.outputs}
    if inferred != onnx_graph.output_shapes(export.model):
        onnx_graph.pin_output_shapes(path, inferred)
        runner = OnnxRunner(path)  # The gate runs the very bytes that ship.
    return runner


def _release_needed(signature: Signature, target: Target | None) -> dict[str, str]:
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype == "BF16":
            if target is not None and target.release < FIRST_WITH_BF16:
                raise BuildError(
                    f"'{spec.name}' is BF16, which Triton's ONNX backend carries from release {FIRST_WITH_BF16} "
                    f"on, and the target is {target.release}. Cast it to float32 in the model, or raise the target."
                )
            return {"release": FIRST_WITH_BF16}
    return {}


def _distinct(failures: list[tuple[str, Exception]]) -> dict[str, Exception]:
    """Each exporter's first failure. The later ones come from fallbacks that nobody asked for."""
    return dict(reversed(failures))


def _failure(network: Network, failures: list[tuple[str, Exception]]) -> BuildError:
    reasons = "".join(f"\n  {name}: {error}." for name, error in sorted(_distinct(failures).items()))
    if any(isinstance(error, ParityError) for _, error in failures):
        return ParityError(
            f"No export of {network.description} gives its answers.{reasons}\n{network.advice} If the input cannot "
            "hold such values, say what it can with `ranges`; if the error is acceptable, set `tolerance`."
        )
    return BuildError(f"{network.description} cannot be exported to ONNX.{reasons}\n{network.advice}")
