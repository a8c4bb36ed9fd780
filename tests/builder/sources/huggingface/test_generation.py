"""Text generation through real Triton. Every expected text is what transformers makes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_hub
import torch
import transformers
from support import build, cli, python_model, statistics
from tiny_hub import generated

import tritonbuild as tb
from tritonbuild.checks.images import sagemaker_image

GPT2, T5 = "distilbert/distilgpt2", "google-t5/t5-small"
STORY, TRANSLATE = (
    "Once upon a time, a fox",
    "translate English to German: The old bridge is closed for repairs today.",
)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    home = tmp_path_factory.mktemp("generators")
    unconverted = tiny_hub.generator(home / "olmo", transformers.OlmoForCausalLM, pad_token_id=0)
    return {"gpt2": GPT2, "t5": T5, "bytes": tiny_hub.generator(home / "bytes"), "olmo": unconverted}


@pytest.fixture(scope="module")
def repository(sources, tmp_path_factory):
    path = tmp_path_factory.mktemp("generation") / "models"
    for name, source in sources.items():
        tb.build(
            f"hf:{source}" if isinstance(source, str) else source, path, name=name, load_check=name == "bytes"
        )
    return tb.Repository(path)


@pytest.fixture(scope="module")
def server(repository):
    with tb.serve(repository) as running:
        yield running


def test_the_engine_is_reported_with_its_reason(repository):
    assert repository.report("gpt2").exporter.startswith("ctranslate2, since it has the architecture 'gpt2'")
    assert (
        repository.report("olmo").exporter
        == "transformers, since CTranslate2 does not have the architecture 'olmo'"
    )
    assert [check.status for check in repository.report("bytes").checks] == ["passed", "passed"]
    assert {finding.model for finding in tb.check(repository, "24.09")} == {"olmo_stream"}


def test_ctranslate2_gets_an_image_with_its_cuda(repository):
    names = ["bytes", "bytes_stream"]
    assert sagemaker_image(repository, names, None, "us-west-2", "ml.g5.xlarge").target.cuda == 12
    with pytest.raises(tb.TritonBuildError, match="needs CUDA 12"):
        sagemaker_image(repository, names, "25.09", "us-west-2", "ml.g5.xlarge")


@pytest.mark.parametrize("name", ["gpt2", "t5", "bytes", "olmo"])
def test_greedy_text_is_that_of_transformers_whole_and_streamed(server, sources, name):
    prompts = [STORY, TRANSLATE, "Hi"]
    expected = [generated(sources[name], prompt) for prompt in prompts]
    for protocol in ("http", "grpc"):
        with server.client(name, protocol=protocol) as client:
            assert list(client.predict(prompts)) == expected
    client = server.client(name)
    pieces = list(client.stream(TRANSLATE))
    assert len(pieces) > 1 and "".join(pieces) == client.predict(TRANSLATE) == expected[1]
    assert ["".join(row) for row in zip(*client.stream(prompts), strict=True)] == expected


def test_pieces_hold_whole_characters(server):
    prompt = "東京東京東京東京東京東京"
    pieces = list(server.client("gpt2").stream(prompt, parameters={"max_new_tokens": 12}))
    assert "".join(pieces) == generated(GPT2, prompt, max_new_tokens=12)
    assert len(pieces) < 12 and "東" in pieces and "\ufffd" not in "".join(pieces[:-1])


@pytest.mark.parametrize("name", ["gpt2", "t5", "olmo"])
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
        {"stop_strings": [" the", "cke", "e"]},
        {"do_sample": True, "top_k": 1, "temperature": 3.0},
        {"do_sample": True, "top_p": 0.0001, "seed": 1},
    ],
    ids=json.dumps,
)
def test_parameters_mean_what_they_do_in_transformers(server, sources, name, parameters):
    prompt, theirs = (
        TRANSLATE if name == "t5" else STORY,
        {k: v for k, v in parameters.items() if k != "seed"},
    )
    assert server.client(name).predict(prompt, parameters=parameters) == generated(
        sources[name], prompt, **theirs
    )


def test_fastertransformers_names_and_bad_words(server):
    client = server.client("gpt2")
    aliased = {
        "beam_width": 2,
        "len_penalty": 1.5,
        "max_seq_len": 15,
        "random_seed": 3,
        "presence_penalty": 0,
    }
    assert client.predict(STORY, parameters=aliased) == generated(
        GPT2, STORY, num_beams=2, length_penalty=1.5, max_length=15
    )
    word = generated(GPT2, STORY).split()[0]
    banned = transformers.AutoTokenizer.from_pretrained(GPT2)([word, f" {word}"]).input_ids
    expected = generated(GPT2, STORY, bad_words_ids=banned)
    assert client.predict(STORY, parameters={"bad_words_list": [word]}) == expected != generated(GPT2, STORY)


@pytest.mark.parametrize("name", ["gpt2", "t5", "olmo"])
def test_a_seed_repeats_a_sample_whoever_else_asks(server, name):
    client = server.client(name)
    with ThreadPoolExecutor(6) as pool:
        settings = [{"do_sample": True, "temperature": 1.5, "seed": seed} for seed in (1, 2, 3, 1, 2, 3)]
        texts = list(pool.map(lambda own: client.predict(TRANSLATE, parameters=own), settings))
    assert texts[:3] == texts[3:] and len(set(texts)) == 3


@pytest.mark.parametrize("name", ["gpt2", "olmo"])
def test_log_probabilities(server, sources, name):
    tokenizer, model = tiny_hub._loaded(str(sources[name]))
    options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_scores": True}
    made = model.generate(**tokenizer(STORY, return_tensors="pt"), **options)
    expected = torch.stack(made.scores).log_softmax(-1).max(-1).values.ravel().tolist()
    answer = server.client(name).predict(STORY, parameters={"max_new_tokens": 5, "logprobs": True})
    assert answer["logprobs"] == pytest.approx(expected, abs=1e-3)


def test_requests_are_batched_and_a_bad_one_fails_alone(server):
    client = server.client("gpt2")
    bad = {
        "Did you mean max_new_tokens": (STORY, {"max_new_token": 3}),
        "presence_penalty is not supported": (STORY, {"presence_penalty": 0.5}),
        "beam_search_diversity_rate is not supported": (STORY, {"beam_search_diversity_rate": 1}),
        "ids and offsets": (STORY, {"stop_words_list": [[1, 2], [2, -1]]}),
        "temperature must be a number above 0": (STORY, {"temperature": 0}),
        "counts the 7 tokens": (STORY, {"max_length": 5}),
        "context holds 1024": ("word " * 1100, {}),
    }
    good = [(f"{STORY} {number}", {"max_new_tokens": 4 + number}) for number in range(8)]
    before = statistics(server, "gpt2_stream")
    with ThreadPoolExecutor(16) as pool:
        calls = [pool.submit(client.predict, text, parameters=own) for text, own in (*good, *bad.values())]
    assert [call.result() for call in calls[:8]] == [generated(GPT2, text, **own) for text, own in good]
    for message, call in zip(bad, calls[8:], strict=True):
        with pytest.raises(tb.InferenceError, match=message):
            call.result()
    assert statistics(server, "gpt2_stream")[1] - before[1] < 8


def test_int8_is_judged_against_fp32(sources, repo):
    report = build(f"hf:{GPT2}", repo, precision="int8").report()
    assert report.checks[0].name == "precision" and "INT8" in report.artifact
    with pytest.raises(tb.ParityError, match="the limit is top1=1"):
        build(
            _sensitive(repo.parent / "sensitive"),
            repo,
            name="other",
            precision="int8",
            tolerance=tb.Tolerance(top1=1),
        )
    with pytest.raises(tb.BuildError, match="INT8 needs CTranslate2"):
        build(sources["olmo"], repo, name="other", precision="int8")


def _sensitive(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_hub.generator(folder))
    model.transformer.wte.weight.data[:, 0] += 300  # Each row's other weights then round to 0.
    model.transformer.wpe.weight.data[:, 0] -= 300
    model.transformer.ln_f.weight.data *= 20
    model.save_pretrained(folder)
    return folder


def test_an_engine_that_makes_other_tokens_fails_the_gate(tmp_path, repo):
    """CTranslate2 ignores this setting of GPT-2's."""
    source = tiny_hub.generator(
        tmp_path / "odd", scale_attn_by_inverse_layer_idx=True, scale_attn_weights=False
    )
    with pytest.raises(tb.ParityError, match="and transformers with"):
        build(source, repo, engine="ctranslate2")
    assert "did not give the model's answers" in build(source, repo).report().exporter


