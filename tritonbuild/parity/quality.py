"""The strict limits for FP16 and INT8, and the measures that users of a task care about."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tritonbuild.parity.cases import Case, Run
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Reduction, Tolerance
from tritonbuild.repository.dtypes import Array, Tensors
from tritonbuild.repository.report import OutputParity

STRICT = Tolerance(relative_error=0.05, cosine=0.999, top1=0.98, ranking=0.97)
_UNLIMITED = Tolerance(relative_error=math.inf, cosine=0, top1=0)
_NEIGHBORS = 10
_WORDS = {
    "relative_error": "relative error {:.2g}",
    "cosine": "cosine similarity {:.5f}",
    "top1": "label agreement {:.1%}",
}


class Ranking(NamedTuple):
    """Measures how well an output orders the rows of all cases, given its expected and its actual rows."""

    output: str
    words: str
    measure: Callable[[Array, Array], float]


def neighbors_kept(output: str) -> Ranking:
    """The fraction of each row's ten most similar other rows that are still among its ten most similar."""

    def nearest(rows: Array) -> Array:
        unit = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
        similarity = unit @ unit.T - 3 * np.eye(len(rows))
        return np.asarray(np.argsort(-similarity, kind="stable")[:, :_NEIGHBORS])

    def measure(expected: Array, actual: Array) -> float:
        return float((nearest(expected)[:, :, None] == nearest(actual)[:, None]).any(2).mean())

    return Ranking(output, "{:.1%} of the top ten neighbors kept", measure)


def rank_agreement(output: str, documents: int) -> Ranking:
    """The fraction of pairs of documents that keep their order. Each query has that many consecutive rows."""

    def order(scores: Array) -> Array:
        by_query = scores.reshape(-1, documents, scores[0].size)
        return np.asarray(np.sign(by_query[:, None] - by_query[:, :, None]))

    def measure(expected: Array, actual: Array) -> float:
        wanted = order(expected)
        return float((wanted == order(actual))[wanted != 0].mean()) if wanted.any() else 1.0

    return Ranking(output, "rank agreement {:.1%}", measure)


class Measure(NamedTuple):
    """A measured value. `name` is the attribute of `Tolerance` that limits it, and `words` formats it."""

    output: str
    name: str
    words: str
    value: float
    limit: float
    is_users_limit: bool

    @property
    def is_met(self) -> bool:
        return self.value <= self.limit if self.name == "relative_error" else self.value >= self.limit

    def __str__(self) -> str:
        return self.words.format(self.value)


@dataclass(frozen=True)
class Quality:
    """What a `QualityCheck` measured. `failure` says why the model is unusable, which is worse than a missed limit."""

    measures: Sequence[Measure] = ()
    compared: int = 0
    failure: str | None = None

    @property
    def is_met(self) -> bool:
        return not self.failure and bool(self.measures) and all(own.is_met for own in self.measures)

    @property
    def shortfall(self) -> str:
        return self.failure or " and ".join(
            f"output '{own.output}' has {own} (the limit is `tb.Tolerance({own.name}={own.limit:g})`)"
            for own in self.measures
            if not own.is_met
        )

    def __str__(self) -> str:
        outputs = dict.fromkeys(own.output for own in self.measures)
        return "; ".join(
            f"{name} has " + ", ".join(str(own) for own in self.measures if own.output == name)
            for name in outputs
        )


@dataclass(frozen=True)
class QualityCheck:
    """Compares a model with `cases`, which `about` describes. The user's limits replace the strict ones."""

    comparator: Comparator
    cases: Sequence[Case]
    about: str
    ranking: Ranking | None = None

    def measure(self, run: Run, reduction: Reduction) -> Quality:
        results: list[Tensors] = []

        def recorded(inputs: Tensors) -> Tensors:
            results.append(run(inputs))
            return results[-1]

        outcome = self.comparator.reduced(replace(reduction, limits=_UNLIMITED)).compare(recorded, self.cases)
        if outcome.failure:
            return Quality(failure=outcome.failure)
        measures = [own for output in outcome.outputs for own in self._measures(output, results)]
        quality = Quality(measures, outcome.compared)
        is_refused = any(own.is_users_limit and not own.is_met for own in measures)
        return replace(quality, failure=quality.shortfall) if is_refused else quality

    def _measures(self, output: OutputParity, results: list[Tensors]) -> Iterator[Measure]:
        found = {name: (words, getattr(output, name)) for name, words in _WORDS.items()}
        if self.ranking and self.ranking.output == output.name:
            sides = ([case.outputs for case in self.cases], results)
            rows = (np.concatenate([own[output.name] for own in side], dtype=np.float64) for side in sides)
            found["ranking"] = (self.ranking.words, round(self.ranking.measure(*rows), 3))
        given = self.comparator.policy.given(output.name)
        for name, (words, value) in found.items():
            if value is not None:
                is_given = getattr(given, name) is not None
                yield Measure(
                    output.name, name, words, value, getattr(given if is_given else STRICT, name), is_given
                )
