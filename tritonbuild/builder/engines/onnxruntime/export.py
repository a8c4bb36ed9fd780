"""Building a network as ONNX: try its exporters in turn, and keep the first export that passes the gate."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.calls import check_examples
from tritonbuild.builder.engines.network import Export, Exporter, ExportJob, Network
from tritonbuild.builder.engines.onnxruntime import caveats
from tritonbuild.builder.engines.onnxruntime.reduce import reduce_precision
from tritonbuild.builder.engines.tensorrt.engine import TensorRT
from tritonbuild.builder.graph import guards, onnx_graph
from tritonbuild.builder.graph.dataflow import unbounded_inputs
from tritonbuild.builder.graph.onnx_graph import GraphError, ValueBranchError
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.settings import Options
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


def build_network(network: Network, options: Options, workspace: Path) -> Artifact:
    logger.info("Running %s on the examples", network.description)
    gate = _open_gate(network, options)
    tensorrt = TensorRT(options, gate) if options.format == "tensorrt" or options.accelerator else None
    failures: list[tuple[str, Exception]] = []
    for exporter, axes in _attempts(network, gate, options, failures):
        remove_tree(workspace)
        try:
            artifact = _attempt(network, exporter, axes, gate, options, workspace)
        except (GraphError, ParityError) as error:
            logger.debug("The %s export is not usable: %s", exporter.name, error)
            failures.append((exporter.name, error))
            continue
        report = artifact.report
        notes = [f"{name} export not used: {error}" for name, error in _distinct(failures)]
        fixed = () if options.trusts_inputs else caveats.fixed_axes(network, gate, axes)
        report = replace(report, notes=(*notes, *report.notes), warnings=(*fixed, *report.warnings))
        artifact = replace(artifact, report=report)
        if options.precision != "fp32":
            artifact = reduce_precision(artifact, gate, axes, workspace)
        return tensorrt.apply(artifact, gate, axes, workspace) if tensorrt else artifact
    raise _failure(network, failures)


def _open_gate(network: Network, options: Options) -> Gate:
    check_examples(network.examples)
    axes = find_axes(network.examples, options.dynamic, network.declared, network.free)
    kinds = {spec.name: spec.kind for spec in network.declared or network.free}
    source = Source(network.run, network.examples, axes, kinds, network.rounded(axes))
    gate = Gate(source, Policy(options.tolerance, network.precision), options.ranges, options.max_batch_size)
    for change in gate.randomness:
        raise BuildError(
            f"{network.description} gives different answers to the same input, so no export can be proven: "
            f"{change.detail}. Look for random numbers, dropout that ignores evaluation mode, or state kept "
            'between calls; or pass format="python".'
        )
    return gate


def _attempts(
    network: Network, gate: Gate, options: Options, failures: list[tuple[str, Exception]]
) -> Iterator[tuple[Exporter, Axes]]:
    """The exports worth trying, given the `failures` so far."""
    exporters = network.exporters(options.target.max_opset if options.target else None)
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
    if network.declared is None and not branches and not options.max_batch_size and gate.has_one_batch_size():
        yield from ((e, gate.axes.without_batch()) for e in exporters if e.opset == exporters[0].opset)


def _attempt(
    network: Network, exporter: Exporter, axes: Axes, gate: Gate, options: Options, workspace: Path
) -> Artifact:
    scratch, folder = workspace / "scratch", workspace / "version"
    scratch.mkdir(parents=True)
    folder.mkdir()
    logger.info(
        "Writing the ONNX graph" if exporter.name.startswith("none") else f"Exporting with {exporter.name}"
    )
    # TensorRT answers an index that is out of range with zeros, so a guard would not stop it.
    guarded = not (options.trusts_inputs or options.uses_tensorrt)
    export = exporter.export(
        ExportJob(_sample(gate, axes), axes, list(gate.examples[0].outputs), scratch, guarded)
    )
    requires = _fit_versions(export, options.target)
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
    keeps_batch_axis = batching.keeps_batch_axis and not options.uses_tensorrt  # A plan has a largest batch.
    leading = (BATCH,) if batching.max_batch_size or keeps_batch_axis else (None,)
    signature = Signature(
        tuple(replace(spec, labels=axes.stated_labels(spec.name)) for spec in runner.inputs),
        tuple(
            replace(spec, labels=(*leading, *spec.labels[1:])[: len(spec.shape)]) for spec in runner.outputs
        ),
        batching.max_batch_size,
        keeps_batch_axis,
    )
    _check_declared_shapes(signature, cases)
    accepted = [] if options.trusts_inputs else gate.answered_anyway(runner, axes, batching.max_batch_size)
    size = human_size(folder_size(folder))
    since = _oldest_release(requires, signature, options.target)
    if any(spec.dtype == "BF16" for spec in (*signature.inputs, *signature.outputs)):
        requires["release"] = FIRST_WITH_BF16
    report = Report(
        network.description,
        exporter.name,
        f"ONNX, IR {requires['onnx_ir']}, opset {requires['onnx_opset']}, {size}; for Triton {since}",
        batching.reason,
        (verdict.parity,),
        verdict.outputs,
        (*network.notes, *export.notes, *caveats.guard_notes(export, kept), *verdict.notes),
        warnings=(*caveats.guard_warnings(export, kept, accepted), *verdict.warnings),
    )
    tools = {**network.tools, **versions("onnx", "onnxruntime", "onnxruntime-gpu")}
    config = configs.parse('backend: "onnxruntime"')
    return Artifact(
        options,
        folder,
        signature,
        config,
        report,
        gate.examples,
        gate.judge,
        network.run,
        probes,
        tools=tools,
        probes_in_triton=False,
        requires=requires,
        takes_any_batch=batching.max_batch_size == DEFAULT_MAX_BATCH_SIZE
        and not (options.max_batch_size or options.uses_tensorrt or BATCH in export.suspects),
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


def _oldest_release(requires: dict[str, Any], signature: Signature, target: Target | None) -> str:
    release = oldest_release_for(requires["onnx_ir"], requires["onnx_opset"])
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype == "BF16":
            if target is not None and target.release < FIRST_WITH_BF16:
                raise BuildError(
                    f"'{spec.name}' is BF16, which Triton's ONNX backend carries from release {FIRST_WITH_BF16} "
                    f"on, and the target is {target.release}. Cast it to float32 in the model, or raise the target."
                )
            release = release and max(release, FIRST_WITH_BF16)
    return f"{release} and later" if release else "releases later than any that tritonbuild knows"


def _distinct(failures: list[tuple[str, Exception]]) -> list[tuple[str, Exception]]:
    """Each exporter's first failure. The later ones come from fallbacks that nobody asked for."""
    return list({name: (name, error) for name, error in reversed(failures)}.values())[::-1]


def _failure(network: Network, failures: list[tuple[str, Exception]]) -> BuildError:
    reasons = "".join(
        f"\n  {name}: {error}." for name, error in sorted(_distinct(failures), key=lambda f: f[0])
    )
    if any(isinstance(error, ParityError) for _, error in failures):
        return ParityError(
            f"No export of {network.description} gives its answers.{reasons}\n{network.advice} If the input cannot "
            "hold such values, say what it can with `ranges`; if the error is acceptable, set `tolerance`."
        )
    return BuildError(f"{network.description} cannot be exported to ONNX.{reasons}\n{network.advice}")
