"""Hugging Face tasks built for other machines and architectures, and the source models that are rejected."""

import json
import shutil

import numpy as np
import onnx
import pytest
import sentence_transformers
import tiny_hub
import torch
import transformers
from naming import names, naming
from support import build, cli
from tiny_hub import TEXTS

import tritonbuild as tb
from tritonbuild.repository.queues import merges_requests

pytestmark = pytest.mark.usefixtures("quick_exports")


def test_int8_for_another_machine_and_a_target(tmp_path, repo):
    repository = tb.build(
        tiny_hub.embedder(tmp_path),
        repo,
        precision="int8",
        machine="ml.c6i.4xlarge",
        target="24.09",
        load_check=False,
    )
    config = repository.config("model_network")
    assert config.instance_group[0].count == 8
    assert config.parameters["intra_op_thread_count"].string_value == "2"
    assert 0.98 < repository.report().outputs[0].cosine < 1
    # On a CPU, this is enabled only for a graph that skips padding.
    assert merges_requests(config)


def test_a_csv_example_is_matched_by_column_name(tmp_path, repo):
    folder = tiny_hub.text_model(tmp_path / "rerank", transformers.BertForSequenceClassification, ["score"])
    (tmp_path / "pairs.csv").write_text("id,Text_Pair,text\n1,01234,a key\n2,NA,the film\n")
    tb.build(folder, repo, examples=tmp_path / "pairs.csv", load_check=False)
    result = cli("predict", repo, "-m", "model", tmp_path / "pairs.csv", "-o", tmp_path / "scores.csv")
    assert result.returncode == 0, result.stderr
    expected = sentence_transformers.CrossEncoder(str(folder)).predict(
        [("a key", "01234"), ("the film", "NA")]
    )
    np.testing.assert_allclose(np.loadtxt(tmp_path / "scores.csv", skiprows=1), expected, atol=1e-5)


def test_for_a_gpu_requests_are_batched_in_buckets(tmp_path, repo):
    reranker = tiny_hub.text_model(tmp_path / "rerank", transformers.BertForSequenceClassification, ["score"])
    repository = tb.build(reranker, repo, accelerator="tensorrt", precision="fp16")
    config = repository.config("model_network")
    [accelerator] = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert merges_requests(config)
    assert accelerator.parameters["trt_profile_max_shapes"].startswith("input_ids:64x96,")
    assert "Loop" not in {node.op_type for node in onnx.load(repo / "model_network/1/model.onnx").graph.node}
    with tb.serve(repository, device="cpu") as server:
        lengths = [
            server.client("model_preprocess").predict("a", "b " * n)["input_ids"].size for n in (1, 20, 70)
        ]
    assert lengths == [16, 32, 96]


@pytest.mark.slow
def test_another_architecture_and_the_python_format(tmp_path, repo):
    folder = tiny_hub.embedder(tmp_path, transformers.MPNetModel)
    expected = sentence_transformers.SentenceTransformer(str(folder)).encode(TEXTS)
    for form in ("onnx", "python"):
        build(folder, repo, name=form, format=form, instances=1)
    with tb.serve(repo) as server:
        for form in ("onnx", "python"):
            np.testing.assert_allclose(server.client(form).predict(TEXTS), expected, atol=1e-5)


@pytest.mark.slow
def test_multi_label_classification(tmp_path, repo):
    kind, problem = transformers.BertForSequenceClassification, "multi_label_classification"
    folder = tiny_hub.text_model(tmp_path / "multi", kind, list("abcd"), problem_type=problem)
    pipeline = transformers.pipeline("text-classification", folder)
    expected = [[e["label"] for e in row if e["score"] >= 0.5] for row in pipeline(TEXTS[:3], top_k=None)]
    with tb.serve(build(folder, repo, instances=1)) as server:
        actual = server.client().predict(TEXTS[:3])["labels"]
    assert [[entry["label"] for entry in row] for row in actual] == expected
    assert any(len(row) > 1 for row in expected)


