"""OpenAI's API, called with the `openai` package. Expected values come from the Hugging Face libraries."""

import itertools

import numpy as np
import openai
import pytest
import sentence_transformers
import tiny_hub
import transformers
from gateway_calls import KEY, assert_refused, fuzz, get, post, predict, run_examples
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from naming import naming
from support import build
from tiny_hub import TEXTS, answered, generated

import tritonbuild as tb
from tritonbuild.gateway.process import GatewayProcess
from tritonbuild.gateway.settings import Triton, read_settings

pytestmark = [
    pytest.mark.usefixtures("openai_vocabulary"),
    pytest.mark.filterwarnings(
        "ignore:deprecated:DeprecationWarning"
    ),  # The package's own note on completions.
]

TALK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Où est 東京?"}]
STORY = "Once upon a time"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    home = tmp_path_factory.mktemp("sources")
    return {
        "embed": tiny_hub.embedder(home / "embed"),
        "rank": tiny_hub.text_model(home / "rank", transformers.BertForSequenceClassification, ["score"]),
        "chat": tiny_hub.chatter(home / "chat"),
        "plain": tiny_hub.translator(home / "plain", model_max_length=160),
    }


@pytest.fixture(scope="module")
def server(sources, tmp_path_factory, openai_vocabulary):
    repo = tmp_path_factory.mktemp("openai") / "models"
    for name, source in sources.items():
        build(source, repo, name=name, max_batch_size=4)
    build(
        lambda texts: np.float32([[len(text), 3] for text in texts]), repo, name="own", examples=[["a", "bc"]]
    )
    with tb.serve(repo, api_key=KEY) as running:
        yield running


