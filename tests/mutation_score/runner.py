"""Builds the sound models, seeds faults in what they shipped, and builds each again with each fault."""

import contextlib
import logging
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import keras
import numpy as np
import torch

from mutation_score import keras_models, onnx_models, spec_models, torch_models
from mutation_score.builds import BUILT, CRASHED, Verdict, build_sound, build_with
from mutation_score.seeding import Fault, Seeder, spread

SUBJECTS = {
    subject.name: subject
    for models in (torch_models, keras_models, onnx_models, spec_models)
    for subject in models.SUBJECTS
}


@dataclass(frozen=True)
class Results:
    sound: dict[str, Verdict]
    faults: list[tuple[Fault, Verdict]]


def measure(names, count, seed, jobs=1, progress=lambda line: None):
    with _workers(jobs) as each:
        sound, shipments = {}, {}
        for name, (verdict, shipment) in zip(names, each(partial(_try_sound, seed), names), strict=True):
            sound[name] = verdict
            progress(f"[{len(sound)}/{len(names)}] {name}: {verdict.outcome}")
            # A build that refuses the sound model would refuse its faults for the wrong reason.
            if verdict.outcome == BUILT:
                shipments[name] = shipment

        progress(f"Seeding {count} faults")
        faults = spread([Seeder(SUBJECTS[n], s.content, seed) for n, s in shipments.items()], count, seed)
        groups = {name: own for name in shipments if (own := [f for f in faults if f.model == name])}
        mutants = [[replace(shipments[name], content=f.mutant) for f in own] for name, own in groups.items()]

        judged = []
        for name, verdicts in zip(groups, each(partial(_try_mutants, seed), groups, mutants), strict=True):
            judged += zip(groups[name], verdicts, strict=True)
            survivors = sum(verdict.outcome == BUILT for verdict in verdicts)
            progress(f"[{len(judged)}/{len(faults)}] {name}: {survivors} of {len(verdicts)} faults survived")
    return Results(sound, judged)


def silence():
    """Hundreds of builds would bury the results in warnings."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


@contextlib.contextmanager
def _workers(jobs):
    """A `map` over so many processes. They are not forked, because TensorFlow has threads by now."""
    if jobs == 1:
        yield map
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), silence) as pool:
        yield pool.map


def _try_sound(seed, name):
    subject = SUBJECTS[name]
    verdict, shipment = build_sound(subject, subject.make(), seed)
    if verdict.outcome != BUILT or subject.framework == "spec":
        return verdict, shipment
    # Two controls, on a model that is made anew as it will be for the faults.
    source = subject.make()
    if subject.framework != "onnx":
        seeder = Seeder(subject, shipment.content, seed)
        names = [output.name for output in shipment.content.graph.output]
        answers = [dict(zip(names, _outputs(source, call), strict=True)) for call in seeder.calls]
        if effect := seeder.oracle.effect(answers):
            return Verdict(CRASHED, f"It was built, but its export is not sound: it {effect}."), None
    replayed = build_with(subject, source, seed, shipment)
    if replayed.outcome != BUILT:
        return Verdict(
            CRASHED, f"Its export fails when it is replayed with no fault: {replayed.message}"
        ), None
    return verdict, shipment


def _outputs(source, call):
    """A torch or Keras model's own answer, as a list of arrays."""
    if isinstance(source, keras.Model):
        inputs = list(call.values())
        answer = source(inputs if len(inputs) > 1 else inputs[0], training=False)
    else:
        with torch.no_grad():
            answer = source(*map(torch.from_numpy, call.values()))
    if isinstance(answer, dict):
        answer = list(answer.values())
    return [np.asarray(part) for part in (answer if isinstance(answer, list | tuple) else [answer])]


def _try_mutants(seed, name, shipments):
    subject = SUBJECTS[name]
    source = subject.make()
    return [build_with(subject, source, seed, shipment) for shipment in shipments]