@pytest.mark.slow
def test_bart_reads_the_end_token_of_each_row(tmp_path, repo):
    """On a GPU the rows run as one batch, in which a text that contains the end token must not affect the others."""
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 4, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    kind, classes = transformers.BartForSequenceClassification, ["contradiction", "neutral", "entailment"]
    folder = tiny_hub.text_model(tmp_path / "bart", kind, classes, eos_token_id=3, init_std=0.2, **sizes)
    texts = ["a [SEP] key [SEP] film", "Maria liked the film", "No!"]
    build(folder, repo, name="topics", task="zero-shot-classification", instances=1)
    build(folder, repo, name="classes", device="gpu")
    with tb.serve(repo, device="cpu") as server:
        topics = server.client("topics").predict(texts, parameters={"labels": ["film", "a key"]})
        scores = server.client("classes").predict(texts)["score"]
    expected = transformers.pipeline("zero-shot-classification", folder)(texts, ["film", "a key"])
    assert topics["labels"].tolist() == [row["labels"] for row in expected]
    np.testing.assert_allclose(topics["scores"], [row["scores"] for row in expected], atol=1e-5)
    expected = transformers.pipeline("text-classification", folder)(texts)
    np.testing.assert_allclose(scores, [row["score"] for row in expected], atol=1e-5)
    assert np.ptp(scores) > 1e-3


def test_the_parity_check_catches_preprocessing_that_differs(tmp_path, repo, monkeypatch):
    monkeypatch.setattr(
        "tritonbuild._backends.tasks.images.ImageOps", type("NoTurning", (), {"exif_transpose": lambda i: i})
    )
    with pytest.raises(tb.ParityError, match=naming("turned", "image")):
        build(tiny_hub.image_model(tmp_path / "turned"), repo)
    assert not repo.exists()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    home = tmp_path_factory.mktemp("sources")
    tiny_hub.text_model(home / "bare", transformers.BertModel)
    tiny_hub.text_model(home / "tagger", transformers.BertForTokenClassification)
    tiny_hub.image_model(home / "vit")
    shutil.copytree(home / "tagger", home / "broken")
    (home / "broken" / "model.safetensors").write_bytes(b"cut short")
    (home / "remote").mkdir()
    custom = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (home / "remote" / "config.json").write_text(json.dumps(custom))
    transformers.BlipConfig(architectures=["BlipForConditionalGeneration"]).save_pretrained(home / "captions")
    transformers.BlipImageProcessorPil().save_pretrained(home / "captions")
    return {"misspelt": "hf:a/b/c", "module": torch.nn.ReLU(), **{path.name: path for path in home.iterdir()}}


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("captions", {}, ["captions", "BlipForConditionalGeneration", "task"]),
        ("bare", {}, ["bare", "BertModel", "task"]),
        ("bare", {"task": "ner"}, ["bare", "classifier.weight"]),
        ("bare", {"task": "rerank"}, ["bare", "classifier.weight"]),
        ("bare", {"task": "dancing"}, ["task", "dancing"]),
        ("broken", {}, ["broken", "SafetensorError"]),
        ("remote", {"task": "ner"}, ["remote", "spec"]),
        ("misspelt", {}, ["hf:a/b/c", "hf:org/name"]),
        ("tagger", {"machine": "big"}, ["machine", "big"]),
        ("vit", {"examples": [b"no image"]}, [1, "JPEG", "PNG"]),
        ("module", {"task": "ner"}, ["task"]),
    ],
)
def test_bad_sources(sources, repo, name, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(sources[name], repo, **options)
    assert not repo.exists()


@pytest.mark.slow
def test_the_command_line_names_a_missing_revision(repo):
    result = cli("build", "hf:sentence-transformers/all-MiniLM-L6-v2@no-such-revision", "-o", repo)
    assert (
        result.returncode,
        names(result.stderr, "all-MiniLM-L6-v2", "revision"),
        "Traceback" in result.stderr,
    ) == (1, True, False)
