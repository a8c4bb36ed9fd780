"""Tests the comparison and the probes on plain functions, without a framework or a server."""

import json

import numpy as np
import pytest
from naming import names, naming

import tritonbuild as tb
from tritonbuild.parity.axes import find_axes
from tritonbuild.parity.cases import Case
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.parity_check import ParityCheck, Source
from tritonbuild.parity.policy import REDUCTIONS, Policy

pytestmark = pytest.mark.fast

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(16, 3)).astype(np.float32)


def compare(source, built, requests=(X,), rounded=None, **policy):
    """`source` and `built` accept an array and return an array or a dict of arrays."""
    source, built = named(source), named(built)
    cases = [Case("a request", {"x": x}, source({"x": x})) for x in requests]
    return Comparator(Policy(**policy), source, rounded).compare(built, cases)


def named(function):
    return lambda request: y if isinstance(y := function(*request.values()), dict) else {"y": y}


def as_json(rows):
    return np.array([json.dumps(row).encode() for row in rows], object)


def gate(function, *examples, asked=None, dynamic=None, ranges=None):
    requests = [example if isinstance(example, dict) else {"x": example} for example in examples]
    source = Source(named(function), requests, find_axes(requests, dynamic or {}), {})
    return ParityCheck(source, Policy(), ranges or {}, asked)


def test_a_check_has_three_outcomes_and_counts_its_values():
    outcomes = [
        compare(np.sin, np.sin),
        compare(np.sin, np.cos),
        compare(lambda x: x[:0], lambda x: x[:0]),
        compare(np.sin, np.cos, tolerance=tb.Tolerance(atol=np.inf)),
    ]
    assert [(o.status, o.compared) for o in outcomes] == [
        ("passed", 48),
        ("failed", 0),
        ("not checked", 0),
        ("not checked", 0),
    ]
    passed, unchecked = (outcomes[index].check("parity", "it matches") for index in (0, 2))
    assert (passed.status, passed.detail, passed.compared) == ("passed", "it matches", 48)
    assert (unchecked.status, unchecked.compared) == ("skipped", 0)
    assert names(str(passed), "passed", "it matches", 48)
    assert names(str(unchecked), "not checked") and not names(str(unchecked), "passed")
    with pytest.raises(tb.ParityError, match=naming("y", "a request")):
        outcomes[1].check("parity", "it matches")


@pytest.mark.parametrize(
    "arrange",
    [
        lambda big, small: np.stack([big, small], 1),
        lambda big, small: np.stack([big, big, big, small], 1),
        lambda big, small: np.stack([big, small], 1)[:, :, None].repeat(5, 2),
        lambda big, small: np.stack([big[:, None].repeat(4, 1), small[:, None].repeat(4, 1)], 2),
    ],
    ids=["columns", "mostly large", "channels", "steps"],
)
@pytest.mark.parametrize("size", [1.0, 1e-9])
def test_each_column_has_its_own_tolerance(arrange, size):
    def model(factor):
        return lambda x: arrange(1e6 * x[:, 0], np.float32(size * factor) * x[:, 1])

    assert compare(model(1), model(1 + 1e-5)).status == "passed"
    assert compare(model(1), model(1.01)).status == "failed"


def test_a_value_near_zero_gets_the_tolerance_of_its_column():
    x = X.copy()
    x[0, 0] = 1e-7
    assert compare(lambda x: x, lambda x: x + np.float32(1e-6), [x]).status == "passed"


def test_a_masked_logit_is_not_the_scale_of_its_column():
    def model(factor):
        return lambda x: np.where(x < 0.5, np.float32(-1e9), np.float32(factor) * x)

    assert compare(model(1), model(1.01)).status == "failed"


@pytest.mark.parametrize(
    "row",
    [
        lambda big, small: {"net": big, "gross": 2 * big, "share": small},
        lambda big, small: {"lines": [{"price": big, "rate": small}]},
        lambda big, small: [big, small],
    ],
)
def test_each_json_field_has_its_own_tolerance(row):
    def model(factor):
        return lambda x: as_json(row(1e6 * a, factor * b) for a, b, _ in x.tolist())

    assert compare(model(1), model(1 + 1e-6), kinds={"y": "json"}).status == "passed"
    assert compare(model(1), model(1.01), kinds={"y": "json"}).status == "failed"


@pytest.mark.parametrize(
    ("expected", "actual"),
    [({"id": 10**9}, {"id": 10**9 + 1}), ({"a": None}, {}), ({}, {"a": 1}), ([1], [True]), ([[]], [{}])],
)
def test_json_values_other_than_floats_must_be_equal(expected, actual):
    outcome = compare(lambda x: as_json([expected]), lambda x: as_json([actual]), kinds={"y": "json"})
    assert outcome.status == "failed"


def test_integers_above_2_to_the_53_must_be_equal():
    assert compare(lambda x: x, lambda x: x + 1, [np.int64([2**60])]).status == "failed"


