"""Exports a network to ONNX by trying each exporter in turn until an export passes the parity check."""

import logging
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.engines.base import Model
from tritonbuild.builder.engines.network import Export, Exporter, ExportJob, Network
from tritonbuild.builder.engines.onnxruntime import caveats
from tritonbuild.builder.examples import check_examples
from tritonbuild.builder.graph import guards, onnx_graph
from tritonbuild.builder.graph.dataflow import unbounded_inputs
from tritonbuild.builder.graph.onnx_graph import GraphError, ValueBranchError
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError, NotApplicable, ParityError
from tritonbuild.host.files import folder_size, human_size, remove_tree
from tritonbuild.host.imports import versions
from tritonbuild.parity.axes import Axes, find_axes
from tritonbuild.parity.cases import Case, Origin
from tritonbuild.parity.comparator import ComparisonFailed
from tritonbuild.parity.parity_check import ParityCheck, Source
from tritonbuild.parity.policy import Policy
from tritonbuild.parity.probes import Hints
from tritonbuild.parity.rows import DEFAULT_MAX_BATCH_SIZE
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import BATCH, Signature
from tritonbuild.repository.targets import (
    DEFAULT_RELEASE,
    FIRST_WITH_BF16,
    Target,
    oldest_release_for,
    resolve_target,
)

logger = logging.getLogger(__name__)

# Additional probes are cheap for a model with fewer weights, and fewer values in each row, than these limits.
_LIGHT_WEIGHTS, _LIGHT_ROW = 1_000_000, 2_000


@dataclass(frozen=True)
class Exported:
    """An FP32 export, with the parity check that it passed and its dynamic axes."""

    artifact: Artifact
    parity_check: ParityCheck
    axes: Axes


def open_network(model: Model, job: Job) -> tuple[Network, ParityCheck]:
    """Load the source model and run it on the examples, to set up the parity check."""
    checking = job.checking
    network = model.network(checking.examples, job.workspace.stack)
    if not job.is_step and (job.packaging.env or job.packaging.files):
        argument = "env" if job.packaging.env else "files"
        raise NotApplicable(
            f"The argument `{argument}` applies only to Python code, but {network.description} is built as an ONNX "
            f"graph. Remove it{caveats.or_use_python(network, job)}.",
            argument,
        )
    logger.info("Running the source model on the examples")
    for name, note in caveats.required_inputs(network, job).items():
        if not all(name in example for example in network.examples):
            raise BuildError(f"Only some of the examples have the input '{name}'. The {note}.")
    check_examples(network.examples)
    axes = find_axes(network.examples, checking.dynamic, network.declared, network.free)
    kinds = {spec.name: spec.kind for spec in network.declared or network.free}
    source = Source(network.run, network.examples, axes, kinds, network.rounded(axes))
    policy = Policy(checking.tolerance, network.precision)
    parity_check = ParityCheck(source, policy, checking.ranges, job.serving.max_batch_size)
    for change in parity_check.randomness:
        raise BuildError(
            f"{network.description} returns different outputs for the same input, so an export cannot be checked "
            f"against it: {change.detail}. Remove any random numbers, dropout that ignores evaluation mode, or "
            f"state that is kept between calls{caveats.or_use_python(network, job)}."
        )
    return network, parity_check


def export_network(network: Network, parity_check: ParityCheck, job: Job, is_bounded: bool) -> Exported:
    """Return the first export that passes the parity check.

    `is_bounded` is True if the graph is for TensorRT, which always has a maximum batch size.
    """
    failures: list[tuple[str, Exception]] = []
    for exporter, axes in _attempts(network, parity_check, job.serving, failures):
        remove_tree(job.workspace.folder)
        try:
            artifact = _attempt(network, exporter, axes, parity_check, job, is_bounded)
        except (GraphError, ParityError) as error:
            logger.debug("The %s export is not usable: %s", exporter.name, error)
            _drop_locals(error)
            failures.append((exporter.name, error))
            continue
        report = artifact.report
        notes = [
            f"an earlier export attempt ({name}) was discarded: {error}"
            for name, error in sorted(_first_failures(failures).items())
        ]
        fixed = () if job.trusts_inputs else caveats.fixed_axes(network, parity_check, axes, job)
        artifact = artifact.reporting(notes=(*notes, *report.notes), warnings=(*fixed, *report.warnings))
        return Exported(artifact, parity_check, axes)
    raise _failure(network, failures, job)


def describe_graph(folder: Path, requires: dict[str, Any]) -> str:
    ir_version, opset = requires["onnx_ir"], requires["onnx_opset"]
    release = oldest_release_for(ir_version, opset)
    if release is None:
        releases = "needs a newer Triton release than any that tritonbuild knows"
    else:
        releases = f"loads in Triton {max(release, requires.get('release', ''))} and later"
    return f"ONNX, IR version {ir_version}, opset {opset}, {human_size(folder_size(folder))}; {releases}"