VLLM = """
def execute(self, requests):
    for request in requests:
        given = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
        sender = request.get_response_sender()
        for piece in (given["text_input"], b"|", given["sampling_parameters"]):
            sender.send(pb.InferenceResponse([pb.Tensor("text_output", np.array([piece], object))]))
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def test_a_repository_for_vllm(sources, repo):
    """The backend is played by a Python model that answers with what it was asked."""
    refused = cli("build", sources["bytes"], "-o", repo, "--tensor-parallel", 3)
    assert refused.returncode == 1 and "4 attention heads" in refused.stderr and "1, 2, 4" in refused.stderr
    built = tb.build(f"hf:{GPT2}", repo, tensor_parallel=2, precision="fp16")
    assert [check.status for check in built.report().checks] == ["skipped", "skipped"]
    arguments = json.loads((repo / "model_vllm/1/model.json").read_text())
    assert len(arguments.pop("revision")) == 40
    assert arguments == {"model": GPT2, "dtype": "float16", "tensor_parallel_size": 2}
    assert [
        f for f in tb.check(repo, "nvidia/tritonserver:25.09-vllm-python-py3") if f.severity == "error"
    ] == []

    config = repo / "model_vllm/config.pbtxt"
    config.write_text(config.read_text().replace('"vllm"', '"python"'))
    (python_model(repo.parent, "played", "", VLLM) / "1/model.py").rename(repo / "model_vllm/1/model.py")
    with tb.serve(repo) as server:
        text, sampling = server.client().predict("Hi", parameters={"max_length": 9, "stop": "x"}).split("|")
        assert text == "Hi"
        assert json.loads(sampling).items() >= {"max_tokens": 8, "temperature": 0, "stop": ["x"]}.items()
        with pytest.raises(tb.InferenceError, match="num_beams is not supported"):
            server.client().predict("Hi", parameters={"num_beams": 2})
    assert build(sources["bytes"], repo, overwrite=True).models == ["model", "model_stream"]
