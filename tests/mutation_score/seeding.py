"""Finds faults that change a model's outputs, and distributes them evenly over the kinds of fault and the models."""

import collections
import hashlib
from dataclasses import dataclass
from typing import Any

from mutation_score import graph_faults, oracle, spec_faults
from mutation_score.changes import KINDS, NotApplicable, pick
from mutation_score.graph import Graph
from mutation_score.subject import generator

# After this many consecutive attempts find no usable fault, the search for that kind of fault in a model stops.
_TRIES = 40


@dataclass(frozen=True)
class Fault:
    """One injected fault.

    `mutant` is the changed graph or function source, and `effect` describes how its outputs differ on the held-out
    data.
    """

    model: str
    kind: str
    change: str
    effect: str
    mutant: Any


class Seeder:
    """Generates the faults for one model. `original` is the model's correct graph or function source."""

    def __init__(self, subject, original, seed):
        self.name, self._seed = subject.name, seed
        self.calls = calls = subject.independent(seed)
        self._examples = subject.examples(seed)
        self._behaviors = set()
        largest = max(range(len(subject.sizes)), key=subject.sizes.__getitem__)
        example = self._examples[largest]
        if subject.framework == "spec":
            self._run, self._faults = oracle.run_spec, spec_faults.FAULTS
            self._copy = lambda: spec_faults.Code(original, example, calls[0])
            scores = [{"output": subject.scores(**call)} if subject.scores else {} for call in calls]
        else:
            self._run, self._faults = oracle.run_graph, graph_faults.FAULTS
            traced, *traces = oracle.trace_graph(original, [example, *calls[:4]])
            self._copy = lambda: Graph(original, traced, traces)
            scores = oracle.ranked_scores(original, calls)
        self.oracle = oracle.Oracle(self._run(original, calls), scores, subject.noise)

    def faults(self, kind):
        """Yield distinct faults of this kind until no more can be found."""
        rng = generator(self.name, kind, self._seed)
        seen, misses = set(), 0
        while misses < _TRIES:
            misses += 1
            target = self._copy()
            try:
                change = pick(rng, self._faults[kind])(target, rng)
            except NotApplicable:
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
            results = self._run(mutant, [*self.calls, *self._examples])
        except Exception:  # A mutant that fails to load or run is trivial to detect, so it is not counted.
            return None
        # Two different changes can be the same fault, such as dropping a mask at its source or at its only consumer.
        digest = hashlib.sha256(repr([a.tolist() for result in results for a in result.values()]).encode())
        if digest.digest() in self._behaviors:
            return None
        self._behaviors.add(digest.digest())
        return self.oracle.effect(results[: len(self.calls)])


def spread(seeders, count, seed):
    """Return `count` faults, or all that exist if there are fewer.

    The kinds of fault take turns, and each kind picks the model that has been used least.
    """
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
