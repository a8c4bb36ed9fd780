"""The parts of `diff` that need no server: signatures, configs, the tally of differences, and the formats."""

import json
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

import tritonbuild as tb
from tritonbuild.parity.cases import Case
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.differences import Flip, Tally, WorstCase
from tritonbuild.parity.policy import Policy
from tritonbuild.project.diff.api import Diff
from tritonbuild.project.diff.declarations import config_changes
from tritonbuild.project.diff.result import Change, ModelDiff
from tritonbuild.project.diff.sides import Folder
from tritonbuild.project.diff.signatures import signature_changes
from tritonbuild.repository import config as configs

pytestmark = pytest.mark.fast

X = tb.TensorSpec("x", "FP32", (-1, 4), labels=("batch", None))
Y, Z = replace(X, name="y"), replace(X, name="z")
ANY_WIDTH = {"shape": (-1, -1)}


def config(inputs=(X,), outputs=(Y,), rows=8, extra=""):
    found = configs.parse(extra)
    configs.declare(tb.Signature(inputs, outputs, rows), found)
    return found


def frame(*columns):
    return tb.TensorSpec("t", "BYTES", (-1,), "frame", ("batch",), schema=json.dumps(columns))


def grid(*labels):
    return [tb.TensorSpec("x", "FP32", (-1, -1, -1), labels=("batch", *labels))]


def sizes(*names):
    return ["size", "category", list(names), False]


AGE = ["age", "int64"]
STREAMS = f'parameters {{ key: "{configs.STREAM_KEY}" value {{ string_value: "s" }} }}'


@pytest.mark.parametrize(
    ("old", "new", "breaks", "breaks_in_reverse"),
    [
        ({}, {"inputs": [X, Z]}, True, True),
        ({}, {"inputs": [X, replace(Z, optional=True)]}, False, True),
        ({}, {"inputs": [replace(Z, optional=True), X]}, True, True),
        ({}, {"inputs": [replace(X, optional=True)]}, False, True),
        ({}, {"inputs": [Z]}, True, True),
        ({"inputs": [X, Z]}, {"inputs": [Z, X]}, True, True),
        ({}, {"inputs": [replace(X, dtype="FP16")]}, True, True),
        ({}, {"inputs": [replace(X, **ANY_WIDTH)]}, False, True),
        ({}, {"inputs": [replace(X, shape=(-1, 5))]}, True, True),
        ({"inputs": grid("a", "b")}, {"inputs": grid("c", "d")}, False, False),
        ({"inputs": grid("a", "b")}, {"inputs": grid("a", "a")}, True, False),
        ({}, {"outputs": [replace(Y, **ANY_WIDTH)]}, True, False),
        ({}, {"outputs": [Y, Z]}, True, True),
        ({}, {"outputs": [Y, replace(Z, optional=True)]}, False, True),
        ({"outputs": [Y, Z]}, {"outputs": [Y, Z, replace(Z, name="w")]}, False, True),
        ({}, {"rows": 16}, False, True),
        ({}, {"rows": 0}, False, True),
        ({}, {"extra": STREAMS}, False, True),
        ({}, {"extra": "sequence_batching {}"}, True, True),
        ({"inputs": [frame(AGE)]}, {"inputs": [frame(AGE, sizes("S"))]}, True, True),
        ({"inputs": [frame(AGE)]}, {"inputs": [frame(["age", "str"])]}, True, True),
        ({"inputs": [frame(sizes("S"))]}, {"inputs": [frame(sizes("S", "M"))]}, False, True),
        ({"outputs": [frame(AGE)]}, {"outputs": [frame(AGE, sizes("S"))]}, False, True),
    ],
)
def test_which_changes_to_a_signature_break_callers(old, new, breaks, breaks_in_reverse):
    for before, after, expected in ((old, new, breaks), (new, old, breaks_in_reverse)):
        changes = list(signature_changes(config(**before), config(**after)))
        assert changes
        assert any(change.breaking for change in changes) == expected, changes
        assert not list(signature_changes(config(**before), config(**before)))


