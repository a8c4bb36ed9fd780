"""Compares one model that both sides have."""

import contextlib
import logging
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tritonbuild.client.sync import Client
from tritonbuild.errors import TritonBuildError
from tritonbuild.parity.policy import Tolerances
from tritonbuild.project.diff.answers import compare_answers
from tritonbuild.project.diff.declarations import config_changes, file_changes, origin_changes
from tritonbuild.project.diff.exchanges import ask_examples, ask_given
from tritonbuild.project.diff.result import Answers, Change, ModelDiff, Speed
from tritonbuild.project.diff.sides import Side
from tritonbuild.project.diff.signatures import signature_changes
from tritonbuild.project.diff.speed import side_by_side
from tritonbuild.repository.sequences import as_parameters, whole_sequence

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Questions:
    """What to send to both sides, and how to judge the answers. `diff` documents the fields."""

    inputs: Any
    parameters: Mapping[str, Any]
    tolerance: Tolerances
    speed: bool


def compare_model(name: str, old: Side, new: Side, listed: list[str], questions: Questions) -> ModelDiff:
    """`listed` are the models that have a result of their own. Any other that this one calls counts as its part."""
    answers: Answers | None = None
    speed: tuple[Speed, ...] = ()
    if (
        not _is_identical(name, old, new)
        or questions.inputs is not None
        or questions.parameters
        or questions.speed
    ):
        logger.info("Comparing the answers of model '%s'", name)
        with _client(old, name) as first, _client(new, name) as second:
            answers, speed = _ask(name, (old, first), (new, second), questions)
    found = _declared(name, old, new, listed)  # This comes second, because serving can reveal a signature.
    is_changed = found.signature or found.config or found.source or (answers and answers.differing)
    return replace(found, status="changed" if is_changed else "same", answers=answers, speed=speed)


def size_of(name: str, side: Side, listed: list[str]) -> int | None:
    sizes = [side.folders[own].size for own in (name, *side.called_by(name, leaving_out=listed))]
    return None if None in sizes else sum(filter(None, sizes))


def _folders(name: str, old: Side, new: Side, leaving_out: Container[str] = ()) -> list[str]:
    """Return a model, and those that it calls on both sides. Any other shows as a change to its config."""
    after = new.called_by(name, leaving_out)
    return [name, *(own for own in old.called_by(name, leaving_out) if own in after)]


def _is_identical(name: str, old: Side, new: Side) -> bool:
    pairs = [(old.folders[own], new.folders[own]) for own in _folders(name, old, new)]
    return all(a.files is not None and (a.files, a.config) == (b.files, b.config) for a, b in pairs)


def _declared(name: str, old: Side, new: Side, listed: list[str]) -> ModelDiff:
    pairs = {own: (old.folders[own], new.folders[own]) for own in _folders(name, old, new)}
    signature = tuple(signature_changes(old.folders[name].config, new.folders[name].config))
    knows_files = all(folder.files is not None for pair in pairs.values() for folder in pair)
    config: list[Change] = []
    source: list[Change] = []
    for own in _folders(name, old, new, leaving_out=listed):
        before, after = pairs[own]
        prefix = "" if own == name else f"{own}: "
        inner = [] if own == name else signature_changes(before.config, after.config)
        config += [Change(prefix + c.about, c.old, c.new) for c in (*inner, *config_changes(before, after))]
        if knows_files:
            source += [Change(prefix + c.about, c.old, c.new) for c in file_changes(before, after)]
    changed = {own for own, (before, after) in pairs.items() if before.files != after.files}
    for called in (own for own in pairs if own in listed and own != name):
        if changed & set(_folders(called, old, new)):
            source.append(Change(f"the model '{called}', which it calls", None, None))
    if knows_files and changed:
        source = [*origin_changes(*pairs[name]), *source]
    return ModelDiff(
        name,
        "same",
        any(change.breaking for change in signature),
        signature,
        tuple(config),
        tuple(source) if knows_files else None,
        (size_of(name, old, listed), size_of(name, new, listed)),
    )


def _ask(
    name: str, old: tuple[Side, Client], new: tuple[Side, Client], questions: Questions
) -> tuple[Answers, tuple[Speed, ...]]:
    clients = old[1], new[1]
    # Each request to a model that keeps state is a whole sequence.
    configs = [side.folders[own].config for side, _ in (old, new) for own in (name, *side.called_by(name))]
    position = next(filter(None, map(whole_sequence, configs)), None)
    parameters = {**as_parameters(position), **questions.parameters}
    if questions.inputs is None:
        examples = {"old": old[0].examples(name), "new": new[0].examples(name)}
        inputs, exchanges = ask_examples(*clients, examples, parameters)
    else:
        inputs, exchanges = ask_given(*clients, questions.inputs, parameters)
    answers = compare_answers(clients[0], inputs, exchanges, questions.tolerance)
    if not questions.speed:
        return answers, ()
    logger.info("Measuring the speed of model '%s'", name)
    if not (speed := tuple(side_by_side(*clients, exchanges))):
        note = "the speed is not measured, because no request suits both models"
        answers = replace(answers, not_compared=(*answers.not_compared, note))
    return answers, speed


@contextlib.contextmanager
def _client(side: Side, name: str) -> Iterator[Client]:
    with contextlib.ExitStack() as stack:
        try:
            client = stack.enter_context(side.client(name))
        except TritonBuildError as error:
            error.args = (f"Cannot call model '{name}' of {side.label}. {error}",)
            raise
        yield client
