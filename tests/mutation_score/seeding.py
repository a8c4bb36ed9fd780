"""Finds faults that count, and spreads them evenly over the kinds and the models."""

import collections
import hashlib
from dataclasses import dataclass
from typing import Any

from mutation_score import graph_faults, oracle, spec_faults
from mutation_score.changes import KINDS, NoPlace, pick
from mutation_score.graph import Graph
from mutation_score.subject import generator

_TRIES = 40  # After so many in a row that do not count, a model has no more faults of a kind.


@dataclass(frozen=True)
class Fault:
    """`mutant` is a graph or a function's text, and `effect` is what it does to the independent data."""

    model: str
    kind: str
    change: str
    effect: str
    mutant: Any


class Seeder:
    """The faults of one model, whose sound graph or text is `sound`."""

    def __init__(self, subject, sound, seed):
        self.name, self._seed = subject.name, seed
        self.calls = calls = subject.independent(seed)
        self._examples = subject.examples(seed)
        self._behaviours = set()
        largest = max(range(len(subject.sizes)), key=subject.sizes.__getitem__)
        example = self._examples[largest]
        if subject.framework == "spec":
            self._run, self._faults = oracle.run_spec, spec_faults.FAULTS
            self._copy = lambda: spec_faults.Code(sound, example, calls[0])
            scores = [{"output": subject.scores(**call)} if subject.scores else {} for call in calls]
        else:
            self._run, self._faults = oracle.run_graph, graph_faults.FAULTS
            traced, *traces = oracle.trace_graph(sound, [example, *calls[:4]])
            self._copy = lambda: Graph(sound, traced, traces)
            scores = oracle.ranked_scores(sound, calls)
        self.oracle = oracle.Oracle(self._run(sound, calls), scores, subject.noise)

    def faults(self, kind):
        """Different faults of this kind, for as long as more can be found."""
        rng = generator(self.name, kind, self._seed)
        seen, misses = set(), 0
        while misses < _TRIES:
            misses += 1
            target = self._copy()
            try:
                change = pick(rng, self._faults[kind])(target, rng)
            except NoPlace:
                continue
            if change in seen:
                continue
            seen.add(change)
            mutant = target.finished()
            if effect := self._effect(mutant):
                misses = 0
                yield Fault(self.name, kind, change, effect, mutant)

    def _effect(self, mutant):
        try:
            answers = self._run(mutant, [*self.calls, *self._examples])
        except Exception:  # A mutant that fails to load or to run is too easy to count.
            return None
        # Two changes can be one fault, as when a mask is dropped at its source or at its only reader.
        digest = hashlib.sha256(repr([a.tolist() for answer in answers for a in answer.values()]).encode())
        if digest.digest() in self._behaviours:
            return None
        self._behaviours.add(digest.digest())
        return self.oracle.effect(answers[: len(self.calls)])


def spread(seeders, count, seed):
    """`count` faults, or all that there are. The kinds take turns, and each picks its least used model."""
    order = [seeders[index] for index in generator("order", seed).permutation(len(seeders))]
    supplies = {kind: {seeder.name: seeder.faults(kind) for seeder in order} for kind in KINDS}
    used = collections.Counter()
    faults = []
    while len(faults) < count and any(supplies.values()):
        for kind, supply in supplies.items():
            while supply and len(faults) < count:
                name = min(supply, key=lambda name: (used[name, kind], used[name]))
                if fault := next(supply[name], None):
                    faults.append(fault)
                    used.update([name, (name, kind)])
                    break
                del supply[name]
    return faults