def client_of(server, key=KEY):
    return openai.OpenAI(base_url=f"{server.gateway_url}/v1", api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as opened:
        opened._strict_response_validation = True  # Check each response against the package's own types.
        yield opened


@pytest.fixture(scope="module")
def embedder(sources):
    return sentence_transformers.SentenceTransformer(str(sources["embed"]))


def vectors(response):
    assert [row.index for row in response.data] == list(range(len(response.data)))
    return np.array([row.embedding for row in response.data])


def test_the_models_are_listed_without_their_helpers(client):
    assert [model.id for model in client.models.list()] == ["chat", "embed", "own", "plain", "rank"]
    assert client.models.retrieve("embed").id == "embed"


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings_and_their_usage(server, embedder, options):
    response = client_of(server).embeddings.create(model="embed", input=TEXTS, **options)
    np.testing.assert_allclose(vectors(response), embedder.encode(TEXTS), atol=1e-5)
    ids = embedder.tokenizer(
        [f"the film: {text}" for text in TEXTS], truncation=True, max_length=48
    ).input_ids
    assert response.usage.prompt_tokens == response.usage.total_tokens == sum(map(len, ids))


def test_fewer_dimensions_are_normalized_again(client, embedder):
    response = client.embeddings.create(model="embed", input=TEXTS[0], dimensions=5, encoding_format="float")
    expected = embedder.encode(TEXTS[:1], truncate_dim=5, normalize_embeddings=True)
    np.testing.assert_allclose(vectors(response), expected, atol=1e-5)


def test_any_model_from_text_to_a_vector_gives_embeddings(server):
    response = client_of(server).embeddings.create(model="own", input=["four", ""], dimensions=1)
    assert vectors(response).tolist() == [[4], [0]] and response.usage is None


@pytest.mark.parametrize("sends_ids", [True, False])
def test_langchains_embeddings(server, embedder, sends_ids):
    options = {} if sends_ids else {"check_embedding_ctx_length": False}
    model = OpenAIEmbeddings(model="embed", base_url=f"{server.gateway_url}/v1", api_key=KEY, **options)
    np.testing.assert_allclose(model.embed_documents(TEXTS), embedder.encode(TEXTS), atol=1e-5)
    np.testing.assert_allclose(model.embed_query(TEXTS[2]), embedder.encode(TEXTS[2]), atol=1e-5)


def test_token_ids_without_the_vocabulary_are_refused_with_a_way_out(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(
            name, server.url
        )  # Not a proxy, so the download fails without leaving this machine.
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    gateway = GatewayProcess(read_settings("127.0.0.1", 0, False, None), Triton(server.url))
    try:
        response = post(gateway.url, "/v1/embeddings", {"model": "embed", "input": [9906]})
        assert_refused(response, 400, "check_embedding_ctx_length", "TIKTOKEN_CACHE_DIR")
    finally:
        gateway.stop(0)


def test_reranking(server, sources):
    scores = sentence_transformers.CrossEncoder(str(sources["rank"])).predict(
        [("a key", text) for text in TEXTS]
    )
    body = {"model": "rank", "query": "a key", "documents": TEXTS}
    results = post(server, "/v1/rerank", body).json()["results"]
    assert [result["index"] for result in results] == np.argsort(-scores).tolist()
    np.testing.assert_allclose(
        [result["relevance_score"] for result in results], sorted(scores)[::-1], atol=1e-5
    )
    body |= {"documents": [{"text": text} for text in TEXTS], "top_n": 2, "return_documents": True}
    best = post(server, "/v1/rerank", body).json()["results"]
    assert best == [{**result, "document": {"text": TEXTS[result["index"]]}} for result in results[:2]]


def test_a_query_counts_toward_the_size_limit_once_for_each_document(server):
    inputs = {"text": "a" * 10**5, "text_pair": [""] * 1000}
    assert_refused(post(server, "/predict/rank", {"inputs": inputs}), 413, "query", "100,000,000 bytes")


def test_a_chat_has_the_answer_of_transformers(server, client, sources):
    text, prompt, new = answered(sources["chat"], TALK, max_new_tokens=12)
    response = client.chat.completions.create(
        model="chat", messages=TALK, temperature=0, max_completion_tokens=12
    )
    [choice], usage = response.choices, response.usage
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        text,
        "length",
    )
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (prompt, new, prompt + new)
    options = {"max_tokens": 12, "stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(model="chat", messages=TALK, **options)
    assert len(chunks) > 2 and "".join(chunk.choices[0].delta.content for chunk in chunks) == text
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [*[None] * (len(chunks) - 1), "length"]
    assert (chunks[0].choices[0].delta.role, last.choices, last.usage) == ("assistant", [], usage)
    assert predict(server, "chat", TALK, parameters={"max_tokens": 12}) == {"generated_text": text}


def test_a_chat_runs_to_the_end_of_the_context_by_default(client, sources):
    prompt = answered(sources["chat"], TALK)[1]
    text, _, new = answered(sources["chat"], TALK, max_new_tokens=160 - prompt)
    response = client.chat.completions.create(model="chat", messages=TALK)
    assert (response.choices[0].message.content, response.usage.completion_tokens) == (text, new)


def test_the_forms_of_messages_that_clients_send(server, client, sources):
    first = client.chat.completions.create(model="chat", messages=TALK[1:], max_tokens=3).choices[0].message
    parts = {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}
    sent = [{**TALK[0], "role": "developer"}, first.model_dump(), parts]
    meant = [TALK[0], {"role": "assistant", "content": first.content}, {"role": "user", "content": "a\nb"}]
    neutral = {"n": 1, "frequency_penalty": 0, "logprobs": False, "tools": None, "user": "someone"}
    response = client.chat.completions.create(model="chat", messages=sent, max_tokens=20, **neutral)
    assert response.choices[0].message.content == answered(sources["chat"], meant)[0]
    chat = ChatOpenAI(model="chat", base_url=f"{server.gateway_url}/v1", api_key=KEY, max_tokens=20)
    assert chat.invoke(TALK).content == answered(sources["chat"], TALK)[0]


def test_completions_of_more_prompts_than_a_batch_holds(server, client, sources):
    prompts = [f"{STORY} {letter}" for letter in "abcdef"]
    expected = [generated(sources["plain"], prompt, max_new_tokens=16) for prompt in prompts]
    response = client.completions.create(model="plain", prompt=prompts)
    assert [(choice.index, choice.text) for choice in response.choices] == list(enumerate(expected))
    assert response.usage.prompt_tokens == sum(map(len, prompts))
    texts = [""] * len(prompts)
    for chunk in client_of(server).completions.create(model="plain", prompt=prompts, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == expected


def test_a_stop_string_ends_the_text_and_is_left_out(server, sources):
    whole, client = generated(sources["plain"], STORY, max_new_tokens=16), client_of(server)
    assert len(set(whole)) > 2
    for start, size in itertools.product((0, 3, 9), (1, 3)):
        stop = whole[start : start + size]
        # The first string starts like the text but never comes, so what is held back for it must still be sent.
        options = {"model": "plain", "prompt": STORY, "stop": [f"{whole[:2]}#", stop]}
        [choice] = client.completions.create(**options).choices
        assert (choice.text, choice.finish_reason) == (whole.partition(stop)[0], "stop")
        assert (
            "".join(own.choices[0].text for own in client.completions.create(**options, stream=True))
            == choice.text
        )
    [choice] = client.completions.create(model="plain", prompt=STORY, stop=f"{whole[-2:]}#").choices
    assert (choice.text, choice.finish_reason) == (whole, "length")


@pytest.mark.parametrize("options", [{}, {"temperature": 1, "seed": 1}])
def test_a_prompt_that_gives_no_tokens_still_finishes(client, options):
    assert client.completions.create(model="plain", prompt="", **options).choices[0].finish_reason == "stop"


def test_a_seed_repeats_a_sample(client):
    def text(seed):
        options = {"temperature": 1.5, "seed": seed, "max_tokens": 12}
        return (
            client.chat.completions.create(model="chat", messages=TALK, **options).choices[0].message.content
        )

    first, again = ([text(seed) for seed in (1, 2, -3)] for _ in range(2))
    assert first == again and len(set(first)) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"n": 2},
        {"frequency_penalty": 0.5},
        {"presence_penalty": -1},
        {"logit_bias": {"1": 5}},
        {"logprobs": True},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"response_format": {"type": "json_object"}},
        {"reasoning_effort": "low"},
        {"temperature": 3},
        {"max_tokens": 0},
        {"max_tokens": 1, "max_completion_tokens": 2},
        {"stop": ""},
        {"messages": []},
        {"messages": [{"role": "tool", "content": "1", "tool_call_id": "a"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
    ],
    ids=str,
)
def test_a_parameter_that_cannot_be_honored_is_an_error(client, options):
    name = next(iter(options))
    with pytest.raises(openai.BadRequestError, match=naming(name)) as caught:
        client.chat.completions.create(**{"model": "chat", "messages": TALK, **options})
    assert (caught.value.param, caught.value.type) == (name, "invalid_request_error")


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("embeddings", {"model": "embed"}, 400, ["input", "missing"]),
        ("embeddings", {"model": "embed", "input": []}, 400, ["input"]),
        ("embeddings", {"model": "embed", "input": [10**9]}, 400, ["cl100k_base"]),
        ("embeddings", {"model": "embed", "input": "a", "dimensions": 17}, 400, ["dimensions", 16]),
        ("embeddings", {"model": "chat", "input": "a"}, 400, ["chat", "vector"]),
        ("embeddings", {"model": "embed", "input": [""] * 10_001}, 413, ["rows"]),
        ("embeddings", {"model": "embed", "input": "a" * 1_000_001}, 413, ["text_bytes"]),
        ("embeddings", {"model": "embed", "input": [58040] * 300_000}, 413, ["token", "body_bytes"]),
        ("rerank", {"model": "embed", "query": "a", "documents": ["b"]}, 400, ["embed", "two texts"]),
        ("rerank", {"model": "rank", "query": "a" * 10**5, "documents": [""] * 1000}, 413, ["query"]),
        ("completions", {"model": "embed", "prompt": "a"}, 400, ["embed", "generation"]),
        ("completions", {"model": "plain", "prompt": "a", "logprobs": 0}, 400, ["logprobs"]),
        ("completions", {"model": "plain", "prompt": "a", "echo": True}, 400, ["echo"]),
        ("completions", {"model": "plain", "prompt": [1, 2]}, 400, ["prompt"]),
        ("completions", {"model": "chat", "prompt": "a" * 500, "stream": True}, 400, [501, 160]),
        ("chat/completions", {"model": "plain", "messages": TALK}, 400, ["plain", "no chat template"]),
        (
            "chat/completions",
            {"model": "chat", "messages": TALK[::-1]},
            400,
            ["Only the first can be system"],
        ),
        ("responses", {}, 404, ["/docs"]),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_request_is_refused_with_its_cause(server, path, body, status, named):
    assert_refused(post(server, f"/v1/{path}", body), status, *named)


def test_errors_become_the_packages_own_exceptions(server, client):
    with pytest.raises(openai.NotFoundError, match=naming("gpt-4", "embed")) as missing:
        client.chat.completions.create(model="gpt-4", messages=TALK)
    with pytest.raises(openai.AuthenticationError) as wrong:
        client_of(server, "wrong").models.list()
    assert (missing.value.code, wrong.value.code) == ("model_not_found", "invalid_api_key")


def test_every_example_on_the_docs_page_works(server):
    assert {"/v1/embeddings", "/v1/rerank", "/v1/completions", "/v1/chat/completions"} < set(
        run_examples(server)
    )


@pytest.mark.slow
def test_fuzzing_causes_no_server_error(server):
    statuses = fuzz(server, 40)
    assert all({200, 400} <= statuses[f"/v1/{path}"] for path in ("embeddings", "rerank", "chat/completions"))
    assert get(server, "/health/ready").status == 200
    assert post(server, "/v1/completions", {"model": "plain", "prompt": STORY}).status == 200


@pytest.mark.slow
@pytest.mark.independent
def test_a_trained_instruct_model_answers_as_in_transformers(repo):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    question = {"role": "user", "content": "What is the capital of France?"}
    follow_up = [
        question,
        {"role": "assistant", "content": "Paris."},
        {"role": "user", "content": "And of Japan?"},
    ]
    story = [
        {"role": "system", "content": "You are a poet."},
        {"role": "user", "content": "Write about the sea."},
    ]
    reasons = set()
    with tb.serve(build(f"hf:{name}", repo), gateway=True) as server:
        for messages in ([question], follow_up, story):
            text, prompt, new = answered(name, messages, max_new_tokens=24)
            options = {"model": "model", "messages": messages, "temperature": 0, "max_tokens": 24}
            response = client_of(server).chat.completions.create(**options)
            assert response.choices[0].message.content == text
            assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (prompt, new)
            assert response.choices[0].finish_reason == ("length" if new == 24 else "stop")
            chunks = client_of(server).chat.completions.create(**options, stream=True)
            assert "".join(chunk.choices[0].delta.content for chunk in chunks) == text
            reasons.add(response.choices[0].finish_reason)
    assert reasons == {"stop", "length"}
