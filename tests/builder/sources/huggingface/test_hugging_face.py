"""Hugging Face tasks. Expected values come from the libraries, on inputs that no build saw."""

import io
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import sentence_transformers
import tiny_hub
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images
from support import build, cli, snapshot, statistics

import tritonbuild as tb
from tritonbuild.host.cores import cores_of, usable_cores

TEXTS = [
    "Maria liked the film",
    "",
    "москва 東京 👋",
    "a key " * 200,
    "No!",
    "Walking and talking, in Lisbon.",
    "zq " * 13,
]
ENTITIES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "DATE"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    path, classifier = tmp_path_factory.mktemp("hub"), transformers.BertForSequenceClassification
    return {
        "embed": tiny_hub.embedder(path / "embed"),
        "classify": tiny_hub.text_model(
            path / "classify", transformers.RobertaForSequenceClassification, ["no", "sí", "?"]
        ),
        "multi": tiny_hub.text_model(
            path / "multi", classifier, list("abcd"), problem_type="multi_label_classification"
        ),
        "rerank": tiny_hub.text_model(path / "rerank", classifier, ["score"]),
        "ner": tiny_hub.text_model(path / "ner", transformers.BertForTokenClassification, ENTITIES),
        "qa": tiny_hub.text_model(path / "qa", transformers.BertForQuestionAnswering),
        "image": tiny_hub.image_model(path / "image"),
    }


@pytest.fixture(scope="module")
def built(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks")
    for name, folder in folders.items():
        repository = build(folder, path, name=name, instances=1)
    return repository


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built) as running:
        yield running


@pytest.mark.parametrize("options", [{}, {"prompt_name": "query"}, {"prompt": "Maria: "}, {"prompt": ""}])
def test_embeddings(folders, server, options):
    expected = sentence_transformers.SentenceTransformer(str(folders["embed"])).encode(TEXTS, **options)
    np.testing.assert_allclose(server.client("embed").predict(TEXTS, parameters=options), expected, atol=1e-5)
    assert np.ptp(expected, axis=0).min() > 1e-3


def test_callers_who_share_a_batch_get_their_own_answers(folders, server):
    texts = [f"{word} " * count for count, word in enumerate(["the", "key", "Maria", "x7"] * 16, 1)]
    expected = sentence_transformers.SentenceTransformer(str(folders["embed"])).encode(texts)
    client, before = server.client("embed"), statistics(server, "embed_network")
    with ThreadPoolExecutor(32) as pool:
        np.testing.assert_allclose(list(pool.map(client.predict, texts)), expected, atol=1e-5)
    rows, calls = np.subtract(statistics(server, "embed_network"), before)
    assert calls < rows == 64
    np.testing.assert_allclose(client.predict(texts), expected, atol=1e-5)


def test_text_classification(folders, server):
    pipeline = transformers.pipeline("text-classification", folders["classify"])
    expected = pipeline(TEXTS, truncation=True, max_length=95)
    actual = server.client("classify").predict(TEXTS)
    assert actual["label"].tolist() == [row["label"] for row in expected]
    np.testing.assert_allclose(actual["score"], [row["score"] for row in expected], atol=1e-5)
    assert actual["logits"].shape == (len(TEXTS), 3)
    assert server.client("classify").predict(TEXTS[0])["label"] == expected[0]["label"]


def test_multi_label_classification(folders, server):
    pipeline = transformers.pipeline("text-classification", folders["multi"])
    expected = [[e["label"] for e in row if e["score"] >= 0.5] for row in pipeline(TEXTS[:3], top_k=None)]
    actual = server.client("multi").predict(TEXTS[:3])["labels"]
    assert [[entry["label"] for entry in row] for row in actual] == expected
    assert any(len(row) > 1 for row in expected)


def test_reranking(folders, server):
    pairs = [("Where is the key?", text) for text in TEXTS]
    expected = sentence_transformers.CrossEncoder(str(folders["rerank"])).predict(pairs)
    actual = server.client("rerank").predict({"text": [q for q, _ in pairs], "text_pair": TEXTS})
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("strategy", ["simple", "first", "average", "max"])
def test_entities(folders, server, strategy):
    pipeline = transformers.pipeline("token-classification", folders["ner"], aggregation_strategy=strategy)
    pipeline.tokenizer.model_max_length = 96
    actual = server.client("ner").predict(TEXTS, parameters={"aggregation_strategy": strategy})
    expected = [
        [{**e, "score": pytest.approx(e["score"], abs=1e-5)} for e in pipeline(text)] for text in TEXTS
    ]
    assert actual == expected
    assert sum(map(len, expected)) > 10


