"""Hugging Face tasks. Expected values come from the libraries, on inputs that no build saw."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sentence_transformers
import tiny_hub
import torch
import transformers
from naming import any_names, naming
from support import build, snapshot, statistics
from tiny_hub import TEXTS, opened, photographs

import tritonbuild as tb
from tritonbuild.repository.queues import merges_requests

pytestmark = pytest.mark.usefixtures("quick_exports")

ENTITIES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "DATE"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    path = tmp_path_factory.mktemp("hub")
    return {
        "embed": tiny_hub.embedder(path / "embed", num_hidden_layers=2),
        "classify": tiny_hub.text_model(
            path / "classify", transformers.RobertaForSequenceClassification, ["no", "sí", "?"]
        ),
        "rerank": tiny_hub.text_model(path / "rerank", transformers.BertForSequenceClassification, ["score"]),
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


@pytest.mark.parametrize("options", [{}, {"prompt_name": "query"}, {"prompt": "Maria: "}, {"prompt": ""}])
def test_embeddings(folders, server, options):
    expected = sentence_transformers.SentenceTransformer(str(folders["embed"])).encode(TEXTS, **options)
    np.testing.assert_allclose(server.client("embed").predict(TEXTS, parameters=options), expected, atol=1e-5)
    assert np.ptp(expected, axis=0).min() > 1e-3


def test_callers_who_share_a_batch_get_their_own_outputs(folders, server):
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


def test_image_classification(folders, server):
    pipeline = transformers.pipeline("image-classification", folders["image"])
    expected = [pipeline(image)[0] for image in opened(photographs())]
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
    ("name", "inputs", "parameters", "named"),
    [
        ("embed", ["a"], {"prompt_name": "other"}, ["other", "query", "document"]),
        ("embed", ["a"], {"promt": "a"}, ["promt", "prompt"]),
        ("ner", ["a"], {"aggregation_strategy": "best"}, ["aggregation_strategy", "best", "simple"]),
        ("image", [b"GIF89a but no image"], {}, [0, "JPEG", "PNG"]),
        ("qa", ["a", "b " * 20000], {}, [96, 256]),
    ],
)
def test_a_bad_request_is_told_why(server, name, inputs, parameters, named):
    with pytest.raises(tb.InferenceError, match=naming(*named)):
        server.client(name).predict(*inputs, parameters=parameters)


@pytest.mark.slow
def test_it_serves_in_an_image_without_the_libraries(built, server, image):
    with tb.serve(built, image=image, models=["ner", "image"]) as container:
        assert (
            container.client("ner").predict(TEXTS[0])[0]["word"]
            == server.client("ner").predict(TEXTS[0])[0]["word"]
        )
        embedded, in_image = (
            own.client("image").predict(photographs())["logits"] for own in (server, container)
        )
        np.testing.assert_allclose(in_image, embedded, atol=1e-4)
    with tb.serve(built, image=image, models=["embed"], sagemaker=True) as rehearsal:
        np.testing.assert_allclose(
            rehearsal.client().predict(TEXTS), server.client("embed").predict(TEXTS), atol=1e-5
        )


def test_the_packaged_files(built, folders):
    pythons = {"3.10", "3.12", "{}.{}".format(*sys.version_info)}
    assert {path.name for path in built.path.glob("image_preprocess/1/wheels/*")} == {
        f"x86_64-py{v}" for v in pythons
    }
    assert [path.name for path in built.path.glob("embed_preprocess/1/wheels/*")] == ["x86_64"]
    assert not list(built.path.glob("classify_postprocess/1/wheels"))
    assert any_names(built.report("embed_network").notes, 2, "attention", "GELU")
    # On a CPU, dynamic batching is enabled only for a graph that skips padding.
    assert merges_requests(built.config("embed_network"))
    home = str(folders["embed"].parent.parent).encode()
    assert not [name for name, data in snapshot(built.path).items() if home in data or b"/.cache/" in data]


@pytest.mark.parametrize("task", ["image", pytest.param("classify", marks=pytest.mark.slow)])
def test_a_rebuild_gives_no_diff(built, folders, repo, task):
    build(folders[task], repo, name=task, instances=1)
    for name in tb.Repository(repo).models:
        stored = {
            path: data for path, data in snapshot(built.path / name).items() if "__pycache__" not in path
        }
        assert snapshot(repo / name) == stored
