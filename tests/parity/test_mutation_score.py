"""Runs a small, seeded subset of `scripts/mutation-score`."""

import pytest
from mutation_score import report, runner
from mutation_score.builds import BUILT, REJECTED
from mutation_score.changes import KINDS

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


@pytest.mark.slow
def test_every_correct_model_is_built(results):
    assert {name: verdict for name, verdict in results.sound.items() if verdict.outcome != BUILT} == {}


@pytest.mark.slow
def test_every_injected_fault_is_rejected(results):
    assert {fault.kind for fault, _ in results.faults} == set(KINDS)
    assert [verdict.outcome for _, verdict in results.faults] == [REJECTED] * FAULTS, report.render(
        results, FAULTS
    )


def test_the_full_run_has_at_least_100_models():
    assert len(runner.SUBJECTS) >= 100