def test_a_label_may_differ_only_where_the_source_model_has_a_tie():
    x = np.float32([[0.3, 0.3, 0.1], [0.1, 0.2, 0.3]])

    def model(labels):
        return lambda x: {"y": np.int64(labels), "unrelated": np.full((2, 3), 0.5, np.float32)}

    def source(x):
        return {**model([])(x), "y": x.argmax(1)}

    assert compare(source, model([1, 2]), [x]).tied == {"y": 1}
    assert names(compare(source, model([1, 1]), [x]).failure, "y", "[1]")


def test_rounding_in_one_column_does_not_allow_errors_in_another():
    def source(x):
        return np.stack([np.sin(1e5 * x[:, 0]), x[:, 1]], 1)

    def built(factor):
        return lambda x: source(x * np.float32([1 + 2e-7, factor, 1]))

    assert compare(source, built(1)).rounded_floats
    assert compare(source, built(1.01)).status == "failed"
    assert compare(source, built(1), tolerance=tb.Tolerance(rtol=1e-4)).status == "failed"


def test_a_mask_of_floats_is_not_rounded():
    """Rounding noise in the mask would change these outputs by hundreds, which would allow any error."""
    mask = np.ones((4, 3), np.float32)
    assert compare(lambda m: (1 - m) * -1e9 + 1, lambda m: m * 2, [mask]).status == "failed"


@pytest.mark.parametrize("rare", [1, 3, 8])
@pytest.mark.parametrize("form", ["labels", "scores"])
def test_always_predicting_the_most_common_class_fails(rare, form):
    classes = np.int64([0] * (100 - rare) + [1] * rare)

    def model(labels):
        return lambda x: labels if form == "labels" else 10 + np.eye(2, dtype=np.float32)[labels]

    options = {"requests": [classes], "reduction": REDUCTIONS["int8"]}
    # One of the two classes is always predicted correctly and the other never is, which averages to 50%.
    assert names(compare(model(classes), model(0 * classes), **options).failure, "top1", "50.0%")
    one_wrong = np.concatenate([[1], classes[1:]])
    assert compare(model(classes), model(one_wrong), **options).outputs[0].top1 == 0.99


def test_the_accuracy_check_detects_an_error_in_a_small_column():
    def model(factor):
        return lambda x: x * np.float32([1e6, 1e6, factor])

    assert compare(model(1), model(1.05), reduction=REDUCTIONS["int8"]).status == "passed"
    assert names(
        compare(model(1), model(0), reduction=REDUCTIONS["int8"]).failure, "relative_error", "column 2"
    )


def test_informative_rows_are_placed_first_in_the_middle_and_last():
    blank, signal = np.zeros((2, 1, 4), np.float32)
    signal[0] = [1, 2, 3, 4]
    found = gate(lambda x: (np.diff(x) == 1).all(1), blank, signal)
    full = [case.outputs["y"] for case in found.probes(found.axes) if len(case.inputs["x"]) == 32]
    assert any(outputs[[0, 16, 31]].all() and not outputs.all() for outputs in full)


def test_constant_outputs_cause_a_warning_and_turn_batching_off():
    found = gate(lambda x: x > 1e30, X)
    probes = found.probes(found.axes)
    built = named(lambda x: np.zeros(x.shape, bool))
    (warning,) = found.verify(built, found.axes, probes).warnings
    assert names(warning, "y")
    batching = found.batching(built, found.axes, probes, by_default=True)
    assert (batching.max_batch_size, batching.keeps_batch_axis) == (0, True)


def test_lengths_are_varied_within_their_axis():
    example = {"x": np.ones((1, 6, 2), np.float32), "n": np.int64([6])}
    found = gate(lambda x, n: n, example, dynamic={"x": {1: "steps"}})
    requests = [(case.inputs["x"].shape[1], case.inputs["n"]) for case in found.probes(found.axes)]
    assert any(steps == 6 and 0 < n.min() <= n.max() < 6 for steps, n in requests)
    assert any(steps == n[0] == 9 for steps, n in requests)


def test_probes_stay_within_the_ranges():
    found = gate(lambda x: x, np.float32([[0.6, 0.7, 0.8]]), ranges={"x": (0.5, 1)})
    values = np.concatenate([case.inputs["x"].ravel() for case in found.probes(found.axes)])
    assert (np.nanmin(values), np.nanmax(values)) == (0.5, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(np.isnan(x), np.nanmean(x, 0), x),
        lambda x: np.where(x == 0, x.mean(0), x),
        lambda x: x * np.float32([1e7, 1, 1]) / np.float32([1, 1, np.abs(x).max()]),
        lambda x: x * (len(np.unique(x, axis=0)) == len(x)),
    ],
    ids=["missing values", "zeros", "a small column", "repeated rows"],
)
@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_a_subtle_dependency_between_rows_prevents_batching(function):
    found = gate(function, X[:2], asked=8)
    with pytest.raises(tb.BuildError, match=naming("max_batch_size: 8", "y")):
        found.batching(named(function), found.axes, found.probes(found.axes), by_default=False)
