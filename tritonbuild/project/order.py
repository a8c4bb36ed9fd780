"""Chooses which models of a project to build, and in which order."""

import graphlib
from collections.abc import Sequence

from tritonbuild.project.file import Model, Project
from tritonbuild.project.paths import names_a_model
from tritonbuild.project.status import recorded_calls


def build_order(project: Project, names: Sequence[str]) -> list[Model]:
    """Return the named models, or all of them, with each model after those that it calls.

    The named models come with the models that they call, and with the built pipelines that call any of those,
    which would otherwise be left with a step that they were not checked with.
    """
    project.require_models(names)
    calls = {name: _calls(project, model) for name, model in project.models.items()}
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        circle = " calls ".join(f"'{name}'" for name in reversed(error.args[1]))
        project.refuse([f"The pipelines form a circle: {circle}. Remove one of these steps."])
    chosen = list(names or project.models)
    for name in chosen:
        callers = [own for own in calls if name in calls[own] and (project.repository / own).is_dir()]
        chosen += [own for own in (*calls[name], *callers) if own not in chosen]
    ordered: dict[str, Model] = {}

    def add(name: str) -> None:
        if name not in ordered:
            for called in calls[name]:
                add(called)
            ordered[name] = project.models[name]

    # Python code may define a pipeline, and which models that calls is not known before it is built.
    for model in sorted(project.models.values(), key=lambda own: own.is_code):
        if model.name in chosen:
            add(model.name)
    return list(ordered.values())


def _calls(project: Project, model: Model) -> list[str]:
    steps = [step["source"] for step in model.steps if names_a_model(step["source"], project.root)]
    recorded = recorded_calls(project.repository, model.name) if model.is_code else {}
    return [name for name in (*steps, *recorded) if name in project.models]
