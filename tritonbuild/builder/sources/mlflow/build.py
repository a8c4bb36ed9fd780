"""Builds an MLflow model in its native flavor if tritonbuild supports that, and otherwise through pyfunc."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tritonbuild._backends.python.pyfunc import Pyfunc
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.environment import wants_auto
from tritonbuild.builder.engines.python.engine import Python
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import Adapter, NetworkAdapter
from tritonbuild.builder.sources.code import CodeAdapter
from tritonbuild.builder.sources.mlflow.flavors import native_source
from tritonbuild.builder.sources.mlflow.logged import Logged
from tritonbuild.builder.sources.tabular.adapter import TabularAdapter
from tritonbuild.errors import BuildError, NotApplicable
from tritonbuild.host.imports import require


def build_logged(
    source: str, description: str, adapter_for: Callable[[Any], Adapter], job: Job
) -> list[Artifact]:
    logged = Logged.open(source, job.workspace.stack)
    flavor, native = native_source(logged, description) or ("pyfunc", None)
    adapter = _pyfunc(logged, description, job) if native is None else adapter_for(native)
    notes: list[str] = []
    if not job.is_step or job.checking.examples is None:
        job = job.changed(examples=_examples(logged, adapter, job.checking.examples, notes) or None)
    if not adapter.has_own_axes:
        names = adapter.input_names() if logged.dynamic_axes("") else None
        axes = logged.dynamic_axes(names.required[0] if names and names.required else "input")
        job = job.changed(dynamic={**axes, **job.checking.dynamic})
    if native is None:
        job = job.changed(files=logged.files())
    may_be_code = isinstance(adapter, CodeAdapter | TabularAdapter) or job.conversion.format == Python.name
    packs_logged = may_be_code and wants_auto(job.packaging.env, job.serving.target, tied=False)
    if packs_logged and (logged.folder / "requirements.txt").is_file():
        job = job.changed(env=logged.requirements(needs_mlflow=native is None))
    *steps, built = adapter.build(job)
    if built.requires.get("env") and isinstance(job.packaging.env, list) and packs_logged:
        notes.append(
            "the packed environment has the logged requirements, with a NumPy that the server can load"
        )
    warnings = list(built.report.warnings)
    if others := logged.other_versions():
        warnings.append(
            f"the model was logged with {', '.join(others)}. The checks used the installed versions, which may give "
            "other answers than in training. To rule that out, build in an environment with the logged ones"
        )
    about = f"MLflow model {description}, {flavor} flavor" + (
        "" if native is None else f": {built.report.source}"
    )
    return [*steps, built.with_notes(*notes).reporting(source=about, warnings=tuple(warnings))]


def _pyfunc(logged: Logged, description: str, job: Job) -> Adapter:
    if "python_function" not in logged.model.flavors:
        raise BuildError(
            f"{description} has only the MLflow flavors {', '.join(logged.model.flavors) or '(none)'}, and tritonbuild "
            "cannot build any of them. Log it with the python_function flavor too."
        )
    if job.packaging.files:
        raise NotApplicable(
            f"The argument `files` does not apply to {description}, because an MLflow model has its own artifacts. "
            "Leave it out.",
            "files",
        )
    # Loading the spec changes this setting.
    job.workspace.stack.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
    adapter = CodeAdapter(Pyfunc(require("mlflow.pyfunc", "mlflow").load_model))
    adapter.description = description
    return adapter


def _examples(logged: Logged, adapter: Adapter, given: Any, notes: list[str]) -> list[Any]:
    """Return the examples in the form that the adapter takes."""
    calls = logged.examples(given)
    # A logged example has the form of a library's pipeline, and only plain texts carry over.
    if adapter.is_from_hub:
        return calls if given is None and all(isinstance(call, str | list) for call in calls) else given
    if calls and given is None:
        notes.append("the example is the model's logged input example")
    is_needed = not isinstance(adapter, TabularAdapter) and not adapter.has_own_axes
    if not calls and is_needed and (generated := logged.generated_example()) is not None:
        notes.append("the model has no logged input example, so the example was generated from its signature")
        calls = [generated]
    # MLflow gives a network the values of a DataFrame as one FP32 matrix.
    if isinstance(adapter, NetworkAdapter):
        return [call.to_numpy(np.float32) if isinstance(call, pd.DataFrame) else call for call in calls]
    return calls
