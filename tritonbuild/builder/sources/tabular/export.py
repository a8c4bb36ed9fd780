"""Exports a tabular model to ONNX, and checks the export against the model's own library."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tritonbuild._backends.tasks.slots import MISSING
from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.engines.onnxruntime.engine import OnnxRuntime
from tritonbuild.builder.engines.onnxruntime.export import describe_graph
from tritonbuild.builder.ensemble import ensemble_artifact, link_by_name
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE, GraphError
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.steps import Step, build_step
from tritonbuild.builder.sources.tabular.dataset import INPUT, Table
from tritonbuild.builder.sources.tabular.estimators import NotExportable, steps_of
from tritonbuild.builder.sources.tabular.graph import add_estimator, finished
from tritonbuild.builder.sources.tabular.nodes import IR_VERSION, OPSETS, Nodes
from tritonbuild.builder.sources.tabular.preprocessing import SLOTS, Preprocessing, Slot
from tritonbuild.builder.sources.tabular.probes import random_rows, special_values
from tritonbuild.builder.sources.tabular.thresholds import SplitProbes
from tritonbuild.builder.sources.tabular.trees import Forest, read_forest
from tritonbuild.host.imports import describe, versions
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.parity.cases import Case, Origin, counted
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Policy, Tolerance, Tolerances
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import BATCH, Signature, TensorSpec

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-5
_ROWS_ALONE = 8


def export_table(
    table: Table, description: str, examples: list[Case], others: list[Case], job: Job
) -> list[Artifact]:
    """Return the graph, or an ensemble of a step that reads the rows and the graph. Raises `NotExportable`.

    `examples` are stored with the model, and `others` have the remaining rows of the user's examples.
    """
    logger.info("Exporting %s to ONNX", description)
    try:
        with quiet_logging():
            *steps, last = steps_of(table.predictor.estimator)
            forest, nodes = read_forest(last), Nodes()
            preprocessing = Preprocessing(table, nodes)
            features = preprocessing.features(steps, list(range(table.first.shape[1])))
            add_estimator(nodes, last, forest, features, table.outputs)
            refused, special = special_values(table, preprocessing.slots)
            probes, covered = _probes(table, steps, forest, refused)
    except NotExportable:
        raise
    # The libraries' internals differ between releases, and their own predictor works.
    except Exception as error:
        logger.debug("The export failed", exc_info=True)
        raise NotExportable(f"the export failed ({describe(error).splitlines()[0]})") from error
    members = _members(table, nodes, refused, job)

    def run(inputs: Tensors) -> Tensors:
        for member in members:
            inputs = member.expectation.source(inputs)
        return inputs

    logger.info("Comparing the export with the source model")
    probes = [*others, *special, *probes]
    comparator = Comparator(_policy(job.checking.tolerance, [*examples, *probes]), table.run)
    outcome = comparator.compare(run, [*examples, *probes])
    if outcome.failure:
        raise NotExportable(f"the export gave other answers: {outcome.failure}")
    example_rows = sum(len(case.inputs[INPUT]) for case in (*examples, *others))
    generated = sum(len(case.inputs[INPUT]) for case in probes[len(others) :])
    detail = (
        f"the outputs match the source model on {counted(example_rows, 'example row')} and on {generated:,} "
        f"generated rows{covered}"
    )
    rows = job.serving.max_batch_size or 0
    report = Report(
        description,
        "tritonbuild, in FP64" if forest else "skl2onnx, in FP64",
        members[-1].report.artifact,
        f"up to {rows} rows; rows had the same output alone as in a batch" if rows else "off, as requested",
        (outcome.check("parity", detail),),
        outcome.outputs,
    )
    expectation = Expectation(table.run, comparator, examples, probes)
    tools = versions("scikit-learn", "xgboost", "xgboost-cpu", "lightgbm", "skl2onnx", "onnx", "onnxruntime")
    if len(members) == 1:
        serving = replace(members[0].serving, warmup=job.serving.warmup)
        return [replace(members[0], serving=serving, report=report, expectation=expectation, tools=tools)]
    report = replace(
        report, artifact=f"an ensemble of {', '.join(m.name for m in members)}; {report.artifact}"
    )
    links = map(link_by_name, members)
    signature = Signature((table.input,), table.outputs, rows)
    ensemble = ensemble_artifact(job.changed(config=None), links, False, signature, report, expectation)
    return [*members, replace(ensemble, tools=tools)]


def _probes(
    table: Table, steps: list[Any], forest: Forest | None, refused: dict[Slot, list[str]]
) -> tuple[list[Case], str]:
    """Return the generated cases, and the end of a sentence that says which splits they cover."""
    mixed = table.case("rows of mixed values", random_rows(table, list(refused), refused), Origin.RANDOM)
    cases = [mixed]
    for row in range(_ROWS_ALONE):  # The expected outputs come from the batch.
        inputs, outputs = (
            {name: a[row : row + 1] for name, a in side.items()} for side in (mixed.inputs, mixed.outputs)
        )
        cases.append(Case("one of those rows alone", inputs, outputs, Origin.RANDOM))
    if forest is None:
        return cases, ""
    splits = SplitProbes(table, steps, forest, refused)
    cases.append(table.case("rows next to the trees' thresholds", splits.rows, Origin.RANDOM))
    share = "all" if splits.probed == splits.total else f"{splits.probed:,} of"
    return cases, f", which include both sides of {share} the trees' {counted(splits.total, 'split')}"


def _members(table: Table, nodes: Nodes, refused: dict[Slot, list[str]], job: Job) -> list[Artifact]:
    """Write the graph, and before it the step that reads the rows if the graph cannot take them as they are."""
    slots, rows = list(refused), job.serving.max_batch_size or 0
    if not table.input.kind and not any(slot.categories or MISSING in refused[slot] for slot in slots):
        columns = np.array([slot.column for slot in slots], np.int64)
        nodes.add(
            "Cast", nodes.add("Gather", INPUT, columns, axis=1), output=SLOTS, to=onnx.TensorProto.DOUBLE
        )
        nodes.nodes[:] = [*nodes.nodes[-2:], *nodes.nodes[:-2]]  # These two run first.
        return [_graph(nodes, table.input, table, job)]
    if job.is_step:
        raise NotExportable("the export would be an ensemble, and a step of a pipeline must be one model")
    matrix = TensorSpec(SLOTS, "FP64", (-1, len(slots)), labels=(BATCH, None))
    names, dtypes = table.first.columns, table.dtypes
    settings = [
        {
            "column": str(names[slot.column]) if table.input.kind else slot.column,
            "dtype": dtypes[slot.column],
            "refuses": refused[slot],
            "categories": slot.categories,
        }
        for slot in slots
    ]
    step = Step({"step": "tasks.slots.Slots", "slots": settings})
    graph = _graph(nodes, matrix, table, job.step("graph", config=job.serving.config, max_batch_size=rows))
    return [
        build_step(step, job.step("rows"), Signature((table.input,), (matrix,), rows), 0, job.serving.count),
        graph,
    ]


def _graph(nodes: Nodes, source: TensorSpec, table: Table, job: Job) -> Artifact:
    (folder := job.workspace.folder / "graph").mkdir(parents=True)
    onnx.save(finished(nodes, source, table.outputs), folder / MODEL_FILE)
    try:
        runner = OnnxRunner(folder / MODEL_FILE)
    except GraphError as error:
        raise NotExportable(str(error).rstrip(".")) from error
    config = configs.parse('backend: "onnxruntime"')
    # A few rows take microseconds, so more threads would only spin. More instances use more cores.
    config.parameters[OnnxRuntime.threads_key].string_value = "1"
    requires = {"onnx_ir": IR_VERSION, "onnx_opset": OPSETS[""]}
    rows = job.serving.max_batch_size or 0
    note = "its outputs are checked as part of the whole ensemble"
    report = Report(
        "graph",
        "none",
        describe_graph(folder, requires),
        f"up to {rows} rows" if rows else "off",
        (),
        (),
        (note,),
    )
    signature = Signature((source,), table.outputs, rows)
    expectation = Expectation(runner, Comparator(Policy()), replay=False)
    serving = replace(job.serving, warmup=False)
    return Artifact(job.name, serving, folder, signature, config, report, expectation, requires=requires)


def _policy(asked: Tolerances, cases: list[Case]) -> Policy:
    """Require equal labels and nearly equal numbers.

    The limits are explicit, because the default tolerance allows whatever rounding the inputs would explain, and next
    to a threshold that is any answer.
    """
    given, outputs = Policy(asked), cases[0].outputs
    given.check(outputs)
    limits = {"label": Tolerance(0, 0), "probabilities": Tolerance(0, _TOLERANCE)}
    if "prediction" in outputs:
        usual = np.median(np.abs(np.concatenate([case.outputs["prediction"] for case in cases])))
        limits["prediction"] = Tolerance(_TOLERANCE, _TOLERANCE * float(usual))
    return Policy({name: limits[name] if given.is_default(name) else given.given(name) for name in outputs})
