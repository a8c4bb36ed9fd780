"""A reranker takes one query with many documents."""

import json

import numpy as np
import pytest
import sentence_transformers
import tiny_hub
import transformers
import urllib3
from naming import naming
from support import build, cli_in_process

import tritonbuild as tb
from tritonbuild.client.codec import Codec

QUERY = "a key"
DOCUMENTS = [" ".join(tiny_hub.WORDS[start : start + 3]) for start in range(7)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranker") / "source"
    return tiny_hub.text_model(folder, transformers.BertForSequenceClassification, ["score"])


@pytest.fixture(scope="module")
def expected(source):
    return sentence_transformers.CrossEncoder(str(source)).predict([(QUERY, text) for text in DOCUMENTS])


@pytest.fixture(scope="module")
def server(source, tmp_path_factory):
    with tb.serve(
        build(source, tmp_path_factory.mktemp("models"), max_batch_size=4), gateway=True
    ) as running:
        yield running


@pytest.mark.parametrize("query", [QUERY, [QUERY]])
def test_more_documents_than_the_batch_limit(server, expected, query):
    client = server.client("model")
    np.testing.assert_allclose(client.predict({"text": query, "text_pair": DOCUMENTS}), expected, atol=1e-5)
    np.testing.assert_allclose(client.predict(query, DOCUMENTS[:1]), expected[:1], atol=1e-5, strict=True)


def test_one_pair_has_one_score(server, expected):
    np.testing.assert_allclose(
        server.client("model").predict(QUERY, DOCUMENTS[0]), expected[0], atol=1e-5, strict=True
    )


def test_the_command_line_and_the_gateway(server, expected):
    inputs = {"text": QUERY, "text_pair": DOCUMENTS}
    printed = json.loads(cli_in_process("predict", server.url, json.dumps(inputs), "-m", "model").stdout)
    answer = urllib3.request("POST", f"{server.gateway_url}/predict/model", json={"inputs": inputs}).json()
    np.testing.assert_allclose([printed["score"], answer["outputs"]["score"]], [expected] * 2, atol=1e-5)


@pytest.mark.parametrize("call", [(DOCUMENTS[:2], DOCUMENTS), (DOCUMENTS, QUERY), (QUERY, [])])
def test_other_row_counts_are_refused(server, call):
    with pytest.raises(tb.RequestError, match=naming("text")):
        server.client("model").predict(*call)


def test_another_model_with_two_texts_needs_equal_row_counts(repo):
    def score(question, context):
        return {"score": np.array([len(a + b) for a, b in zip(question, context, strict=True)])}

    built = build(score, repo, examples={"question": ["a"], "context": ["b"]})
    with pytest.raises(tb.RequestError, match=naming("question", "context")):
        Codec("model", built.config()).encode((QUERY, DOCUMENTS), None)
