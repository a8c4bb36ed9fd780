"""A small seeded part of `scripts/mutation-score`, and the rules by which it counts a fault."""

import numpy as np
import pytest
from mutation_score import report, runner
from mutation_score.builds import BUILT, REFUSED
from mutation_score.changes import KINDS
from mutation_score.oracle import Oracle

MODELS = [
    "torch/badly_scaled_columns",
    "torch/mean_pooling",
    "torch/tied_top_with_scores",
    "keras/masked_average",
    "keras/shipping_cost",
    "onnx/badly_scaled",
    "onnx/masked_attention",
    "onnx/decision_tree",
    "spec/credit_limit",
    "spec/baskets",
    "spec/word_overlap",
]
FAULTS = 40


@pytest.fixture(scope="module")
def results():
    return runner.measure(MODELS, FAULTS, seed=0)


def test_every_sound_model_is_built(results):
    assert {name: verdict for name, verdict in results.sound.items() if verdict.outcome != BUILT} == {}


def test_every_fault_is_refused(results):
    assert {fault.kind for fault, _ in results.faults} == set(KINDS)
    assert [verdict.outcome for _, verdict in results.faults] == [REFUSED] * FAULTS, report.render(
        results, FAULTS
    )


def test_the_full_run_has_at_least_100_models():
    assert len(runner.SUBJECTS) >= 100


def test_a_float_change_counts_by_the_size_of_its_own_column():
    oracle = Oracle([{"y": np.array([[1e6, 1e-3], [1e6, 1e-9]])}], [{}])
    assert oracle.effect([{"y": np.array([[1.009e6, 1e-3], [1e6, 2e-9]])}]) is None
    assert oracle.effect([{"y": np.array([[1e6, 1.02e-3], [1e6, 1e-9]])}]) == "changes 1 of 2 rows"


def test_another_order_of_tied_scores_does_not_count():
    oracle = Oracle([{"ids": np.array([[1, 0, 2]])}], [{"ids": np.array([[0.0, 0.7, 0.0]])}])
    assert oracle.effect([{"ids": np.array([[1, 2, 0]])}]) is None
    assert oracle.effect([{"ids": np.array([[0, 1, 2]])}])
    assert oracle.effect([{"ids": np.array([[1, 0, 0]])}])
