"""Hugging Face tasks in INT8: calibration, the strict limits, and `precision="auto"`."""

import re

import numpy as np
import onnx
import pytest
import sentence_transformers
import tiny_hub
import transformers
from benchmarks.auto import sentences
from naming import names, naming
from support import build, statuses

import tritonbuild as tb
from tritonbuild.builder.graph import int8_products
from tritonbuild.parity.precision import Precision
from tritonbuild.tuning.variants import Variants

pytestmark = pytest.mark.usefixtures("quick_exports")

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def coarse(monkeypatch):
    """Returns a function that damages INT8 by giving its weights only that many levels."""
    return lambda levels: monkeypatch.setattr(int8_products, "_PAIR_LEVELS", levels)


def test_minilm_keeps_its_neighbors_on_texts_that_the_build_never_saw(repo, speedups):
    speedups(2)
    repository = tb.build(f"hf:{MINILM}", repo, precision="auto")
    assert statuses(repository.report())["quality"] == "passed"
    texts = sentences(512)
    expected = sentence_transformers.SentenceTransformer(MINILM).encode(texts)
    with tb.serve(repository) as server:
        actual = server.client().predict(texts)
    assert 0.999 <= (actual * expected).sum(1).mean() < 0.99999
    wanted, found = (np.argsort(-own @ own.T)[:, 1:11] for own in (expected, actual))
    assert np.mean([np.isin(one, other) for one, other in zip(wanted, found, strict=True)]) >= 0.97


@pytest.mark.parametrize(
    ("kind", "labels", "measure"),
    [
        (transformers.BertForSequenceClassification, ["score"], "rank agreement"),
        (transformers.BertForSequenceClassification, ["a", "b", "c"], "label agreement"),
        (transformers.BertForTokenClassification, ["O", "B-PER", "I-PER"], "label agreement"),
        (transformers.BertForQuestionAnswering, None, "label agreement"),
    ],
)
def test_each_task_reports_its_own_measure(tmp_path, repo, speedups, kind, labels, measure):
    speedups(2)
    report = build(tiny_hub.text_model(tmp_path / "m", kind, labels), repo, precision="auto").report()
    assert re.search(rf"{measure} (9\d|100)\.\d%", report.speed)
    assert any(names(note, "auto") for note in report.notes)


def test_an_embedder_between_the_limits_builds_with_a_warning_but_is_not_chosen(
    tmp_path, repo, speedups, coarse
):
    speedups(2)
    coarse(12)
    folder = tiny_hub.embedder(tmp_path)
    report = build(folder, repo, precision="int8").report()
    assert report.outputs[0].cosine > 0.98 and "quality" not in statuses(report)
    assert names(report.warnings[0], "strict limits", "neighbors", "ranking", "auto")
    assert tb.Repository(repo).report("model").warnings == report.warnings

    report = build(folder, repo, precision="auto").report()
    assert "precision" not in statuses(report) and not report.warnings
    assert names(report.speed, "misses the strict limits", "linear layers in FP32")


def test_a_limit_that_the_user_sets_replaces_the_strict_one(tmp_path, repo, coarse):
    coarse(12)
    folder, wide = tiny_hub.embedder(tmp_path), {"cosine": 0.98, "relative_error": 0.2}
    report = build(folder, repo, precision="int8", tolerance=tb.Tolerance(ranking=0.3, **wide)).report()
    assert statuses(report)["quality"] == "passed" and not report.warnings
    with pytest.raises(tb.ParityError, match=naming("neighbors", "ranking")):
        build(folder, repo, precision="int8", tolerance={"embedding": tb.Tolerance(ranking=0.99, **wide)})


def test_auto_keeps_fp32_if_the_whole_task_fails_in_int8(tmp_path, repo, speedups):
    speedups(2)
    folder = tiny_hub.text_model(tmp_path / "m", transformers.BertForSequenceClassification, list("abc"))
    report = build(
        folder, repo, precision="auto", tolerance=tb.Tolerance(rtol=1e-4, atol=1e-5, top1=0)
    ).report()
    assert "precision" not in statuses(report)
    assert any(names(note, "auto", "FP32 was kept", "outside the tolerance") for note in report.notes)


def test_the_users_examples_are_calibrated_on_and_a_rebuild_changes_nothing(tmp_path, repo):
    folder = tiny_hub.text_model(tmp_path / "m", transformers.BertForSequenceClassification, list("abc"))
    graphs = []
    for text in ("the film and the key", "the film and the key", "Lisbon " * 30):
        build(folder, repo, precision="int8", examples=[[text], ["a key", "Maria"]])
        graphs.append((repo / "model_network/1/model.onnx").read_bytes())
    assert graphs[0] == graphs[1] != graphs[2]


def test_the_default_is_fp32_and_mentions_auto(tmp_path, repo):
    report = build(tiny_hub.embedder(tmp_path, transformers.MPNetModel), repo).report()
    assert "precision" not in statuses(report)
    assert any('precision="auto"' in note for note in report.notes)
    assert names(tb.Repository(repo).report("model_network").batching, "packed")


def test_an_image_task_tries_both_kinds_of_int8(tmp_path, repo, speedups):
    speedups(2)
    report = build(tiny_hub.image_encoder(tmp_path / "m"), repo, precision="auto").report()
    assert names(report.speed, "dynamic INT8", "static INT8", "neighbors")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_text_network_for_a_gpu_groups_its_rows(tmp_path, repo, precision):
    folder = tiny_hub.text_model(tmp_path / "m", transformers.BertForSequenceClassification, ["score"])
    repository = build(folder, repo, precision=precision, machine="ml.g5.xlarge")
    assert "Loop" in {node.op_type for node in onnx.load(repo / "model_network/1/model.onnx").graph.node}
    pairs = [("a key", "the film " * (40 if number == 3 else number % 3)) for number in range(64)]
    with tb.serve(repository, device="cpu") as server:
        scores = server.client().predict(*map(list, zip(*pairs, strict=True)))
    expected = sentence_transformers.CrossEncoder(str(folder)).predict(pairs)
    np.testing.assert_allclose(scores, expected, atol=1e-5 if precision == "fp32" else 5e-3)


def test_tune_can_convert_an_image_network_that_runs_image_by_image(tmp_path, repo):
    repository = build(tiny_hub.image_model(tmp_path / "m"), repo)
    assert names(repository.report("model_network").batching, "each image runs separately")
    (stage := tmp_path / "stage").mkdir()
    Variants(repository, repository.models, stage).reduce("model_network", Precision.INT8_STATIC, None)
    [graph] = stage.glob("int8-static-*/model_network/1/model.onnx")
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(graph).graph.node}


def test_check_finds_that_a_large_image_network_has_lost_its_weights(tmp_path, repo, monkeypatch):
    monkeypatch.setattr("tritonbuild.builder.graph.onnx_graph.MAX_INLINE_BYTES", 0)
    build(tiny_hub.image_model(tmp_path / "m"), repo)
    assert "missing-weights" not in {finding.code for finding in tb.check(repo)}
    (repo / "model_network/1/model.onnx.data").unlink()
    assert "missing-weights" in {finding.code for finding in tb.check(repo)}
