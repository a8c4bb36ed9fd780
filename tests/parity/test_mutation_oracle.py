"""Tests the rules that `scripts/mutation-score` uses to decide whether an injected fault changes the outputs."""

import numpy as np
import pytest
from mutation_score.oracle import Oracle
from naming import names

pytestmark = pytest.mark.fast


def test_a_float_change_counts_by_the_size_of_its_own_column():
    oracle = Oracle([{"y": np.array([[1e6, 1e-3], [1e6, 1e-9]])}], [{}])
    assert oracle.effect([{"y": np.array([[1.009e6, 1e-3], [1e6, 2e-9]])}]) is None
    assert names(oracle.effect([{"y": np.array([[1e6, 1.02e-3], [1e6, 1e-9]])}]), 1, 2)


def test_another_order_of_tied_scores_does_not_count():
    oracle = Oracle([{"ids": np.array([[1, 0, 2]])}], [{"ids": np.array([[0.0, 0.7, 0.0]])}])
    assert oracle.effect([{"ids": np.array([[1, 2, 0]])}]) is None
    assert oracle.effect([{"ids": np.array([[0, 1, 2]])}])
    assert oracle.effect([{"ids": np.array([[1, 0, 0]])}])