def _attempts(
    network: Network, parity_check: ParityCheck, serving: Serving, failures: list[tuple[str, Exception]]
) -> Iterator[tuple[Exporter, Axes]]:
    """Yield each exporter and set of dynamic axes that is worth trying, given the `failures` so far."""
    exporters = network.exporters(serving.target.max_opset if serving.target else None)
    for exporter in exporters:
        # A later opset supports more operators, but it does not fix wrong outputs.
        if exporter.opset == exporters[0].opset or not any(isinstance(e, ParityError) for _, e in failures):
            yield exporter, parity_check.axes
    # A fixed batch size makes the export of a Python loop over rows correct. It does not fix an error that depends
    # on input values, and would only hide that error from the probes. Such errors include a branch that was
    # exported as a constant, and an export that is correct on random inputs but wrong on rows from the examples.
    branches = any(
        isinstance(error, ValueBranchError)
        or (isinstance(error, ComparisonFailed) and error.is_on_derived_probe)
        for _, error in failures
    )
    if (
        network.declared is None
        and not branches
        and not serving.max_batch_size
        and parity_check.has_one_batch_size()
    ):
        yield from (
            (e, parity_check.axes.without_batch()) for e in exporters if e.opset == exporters[0].opset
        )


def _drop_locals(error: BaseException | None) -> None:
    """Free a failed attempt's graph and session, which the frames in its error's traceback would keep in memory."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__


def _attempt(
    network: Network, exporter: Exporter, axes: Axes, parity_check: ParityCheck, job: Job, is_bounded: bool
) -> Artifact:
    serving = job.serving
    scratch, folder = job.workspace.folder / "scratch", job.workspace.folder / "version"
    scratch.mkdir(parents=True)
    folder.mkdir()
    logger.info(f"Exporting with {exporter.name}" if exporter.converts else "Writing the ONNX graph")
    # A guard fails by using an out-of-range index. TensorRT returns zeros for that, so guards have no effect there.
    guarded = not (job.trusts_inputs or is_bounded)
    export = exporter.export(
        ExportJob(_sample(parity_check, axes), axes, list(parity_check.examples[0].outputs), scratch, guarded)
    )
    requires = _fit_versions(export, serving.target)
    logger.info("Comparing the export with the source model")
    parity_check.prober.suspect(_hints(export, parity_check))
    probes = parity_check.probes(axes)
    cases = [*parity_check.examples, *probes]
    # Drop each guard that would reject a valid input. If the guard was needed, the parity check fails.
    valid = [case.inputs for case in cases if case.origin is not Origin.MISSING]
    kept = [guard for guard in export.guards if not any(map(guard.rejects, valid))]
    guards.install(export.model, kept)
    runner = _save(export, cases, axes, folder)
    try:
        verdict = parity_check.verify(runner, axes, probes)
    except ComparisonFailed as error:
        lines = "; ".join(export.frozen_at[:3])
        where = f" (the exporter recorded a tensor's value as a constant at {lines})" if lines else ""
        error.args = (f"{error}{where}",)
        raise
    logger.info("Checking that rows are independent")
    batching = parity_check.batching(runner, axes, probes, by_default=True)
    keeps_batch_axis = batching.keeps_batch_axis and not is_bounded
    leading = (BATCH,) if batching.max_batch_size or keeps_batch_axis else (None,)
    inputs = [replace(spec, labels=axes.stated_labels(spec.name)) for spec in runner.inputs]
    outputs = [replace(s, labels=(*leading, *s.labels[1:])[: len(s.shape)]) for s in runner.outputs]
    signature = Signature(tuple(inputs), tuple(outputs), batching.max_batch_size, keeps_batch_axis)
    _check_declared_shapes(signature, cases)
    accepted = (
        []
        if job.trusts_inputs
        else parity_check.accepted_invalid_probes(runner, axes, batching.max_batch_size)
    )
    requires.update(_release_needed(signature, serving.target))
    report = Report(
        network.description,
        exporter.name,
        describe_graph(folder, requires),
        batching.reason,
        (verdict.parity,),
        verdict.outputs,
        (
            *network.notes,
            *caveats.required_inputs(network, job).values(),
            *export.notes,
            *caveats.guard_notes(kept),
            *verdict.notes,
        ),
        warnings=(*caveats.guard_warnings(network, export, kept, accepted, job), *verdict.warnings),
    )
    expectation = Expectation(
        network.run, parity_check.comparator, parity_check.examples, probes, needs_triton=False
    )
    has_limit = serving.max_batch_size or is_bounded or BATCH in export.suspects
    return replace(
        Artifact(
            job.name, serving, folder, signature, configs.parse('backend: "onnxruntime"'), report, expectation
        ),
        tools={**network.tools, **versions("onnx", "onnxruntime", "onnxruntime-gpu")},
        requires=requires,
        takes_any_batch=batching.max_batch_size == DEFAULT_MAX_BATCH_SIZE and not has_limit,
        is_bounded=is_bounded,
    )


def _hints(export: Export, parity_check: ParityCheck) -> Hints:
    graphs = export.model.graphs()
    weights = sum(
        v.const_value.size for g in graphs for v in g.initializers.values() if v.const_value is not None
    )
    row = max(
        sum(np.atleast_1d(array)[:1].size for array in (*case.inputs.values(), *case.outputs.values()))
        for case in parity_check.examples
    )
    # A value that was exported as a constant may be the length of a Python loop, which is not visible in the graph.
    unbounded = () if export.frozen_at else unbounded_inputs(export.model)
    return Hints(
        export.suspects, bool(export.frozen_at), unbounded, weights < _LIGHT_WEIGHTS and row < _LIGHT_ROW
    )


def _check_declared_shapes(signature: Signature, cases: Sequence[Case]) -> None:
    """Check the declared output shapes, because Triton rejects an output whose shape does not match the config."""
    for case in cases:
        for spec in signature.outputs:
            if not spec.fits(shape := case.outputs[spec.name].shape):
                raise ParityError(
                    f"the export declares the output {spec}, but the source model returns shape {list(shape)} on "
                    f"{case}"
                )


def _sample(parity_check: ParityCheck, axes: Axes) -> Tensors:
    """Return the input to export with. It avoids dynamic axes of size 1, which exporters treat as constant."""

    def has_no_ones(case: Case) -> bool:
        return all(axes.size(case.inputs, label) > 1 for label in axes.names)

    largest = max(parity_check.examples, key=lambda case: sum(array.size for array in case.inputs.values()))
    if has_no_ones(largest):
        return largest.inputs
    for size in (2, 4):
        sample = axes.resize(
            largest.inputs, {n: size for n in axes.names if axes.size(largest.inputs, n) == 1}
        )
        if parity_check.prober.accepts(sample):
            return sample
    return next(filter(has_no_ones, parity_check.probes(axes)), largest).inputs


def _fit_versions(export: Export, target: Target | None) -> dict[str, Any]:
    onnx_graph.lower_ir_version(export.model, (target or resolve_target(DEFAULT_RELEASE)).max_ir)
    ir_version, opset = export.model.ir_version, onnx_graph.opset_of(export.model)
    if target is not None and (opset > target.max_opset or ir_version > target.max_ir):
        raise GraphError(
            f"the graph needs opset {opset} and IR version {ir_version}, but Triton {target.release} supports at "
            f"most opset {target.max_opset} and IR version {target.max_ir}"
        )
    return {"onnx_ir": ir_version, "onnx_opset": opset}


def _save(export: Export, cases: list[Case], axes: Axes, folder: Path) -> OnnxRunner:
    """Save the graph and load the saved file. This takes the weights out of `export.model`, to free them."""
    batches = [axes.size(case.inputs, BATCH) for case in cases] if BATCH in axes.names else None
    onnx_graph.declare_outputs(export.model, [case.outputs for case in cases], batches)
    path = onnx_graph.save(export.model, folder)
    for graph in export.model.graphs():
        for value in graph.initializers.values():
            value.const_value = None
    runner = OnnxRunner(path)
    inferred = {spec.name: spec.shape for spec in runner.outputs}
    if inferred != onnx_graph.output_shapes(export.model):
        del runner
        onnx_graph.pin_output_shapes(path, inferred)
        runner = OnnxRunner(path)  # The parity check must run the exact file that is published.
    return runner


def _release_needed(signature: Signature, target: Target | None) -> dict[str, str]:
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype == "BF16":
            if target is not None and target.release < FIRST_WITH_BF16:
                raise BuildError(
                    f"Tensor '{spec.name}' is BF16, which Triton's ONNX backend supports only in release "
                    f"{FIRST_WITH_BF16} and later, but the target is {target.release}. Cast the tensor to float32 "
                    f'in the model, or use `tb.build(target="{FIRST_WITH_BF16}")`.'
                )
            return {"release": FIRST_WITH_BF16}
    return {}


def _first_failures(failures: list[tuple[str, Exception]]) -> dict[str, Exception]:
    """Return each exporter's first failure. Later failures come from automatic fallbacks, which matter less."""
    return dict(reversed(failures))


def _failure(network: Network, failures: list[tuple[str, Exception]], job: Job) -> BuildError:
    reasons = "".join(f"\n  {name}: {error}." for name, error in sorted(_first_failures(failures).items()))
    advice = network.advice.after([error for _, error in failures], job)
    if any(isinstance(error, ParityError) for _, error in failures):
        return ParityError(
            f"No ONNX export of {network.description} returns the same outputs as the source model.{reasons}\n"
            f"{(advice + _parity_advice(job)).strip()}"
        )
    return BuildError(f"{network.description} cannot be exported to ONNX.{reasons}\n{advice}".strip())


def _parity_advice(job: Job) -> str:
    """Explain how to relax the parity check. The network of a Hugging Face model has no such settings."""
    if job.trusts_inputs:
        return ""
    tolerance = job.advice("tolerance") if job.is_step else "`tb.Tolerance(rtol=..., atol=...)`"
    return (
        f" If real inputs never contain such values, set the valid range of each input with {job.advice('ranges')}. "
        f"If the difference is acceptable, raise the tolerance with {tolerance}."
    )
