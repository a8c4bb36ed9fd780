"""Text generation through real Triton. Every expected text is what transformers makes."""

import contextlib
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import tiny_hub
import torch
import transformers
from naming import names, naming
from support import snapshot, statistics
from tiny_hub import generated

import tritonbuild as tb
from tritonbuild.checks.images import sagemaker_image

STORY = "Once upon a time, a fox"
TRANSLATE = "translate English to German: The old bridge is closed for repairs today."
# Trained models end their texts, repeat themselves and have tokens of several bytes, which tiny ones do not.
TRAINED = {"gpt2": "distilbert/distilgpt2", "t5": "google-t5/t5-small"}
GPT2, T5 = (pytest.param(name, marks=pytest.mark.slow) for name in TRAINED)
TINY = {
    "bytes": tiny_hub.generator,
    "tiny_t5": tiny_hub.translator,
    "olmo": functools.partial(tiny_hub.generator, kind=transformers.OlmoForCausalLM, pad_token_id=0),
}
ALL = [*TINY, GPT2, T5]


class Served(NamedTuple):
    source: str
    repository: tb.Repository
    server: tb.Server


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Gives a model by its name. Each is built and served when a test first asks, so no other is downloaded."""

    @functools.cache
    def serve(name):
        home = tmp_path_factory.mktemp(name)
        source = TRAINED.get(name) or str(TINY[name](home / "source"))
        reference = f"hf:{source}" if name in TRAINED else source
        repository = tb.build(reference, home / "models", load_check=name == "bytes")
        server = tb.serve(repository)
        stack.callback(server.stop, 0)
        return Served(source, repository, server)

    with contextlib.ExitStack() as stack:
        yield serve


def test_the_engine_is_reported_with_its_reason(served):
    converted, unconverted = served("bytes").repository, served("olmo").repository
    assert converted.report().exporter.startswith("ctranslate2")
    assert names(converted.report().exporter, "gpt2")
    assert unconverted.report().exporter.startswith("transformers")
    assert names(unconverted.report().exporter, "olmo")
    assert [check.status for check in converted.report().checks] == ["passed", "passed"]
    assert tb.check(converted, "24.09") == []
    assert {finding.model for finding in tb.check(unconverted, "24.09")} == {"model_stream"}


def test_no_shipped_file_names_this_machines_python(served):
    files = snapshot(served("bytes").repository.path)
    assert any("ctranslate2" in name for name in files)
    assert [
        name for name, data in files.items() if data.startswith(b"#!/") and b"/python" in data[:200]
    ] == []


def test_ctranslate2_gets_an_image_with_its_cuda(served):
    repository = served("bytes").repository
    assert sagemaker_image(repository, repository.models, None, "us-west-2", "ml.g5.xlarge").target.cuda == 12
    with pytest.raises(tb.TritonBuildError, match=naming("CUDA", 12, "25.09")):
        sagemaker_image(repository, repository.models, "25.09", "us-west-2", "ml.g5.xlarge")


@pytest.mark.parametrize("name", ALL)
def test_greedy_text_is_that_of_transformers_whole_and_streamed(served, name):
    source, _, server = served(name)
    prompts = [STORY, TRANSLATE, "Hi"]
    expected = [generated(source, prompt) for prompt in prompts]
    for protocol in ("http", "grpc"):
        with server.client(protocol=protocol) as client:
            assert list(client.predict(prompts)) == expected
    client = server.client()
    pieces = list(client.stream(TRANSLATE))
    assert len(pieces) > 1 and "".join(pieces) == client.predict(TRANSLATE) == expected[1]
    assert ["".join(row) for row in zip(*client.stream(prompts), strict=True)] == expected


@pytest.mark.slow
def test_pieces_hold_whole_characters(served):
    prompt = "東京東京東京東京東京東京"
    pieces = list(served("gpt2").server.client().stream(prompt, parameters={"max_new_tokens": 12}))
    assert "".join(pieces) == generated(TRAINED["gpt2"], prompt, max_new_tokens=12)
    assert len(pieces) < 12 and "東" in pieces and "\ufffd" not in "".join(pieces[:-1])


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    "parameters",
    [
        {"max_new_tokens": 3},
        {"max_length": 90},
        {"min_new_tokens": 30, "max_new_tokens": 32},
        {"min_length": 88, "max_length": 90},
        {"num_beams": 3},
        {"num_beams": 3, "length_penalty": 2.0},
        {"repetition_penalty": 1.8},
        {"no_repeat_ngram_size": 2},
        {"stop_strings": [" the", "cke", "e", "V"]},
        {"do_sample": True, "top_k": 1, "temperature": 3.0},
        {"do_sample": True, "top_p": 0.0001, "seed": 1},
    ],
    ids=json.dumps,
)
def test_parameters_mean_what_they_do_in_transformers(served, name, parameters):
    source, _, server = served(name)
    prompt = TRANSLATE if name == "t5" else STORY
    theirs = {key: value for key, value in parameters.items() if key != "seed"}
    assert server.client().predict(prompt, parameters=parameters) == generated(source, prompt, **theirs)


@pytest.mark.parametrize("name", ["bytes", GPT2])
def test_fastertransformers_names(served, name):
    source, _, server = served(name)
    aliased = {
        "beam_width": 2,
        "len_penalty": 1.5,
        "max_seq_len": 30,
        "random_seed": 3,
        "presence_penalty": 0,
    }
    expected = generated(source, STORY, num_beams=2, length_penalty=1.5, max_length=30)
    assert server.client().predict(STORY, parameters=aliased) == expected


@pytest.mark.slow
def test_bad_words(served):
    source, _, server = served("gpt2")
    usual = generated(source, STORY)
    word = usual.split()[0]
    banned = transformers.AutoTokenizer.from_pretrained(source)([word, f" {word}"]).input_ids
    expected = generated(source, STORY, bad_words_ids=banned)
    assert server.client().predict(STORY, parameters={"bad_words_list": [word]}) == expected != usual


@pytest.mark.parametrize("name", ALL)
def test_a_seed_repeats_a_sample_whoever_else_asks(served, name):
    client = served(name).server.client()
    with ThreadPoolExecutor(6) as pool:
        settings = [{"do_sample": True, "temperature": 1.5, "seed": seed} for seed in (1, 2, 3, 1, 2, 3)]
        texts = list(pool.map(lambda own: client.predict(TRANSLATE, parameters=own), settings))
    assert texts[:3] == texts[3:] and len(set(texts)) == 3


@pytest.mark.parametrize("name", ["bytes", "olmo", GPT2])
def test_log_probabilities(served, name):
    source, _, server = served(name)
    tokenizer, model = tiny_hub._loaded(source)
    options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_scores": True}
    made = model.generate(**tokenizer(STORY, return_tensors="pt"), **options)
    expected = torch.stack(made.scores).log_softmax(-1).max(-1).values.ravel().tolist()
    answer = server.client().predict(STORY, parameters={"max_new_tokens": 5, "logprobs": True})
    assert answer["logprobs"] == pytest.approx(expected, abs=1e-3)


def test_requests_are_batched_and_a_bad_one_fails_alone(served):
    source, _, server = served("bytes")
    client = server.client()
    # A prompt, its parameters, and what the error names.
    bad = [
        (STORY, {"max_new_token": 3}, ["max_new_token", "max_new_tokens"]),
        (STORY, {"presence_penalty": 0.5}, ["presence_penalty"]),
        (STORY, {"beam_search_diversity_rate": 1}, ["beam_search_diversity_rate"]),
        (STORY, {"stop_words_list": [[1, 2], [2, -1]]}, ["stop_words_list"]),
        (STORY, {"temperature": 0}, ["temperature", 0]),
        (STORY, {"max_length": 5}, ["max_length", 5, len(STORY)]),
        ("word " * 100, {}, [500, 160]),
    ]
    good = [(f"{STORY} {number}", {"max_new_tokens": 60 + number}) for number in range(8)]
    expected = [generated(source, text, **own) for text, own in good] * 2
    before = statistics(server, "model_stream")
    with ThreadPoolExecutor(24) as pool:
        calls = [pool.submit(client.predict, text, parameters=own) for text, own, *_ in (*good, *good, *bad)]
    assert [call.result() for call in calls[:16]] == expected
    for (_, _, named), call in zip(bad, calls[16:], strict=True):
        with pytest.raises(tb.InferenceError, match=naming(*named)):
            call.result()
    assert statistics(server, "model_stream")[1] - before[1] < 16
