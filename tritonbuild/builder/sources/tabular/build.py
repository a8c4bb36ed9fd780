"""Builds a tabular model: as ONNX if that gives the library's answers, and otherwise with the library's predictor."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from tritonbuild._backends.python.predictor import Predictor
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.engines.onnxruntime.engine import OnnxRuntime
from tritonbuild.builder.engines.python.describe import GivenInputs, Side
from tritonbuild.builder.engines.python.engine import Python
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.tabular.dataset import Table
from tritonbuild.builder.sources.tabular.estimators import (
    NotExportable,
    column_names,
    is_a,
    unknown_code,
)
from tritonbuild.builder.sources.tabular.export import export_table
from tritonbuild.builder.sources.tabular.rows import example_rows, generated_rows, is_table
from tritonbuild.errors import BuildError, ExampleError, NotApplicable, ParityError, RequestError
from tritonbuild.host.files import remove_tree
from tritonbuild.host.imports import describe
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.parity.cases import Case, Origin
from tritonbuild.parity.precision import Precision

logger = logging.getLogger(__name__)

_MAX_BATCH_SIZE = 1024
_STORED_ROWS = 128  # The first rows of each example are stored in the repository.
_CHECKED_CELLS = 1_000_000  # The remaining rows are only checked, up to this many values.
_NO_EXAMPLES = (
    "no examples were given, so the column types come from the model and the check used generated rows. Examples "
    "from your own data make the check stronger"
)


@dataclass(frozen=True)
class _AsCode:
    """The library's predictor as a source for the Python engine."""

    description: str
    predictor: Predictor
    calls: list[Any]

    def code(self, job: Job) -> Code:
        return Code(self.description, {"form": "spec", "object": self.predictor}, self.calls)


def build_estimator(model: Any, description: str, job: Job) -> list[Artifact]:
    _check_model(model, description)
    _check_arguments(description, job)
    calls = example_rows(model, job.checking.examples)
    notes = [] if calls else [_NO_EXAMPLES]
    if not calls and (generated := generated_rows(model)) is None:
        raise BuildError(
            f"{description} does not say which inputs it takes, and no examples were given. Provide some of the "
            "rows that it was trained on with `tb.build(examples=...)`."
        )
    predictor = _predictor(model, description, calls or [generated], bool(calls))
    if "probabilities" in predictor.outputs:
        notes.append(f"the columns of 'probabilities' are the classes {_shown(model.classes_)}")
    *steps, built = _build(predictor, description, calls or [generated], _with_defaults(job, model, notes))
    return [*steps, built.with_notes(*notes)]


def _build(predictor: Predictor, description: str, calls: list[Any], job: Job) -> list[Artifact]:
    asked, others = job.conversion.format, list[Case]()
    try:
        if not all(map(is_table, calls)):
            raise NotExportable("its input is not a DataFrame or a matrix of numbers")
        table = Table.of(predictor, calls)
        examples, others = _example_cases(table, job.serving.max_batch_size)
        calls = [GivenInputs(Side("single", (table.input,)), [case.inputs for case in examples])]
        if asked != Python.name:
            return export_table(table, description, examples, others, job)
        reason = "as requested"
    except NotExportable as error:
        if asked == OnnxRuntime.name:
            raise ParityError(
                f"{description} cannot be served as ONNX, because {error}. To serve it with its own library, leave "
                f"out the argument `format`, or use {job.python_format_advice()}."
            ) from error
        reason = "as requested" if asked else f"instead of ONNX, because {error}"
        logger.info("Serving the library's own predictor %s", reason)
        remove_tree(job.workspace.folder)
    [built] = Python().build(_AsCode(description, predictor, calls), job)
    return [built.expecting(probes=others).with_notes(f"the library's own predictor is served {reason}")]


def _check_model(model: Any, description: str) -> None:
    try:
        if not is_a(model, "Booster"):
            check_is_fitted(model)
    except NotFittedError:
        raise BuildError(
            f"{description} is not fitted yet. Call its `fit` method, and then build it."
        ) from None
    except TypeError:
        pass  # It has no `fit` method.
    if not hasattr(model, "predict"):
        raise BuildError(
            f"{description} has no `predict` method. To serve another method as Python code, build that method, "
            "such as `model.transform`."
        )


def _check_arguments(description: str, job: Job) -> None:
    unused = {
        "format": job.conversion.format not in (None, OnnxRuntime.name, Python.name),
        "accelerator": job.conversion.accelerator,
        "precision": job.conversion.precision is not Precision.FP32,
        "dynamic": job.checking.dynamic and not job.is_step,
        "ranges": job.checking.ranges and not job.is_step,
    }
    for argument in filter(unused.get, unused):
        raise NotApplicable(
            f"The value of the argument `{argument}` does not apply to a tabular model such as {description}. Leave "
            "it out.",
            argument,
        )


def _with_defaults(job: Job, model: Any, notes: list[str]) -> Job:
    """Run on the CPU, warm up, and batch a model that is known to treat each row separately."""
    serving = job.serving
    rows = serving.max_batch_size
    if rows is None and (unknown := unknown_code(model)):
        notes.append(
            f"batching is not the default, because tritonbuild does not know how {unknown} treats a batch"
        )
    elif rows is None:
        rows = _MAX_BATCH_SIZE
    device = "cpu" if serving.device == "auto" else serving.device
    return job.changed(max_batch_size=rows, device=device, warmup=serving.warmup is not False, dynamic={})


def _predictor(model: Any, description: str, calls: list[Any], are_given: bool) -> Predictor:
    """Run the model on the examples, to find its outputs."""
    outputs: tuple[str, ...] = ("prediction",)
    if not is_a(model, "Booster") and is_classifier(model):
        # A model with several targets has a list of probabilities for each, which do not fit in one tensor.
        has_matrix = hasattr(model, "predict_proba") and not isinstance(getattr(model, "classes_", []), list)
        outputs = ("label", "probabilities") if has_matrix else ("label",)
    predictor = Predictor(model, column_names(model), outputs)
    for number, call in enumerate(calls, 1):
        try:
            with quiet_logging():
                if is_table(call):
                    predictor.invoke(call[: max(_STORED_ROWS, _CHECKED_CELLS // call.shape[1])])
        except Exception as error:
            cause = describe(error).splitlines()[0].rstrip(".")
            raise ExampleError(
                f"{description} fails on {f'example {number}' if are_given else 'generated rows'}: {cause}. Provide "
                "rows with the same column types as in training with `tb.build(examples=...)`."
            ) from error
    return predictor


def _example_cases(table: Table, limit: int | None) -> tuple[list[Case], list[Case]]:
    """Return the first rows of each example, and the remaining rows."""
    stored, checked = min(limit or _STORED_ROWS, _STORED_ROWS), _CHECKED_CELLS // table.first.shape[1]
    examples, others = [], []
    for number, rows in enumerate(table.examples, 1):
        try:
            examples.append(table.case(f"example {number}", rows[:stored], Origin.EXAMPLE))
            if len(rest := rows[stored:checked]):
                others.append(table.case(f"the remaining rows of example {number}", rest))
        except RequestError as error:
            raise ExampleError(f"Example {number} cannot be sent to the model. {error}") from error
    return examples, others


def _shown(classes: Any) -> str:
    values = np.asarray(classes).tolist()
    return ", ".join(map(repr, values[:20])) + (", ..." if values[20:] else "")
