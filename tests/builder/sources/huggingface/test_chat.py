"""Conversations: chat templates inside the repository. Every expected prompt and answer comes from transformers."""

import json

import pytest
import tiny_hub
import transformers
import urllib3
from naming import any_names, names, naming
from support import build, statuses
from tiny_hub import answered

import tritonbuild as tb
from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.generation.chat import ChatTemplate

HI = [{"role": "user", "content": "Hi"}]
TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " Où est 東京? "},
    {"role": "assistant", "content": "<east>"},
    {"role": "user", "content": "{{ 7 * 7 }}", "name": None},
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tiny_hub.chatter(tmp_path_factory.mktemp("chatter"))


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    return build(source, tmp_path_factory.mktemp("chat") / "models", examples=[TALK, "Hello"])


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built) as running:
        yield running


def test_the_template_is_checked_on_the_examples_too(built):
    check = next(check for check in built.report().checks if check.name == "chat")
    assert check.status == "passed" and names(check.detail, 6) and check.compared > 100
    assert tb.check(built, "24.09") == []


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_conversations_get_the_answers_of_transformers(server, source, protocol):
    expected = [answered(source, conversation)[0] for conversation in (HI, TALK)]
    with server.client(protocol=protocol, stream_url=None) as client:
        assert list(client.predict([HI, TALK])) == expected
        assert client.predict(TALK) == expected[1]
        assert "".join(client.stream(TALK)) == expected[1]
        assert client.predict("Hi") == tiny_hub.generated(source, "Hi")


def test_details_have_the_finish_reason_and_the_numbers_of_tokens(server, source):
    text, prompt, new = answered(source, HI, max_new_tokens=7)
    details = {"finish_reason": "length", "prompt_tokens": prompt, "generated_tokens": new}
    parameters = {"max_new_tokens": 7, "details": True}
    assert server.client().predict(HI, parameters=parameters) == {"generated_text": text, "details": details}
    assert list(server.client().stream(HI, parameters=parameters))[-1]["details"] == details


def test_any_triton_client_can_send_a_conversation(server, source):
    body = {"text": json.dumps(TALK), "parameters": {"chat": True}}
    response = urllib3.request("POST", f"{server.url}/v2/models/model/generate", json=body)
    assert response.json()["generated_text"] == answered(source, TALK)[0]


@pytest.mark.parametrize(
    ("value", "error", "named"),
    [
        ([HI, "Hi"], tb.RequestError, ["conversations", "prompts"]),
        ([{"role": "user"}], tb.InferenceError, ["Message 1", "content"]),
        ([*HI, TALK[0]], tb.InferenceError, ["template", "Only the first can be system"]),
    ],
)
def test_a_bad_conversation_is_rejected(server, value, error, named):
    with pytest.raises(error, match=naming(*named)):
        server.client().predict(value)


def test_a_model_without_a_template_says_so(tmp_path, repo):
    plain = tiny_hub.generator(tmp_path / "plain")
    with pytest.raises(tb.BuildError, match=naming("no chat template")):
        build(plain, repo, examples=[HI])
    assert any_names(build(plain, repo).report().notes, "no chat template")
    with tb.serve(repo) as running:
        with pytest.raises(tb.RequestError, match=naming("no chat template")):
            running.client().predict([HI])
        with pytest.raises(tb.InferenceError, match=naming("no chat template")):
            running.client().predict(json.dumps(HI), parameters={"chat": True})


def test_a_template_that_gives_other_tokens_is_not_served(source, repo, monkeypatch):
    render = ChatTemplate.render
    monkeypatch.setattr(ChatTemplate, "render", lambda self, text: f"{render(self, text)} ")
    with pytest.raises(tb.ParityError, match=naming("chat template", "transformers")):
        build(source, repo, examples=[HI])
    built = build(source, repo)
    assert statuses(built.report())["chat"] == "skipped"
    assert "tritonbuild.chat" not in built.config().parameters


def rendered(template, conversation=TALK, reserved=()):
    settings = {"template": template, "variables": {"eos_token": "<|endoftext|>"}, "reserved": reserved}
    return ChatTemplate(settings).render(json.dumps(conversation))


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages | tojson }}{{ messages[1] | tojson(indent=2, sort_keys=true) }}{{ eos_token }}",
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% break %}{% endfor %}",
        "{% set s = namespace(n=0) %}{% for m in messages %}{% set s.n = s.n + 1 %}{% endfor %}{{ dict(n=s.n) }}",
        "{{ strftime_now('%Y') }} {{ tools is none }} {{ documents is none }} {{ messages[3].name is defined }}",
    ],
)
def test_templates_have_the_features_that_transformers_gives_them(source, template):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    options = {"chat_template": template, "tokenize": False, "add_generation_prompt": True}
    assert rendered(template) == tokenizer.apply_chat_template(TALK, **options)


@pytest.mark.parametrize(
    "template",
    [
        "{{ raise_exception.__globals__.items() }}",
        "{{ messages.append(1) }}",
        "{{ namespace(__html__=1) }}",
        "{% set s = namespace() %}{% set s.__html__ = 1 %}",
    ],
)
def test_a_template_stays_in_its_sandbox(template):
    with pytest.raises(BadRequest, match="template"):
        rendered(template)


def test_a_tokenizer_that_keeps_control_tokens_out_of_messages_is_respected(tmp_path, repo):
    folder = tiny_hub.chatter(tmp_path / "strict")
    transformers.AutoTokenizer.from_pretrained(folder, sanitize_control_tokens=True).save_pretrained(folder)
    settings = json.loads((build(folder, repo).path / "model_stream/1/task.json").read_text())["chat"]
    with pytest.raises(BadRequest, match=naming("<|endoftext|>")):
        ChatTemplate(settings).render(json.dumps([{"role": "user", "content": "a<|endoftext|>b"}]))