def test_an_answer_is_the_likeliest_span_of_any_window(folders, server):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folders["qa"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders["qa"])
    context = " ".join(np.random.default_rng(1).choice(list("abcdefghij"), 300))  # A token for each word.
    windows = tokenizer(
        "the key?",
        context,
        max_length=96,
        stride=32,
        truncation="only_second",
        return_overflowing_tokens=True,
    ).encodings
    spans = []
    for window in windows:
        answer = model(torch.tensor([window.ids]), token_type_ids=torch.tensor([window.type_ids]))
        allowed = [0, *range(5, len(window) - 1)]
        both = answer.start_logits[0, allowed].softmax(0) * answer.end_logits[0, allowed].softmax(0)
        spans += [
            (score, *window.offsets[place])
            for score, place in zip(both.tolist()[1:], allowed[1:], strict=True)
        ]
    score, start, end = max(spans)
    actual = server.client("qa").predict(
        ["the key?", "x " * 500], [context, ""], parameters={"max_answer_len": 1}
    )
    assert len(windows) > 3
    assert (actual["answer"].tolist(), actual["start"].tolist()) == ([context[start:end], ""], [start, 0])
    assert actual["score"].tolist() == pytest.approx([score, 0], rel=1e-4)


def photographs():
    files = []
    for pixels, form in zip(load_sample_images().images, ("JPEG", "PNG"), strict=True):
        Image.fromarray(pixels).save(file := io.BytesIO(), form)
        files.append(file.getvalue())
    return files


def test_image_classification(folders, server):
    pipeline = transformers.pipeline("image-classification", folders["image"])
    expected = [pipeline(Image.open(io.BytesIO(file)))[0] for file in photographs()]
    actual = server.client("image").predict(photographs())
    assert actual["label"].tolist() == [row["label"] for row in expected]
    np.testing.assert_allclose(actual["score"], [row["score"] for row in expected], atol=1e-4)


def test_the_bare_network_takes_any_padding(folders, server):
    ids = np.int64([[2, 7, 8, 3, 0, 0], [0, 0, 2, 9, 10, 3], [2, 5, 0, 6, 3, 0]])
    inputs = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": 0 * ids}
    model = transformers.AutoModelForTokenClassification.from_pretrained(folders["ner"])
    expected = model(**{name: torch.tensor(array) for name, array in inputs.items()}).logits.detach().numpy()
    np.testing.assert_allclose(
        server.client("ner_network").predict(inputs), expected * (ids > 0)[..., None], atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "inputs", "parameters", "message"),
    [
        (
            "embed",
            ["a"],
            {"prompt_name": "other"},
            "no prompt called 'other'. The model has: query, document",
        ),
        ("embed", ["a"], {"promt": "a"}, "no parameter 'promt'"),
        ("ner", ["a"], {"aggregation_strategy": "best"}, "must be one of simple"),
        ("image", [b"GIF89a but no image"], {}, "image 0 is not a whole"),
        ("qa", ["a", "b " * 20000], {}, "windows of 96 tokens, and a request may have 256"),
    ],
)
def test_a_bad_request_is_told_why(server, name, inputs, parameters, message):
    with pytest.raises(tb.InferenceError, match=message):
        server.client(name).predict(*inputs, parameters=parameters)


def test_it_serves_in_an_image_without_the_libraries(built, server, image):
    with tb.serve(built, image=image, models=["ner", "image"]) as container:
        assert (
            container.client("ner").predict(TEXTS[0])[0]["word"]
            == server.client("ner").predict(TEXTS[0])[0]["word"]
        )
        ours, theirs = (own.client("image").predict(photographs())["logits"] for own in (server, container))
        np.testing.assert_allclose(theirs, ours, atol=1e-4)
    with tb.serve(built, image=image, models=["embed"], sagemaker=True) as rehearsal:
        np.testing.assert_allclose(
            rehearsal.client().predict(TEXTS), server.client("embed").predict(TEXTS), atol=1e-5
        )


def test_what_ships(built, folders):
    pythons = {"3.10", "3.12", "{}.{}".format(*sys.version_info)}
    assert {path.name for path in built.path.glob("image_preprocess/1/wheels/*")} == {
        f"x86_64-py{v}" for v in pythons
    }
    assert [path.name for path in built.path.glob("embed_preprocess/1/wheels/*")] == ["x86_64"]
    assert not list(built.path.glob("classify_postprocess/1/wheels"))
    assert "2 attention, 2 GELU" in str(built.report("embed_network"))
    assert "are packed" in built.report("embed_network").batching
    home = str(folders["embed"].parent.parent).encode()
    assert not [name for name, data in snapshot(built.path).items() if home in data or b"/.cache/" in data]


def test_a_rebuild_gives_no_diff(built, folders, repo):
    build(folders["classify"], repo, name="classify", instances=1)
    for name in tb.Repository(repo).models:
        stored = {
            path: data for path, data in snapshot(built.path / name).items() if "__pycache__" not in path
        }
        assert snapshot(repo / name) == stored


