"""Builds the correct models, injects faults into what each build packaged, and repeats the build with each fault."""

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
from mutation_score.builds import BUILT, CRASHED, Verdict, build_unmodified, build_with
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
        sound, artifacts = {}, {}
        for name, (verdict, artifact) in zip(names, each(partial(_try_unmodified, seed), names), strict=True):
            sound[name] = verdict
            progress(f"[{len(sound)}/{len(names)}] {name}: {verdict.outcome}")
            # If the build rejects the correct model, it would also reject its faults, but for the wrong reason.
            if verdict.outcome == BUILT:
                artifacts[name] = artifact

        progress(f"Injecting {count} faults")
        faults = spread([Seeder(SUBJECTS[n], s.content, seed) for n, s in artifacts.items()], count, seed)
        groups = {name: own for name in artifacts if (own := [f for f in faults if f.model == name])}
        mutants = [[replace(artifacts[name], content=f.mutant) for f in own] for name, own in groups.items()]

        judged = []
        for name, verdicts in zip(groups, each(partial(_try_mutants, seed), groups, mutants), strict=True):
            judged += zip(groups[name], verdicts, strict=True)
            survivors = sum(verdict.outcome == BUILT for verdict in verdicts)
            progress(f"[{len(judged)}/{len(faults)}] {name}: {survivors} of {len(verdicts)} faults survived")
    return Results(sound, judged)


def silence():
    """Turn off warnings, because those from hundreds of builds would hide the results."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


@contextlib.contextmanager
def _workers(jobs):
    """Yield a `map` function that runs in `jobs` processes.

    The processes are spawned instead of forked, because TensorFlow has already started threads.
    """
    if jobs == 1:
        yield map
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), silence) as pool:
        yield pool.map


def _try_unmodified(seed, name):
    subject = SUBJECTS[name]
    verdict, artifact = build_unmodified(subject, subject.make(), seed)
    if verdict.outcome != BUILT or subject.framework == "spec":
        return verdict, artifact
    # Run two control checks: the export must match the model, and it must build again with no fault injected. They
    # use a newly created model, as the builds with faults do.
    source = subject.make()
    if subject.framework != "onnx":
        seeder = Seeder(subject, artifact.content, seed)
        names = [output.name for output in artifact.content.graph.output]
        results = [dict(zip(names, _outputs(source, call), strict=True)) for call in seeder.calls]
        if effect := seeder.oracle.effect(results):
            return Verdict(CRASHED, f"It was built, but its export is not correct: it {effect}."), None
    replayed = build_with(subject, source, seed, artifact)
    if replayed.outcome != BUILT:
        return Verdict(
            CRASHED, f"Its export fails to build again with no fault injected: {replayed.message}"
        ), None
    return verdict, artifact


def _outputs(source, call):
    """Run a PyTorch or Keras model directly, and return its outputs as a list of arrays."""
    if isinstance(source, keras.Model):
        inputs = list(call.values())
        result = source(inputs if len(inputs) > 1 else inputs[0], training=False)
    else:
        with torch.no_grad():
            result = source(*map(torch.from_numpy, call.values()))
    if isinstance(result, dict):
        result = list(result.values())
    return [np.asarray(part) for part in (result if isinstance(result, list | tuple) else [result])]


def _try_mutants(seed, name, artifacts):
    subject = SUBJECTS[name]
    source = subject.make()
    return [build_with(subject, source, seed, artifact) for artifact in artifacts]
