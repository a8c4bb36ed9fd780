"""The ranking measures, on values that can be counted by hand."""

import json
from importlib.resources import files

import numpy as np
import pytest

from tritonbuild.parity.quality import neighbors_kept, rank_agreement

pytestmark = pytest.mark.fast


def test_neighbors_kept_counts_the_ten_nearest_other_rows():
    """Two rows trade places between clusters of 11. They lose all neighbors, and the 20 other rows lose one each."""
    expected = np.repeat(np.eye(2), 11, axis=0)
    actual = expected[[21, *range(1, 21), 0]]
    assert neighbors_kept("e").measure(expected, 5 * expected) == 1
    assert neighbors_kept("e").measure(expected, actual) == pytest.approx(20 * 9 / 220)


def test_rank_agreement_compares_only_the_documents_of_one_query():
    expected = np.float64([1, 2, 3, 4, 5, 6])
    assert rank_agreement("s", 3).measure(expected, np.float64([7, 8, 9, 1, 2, 3])) == 1
    assert rank_agreement("s", 3).measure(expected, np.float64([2, 1, 3, 4, 5, 6])) == pytest.approx(5 / 6)
    assert rank_agreement("s", 3).measure(expected, np.zeros(6)) == 0


def test_no_text_is_used_both_to_calibrate_and_to_measure():
    parts = json.loads(
        files("tritonbuild").joinpath("builder/sources/huggingface/tasks/texts.json").read_bytes()
    )
    calibration, held_out = (
        {text for question, texts in parts[part].items() for text in (question, *texts)}
        for part in ("calibration", "held_out")
    )
    assert len(calibration) > 50 and len(held_out) > 100 and not calibration & held_out
    assert {len(texts) for texts in parts["held_out"].values()} == {8}