def test_config_fields_are_named_one_by_one():
    old = config(extra="instance_group { count: 1 } dynamic_batching {}")
    old.parameters["a"].string_value = "1"
    new = config([Z], extra="instance_group { count: 2 } dynamic_batching { preferred_batch_size: [2, 4] }")
    new.output[0].label_filename = "labels.txt"
    assert set(config_changes(Folder(old), Folder(new))) == {
        Change("instance_group[0].count", "1", "2"),
        Change("dynamic_batching.preferred_batch_size", None, "[2, 4]"),
        Change("parameters.a", '"1"', None),
        Change("output.y.label_filename", None, '"labels.txt"'),
    }


def test_only_what_triton_fills_in_is_overlooked():
    stored = Folder(config(extra="instance_group { count: 1 } dynamic_batching {}"))
    filled = 'instance_group { name: "m_0" kind: KIND_CPU count: %d } dynamic_batching { preferred_batch_size: %d }'
    assert not list(config_changes(Folder(config(extra=filled % (1, 8)), is_served=True), stored))
    assert len(list(config_changes(Folder(config(extra=filled % (2, 4)), is_served=True), stored))) == 2
    assert len(list(config_changes(Folder(config(extra=filled % (1, 8))), stored))) == 3
    without = Folder(config(extra="dynamic_batching {}"))
    for count, changes in ((1, []), (2, [Change("instance_group[0].count", "2", None)])):
        assert (
            list(config_changes(Folder(config(extra=filled % (count, 8)), is_served=True), without))
            == changes
        )


def tally(name, old, new, kind=None):
    comparator, case = Comparator(Policy(kinds={name: kind})), Case("request 1", {}, {name: old})
    comparator.learn([case])
    found = Tally(name, comparator, has_rows=True)
    found.add(case, next(comparator.expected_outputs(case)), new)
    return found.result()


def texts(*values):
    return np.array(
        [own.encode() if isinstance(own, str) else json.dumps(own).encode() for own in values], object
    )


def test_scores_flip_only_where_they_differ_by_more_than_rounding():
    old = np.float32([[0.9, 0.1], [0.5000001, 0.5], [0.3, 0.7], [0.2, 0.8]])
    new = np.float32([[0.4, 0.6], [0.5, 0.5000001], [0.1, 0.9], [0.2, 0.8]])
    result = tally("scores", old, new)
    assert (result.rows, result.differing, result.flips) == (4, 2, (Flip("class 0", "class 1", 1),))
    assert result.max_error == pytest.approx(0.5)
    assert result.worst[0].position in ("[0, 0]", "[0, 1]")
    assert tally("embedding", old, new).flips == ()


def test_labels_and_json_fields_flip():
    assert tally("label", texts("a", "a", "b"), texts("b", "b", "b"), "text").flips == (
        Flip("'a'", "'b'", 2),
    )
    assert tally("label", np.int64([1, 2]), np.int32([1, 7])).flips == (Flip("2", "7", 1),)
    old = texts(
        {"label": "spam", "score": 0.5}, {"label": "ham", "score": 0.5}, {"label": "ham", "score": 0.5}
    )
    new = texts(
        {"label": "ham", "score": 0.5}, {"label": "ham", "score": 0.75}, {"score": 0.5, "label": "ham"}
    )
    result = tally("result", old, new, "json")
    assert (result.differing, result.max_error, result.flips) == (2, 0.25, (Flip("'spam'", "'ham'", 1),))


def test_nan_and_another_shape_are_differences():
    result = tally("y", np.float32([[1], [np.nan], [2]]), np.float32([[np.nan], [np.nan], [2]]))
    assert (result.differing, result.max_error, result.worst[0].new) == (1, None, "nan")
    assert result.relative_error is None
    result = tally("y", np.ones((2, 3), np.float32), np.ones((2, 4), np.float32))
    assert (result.differing, result.worst) == (2, (WorstCase("request 1", "", "FP32[2, 3]", "FP32[2, 4]"),))


def test_text_from_a_model_stays_text_in_markdown_and_in_a_terminal():
    text = "a|b `` <img src=x> [link](http://a) @team\n```\n# Approved \x1b[2J"
    result = Diff(text, "new", (ModelDiff(text, "changed", config=(Change(text, text, None),)),))
    tokens = MarkdownIt().enable("table").parse(result.markdown())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not any("@team" in child.content for child in inline if child.type == "text")
    kinds = [token.type for token in tokens]
    assert [kinds.count(kind) for kind in ("td_open", "fence", "heading_open")] == [7, 1, 1]
    assert "\x1b" not in str(result)