def test_int8_for_another_machine_and_a_target(folders, repo):
    repository = tb.build(
        folders["embed"], repo, precision="int8", machine="ml.c6i.4xlarge", target="24.09", load_check=False
    )
    config = repository.config("model_network")
    assert (config.instance_group[0].count, config.parameters["intra_op_thread_count"].string_value) == (
        8,
        "2",
    )
    assert 0.98 < repository.report().outputs[0].cosine < 1
    assert "are packed" in repository.report("model_network").batching


def test_for_a_gpu_requests_are_batched_in_buckets(folders, repo):
    repository = tb.build(folders["rerank"], repo, accelerator="tensorrt", precision="fp16")
    config = repository.config("model_network")
    [accelerator] = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert config.HasField("dynamic_batching")
    assert accelerator.parameters["trt_profile_max_shapes"].startswith("input_ids:64x96,")
    assert "Loop" not in {node.op_type for node in onnx.load(repo / "model_network/1/model.onnx").graph.node}
    with tb.serve(repository, device="cpu") as server:
        lengths = [
            server.client("model_preprocess").predict("a", "b " * n)["input_ids"].size for n in (1, 20, 70)
        ]
    assert lengths == [16, 32, 96]


def test_another_architecture_and_the_python_format(tmp_path, repo):
    folder = tiny_hub.embedder(tmp_path, transformers.MPNetModel)
    expected = sentence_transformers.SentenceTransformer(str(folder)).encode(TEXTS)
    for form in ("onnx", "python"):
        build(folder, repo, name=form, format=form, instances=1)
    with tb.serve(repo) as server:
        for form in ("onnx", "python"):
            np.testing.assert_allclose(server.client(form).predict(TEXTS), expected, atol=1e-5)


def test_a_classifier_that_needs_its_end_token(tmp_path, repo):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 4, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    folder = tiny_hub.text_model(
        tmp_path / "bart", transformers.BartForSequenceClassification, list("abc"), eos_token_id=3, **sizes
    )
    assert build(folder, repo).signature().max_batch_size == 64


def test_the_gate_catches_preprocessing_that_differs(folders, tmp_path, repo, monkeypatch):
    monkeypatch.setattr(
        "tritonbuild._backends.tasks.images.ImageOps", type("NoTurning", (), {"exif_transpose": lambda i: i})
    )
    with pytest.raises(tb.ParityError, match="stored on its side"):
        build(folders["image"], repo)
    assert not repo.exists()


def test_bad_sources(folders, tmp_path, repo):
    bare = tiny_hub.text_model(tmp_path / "bare", transformers.BertModel)
    broken = shutil.copytree(folders["ner"], tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut short")
    remote = tmp_path / "remote"
    remote.mkdir()
    custom = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (remote / "config.json").write_text(json.dumps(custom))
    speech = tmp_path / "speech"
    transformers.WhisperConfig(architectures=["WhisperForConditionalGeneration"]).save_pretrained(speech)
    transformers.WhisperFeatureExtractor().save_pretrained(speech)
    for source, options, message in [
        (speech, {}, "Cannot tell the task of speech.*in a spec"),
        (bare, {}, "Cannot tell the task of bare, whose architecture is BertModel"),
        (bare, {"task": "ner"}, "not trained for this task: it has no weights for classifier"),
        (bare, {"task": "rerank"}, "not trained for this task"),
        (bare, {"task": "dancing"}, "task must be one of"),
        (broken, {}, "Cannot load broken"),
        (remote, {"task": "ner"}, "needs code from its own repository"),
        ("hf:a/b/c", {}, "written as hf:org/name"),
        (folders["ner"], {"machine": "big"}, "machine must be"),
        (folders["image"], {"examples": [b"no image"]}, "fails on example 1: image 0 is not"),
        (torch.nn.ReLU(), {"task": "ner"}, "for Hugging Face models"),
    ]:
        with pytest.raises(tb.BuildError, match=message):
            build(source, repo, **options)
    assert not repo.exists()


def test_the_command_line_names_a_missing_revision(repo):
    result = cli("build", "hf:sentence-transformers/all-MiniLM-L6-v2@no-such-revision", "-o", repo)
    assert (result.returncode, "revision" in result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_cores_under_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    (tmp_path / "own").write_text("0::/pod/container\n3:cpu,cpuacct:/old\n")
    (tmp_path / "pod/container").mkdir(parents=True)
    (tmp_path / "pod/container/cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path, tmp_path / "own") == 64
    (tmp_path / "pod/cpu.max").write_text("650000 100000\n")
    assert usable_cores(tmp_path, tmp_path / "own") == 6
    (tmp_path / "cpu/old").mkdir(parents=True)
    (tmp_path / "cpu/old/cpu.cfs_quota_us").write_text("50000\n")
    (tmp_path / "cpu/old/cpu.cfs_period_us").write_text("100000\n")
    assert usable_cores(tmp_path, tmp_path / "own") == 1
    assert [cores_of(machine) for machine in (3, "12", "ml.m5.large", "c7i.xlarge", "ml.g5.12xlarge")] == [
        3,
        12,
        2,
        4,
        48,
    ]
