"""The /v1/audio/transcriptions route, called with the `openai` package. test_speech.py calls it with real models."""

import html
import re
import subprocess

import openai
import pytest
from gateway_calls import KEY, assert_refused, fuzz, get, post, request
from naming import naming
from support import build

import tritonbuild as tb

PATH = "/v1/audio/transcriptions"
FILE = ("talk.wav", b"\x00\xff\r\n--\x00")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    def describe(inputs, parameters):
        language = parameters.get("language", "東京")
        return [f"<b>{language}</b> {data.hex()}" for data in inputs["audio"]]

    repo = tmp_path_factory.mktemp("transcriptions") / "models"
    build(describe, repo, name="ears", examples=[{"audio": [b"a", b"bc"]}])
    build(lambda texts: [text.upper() for text in texts], repo, name="shout", examples=[["a", "bc"]])
    with tb.serve(repo, api_key=KEY, limits={"body_bytes": 100_000}) as running:
        yield running


def transcribe(server, key=KEY, **fields):
    with openai.OpenAI(base_url=f"{server.gateway_url}/v1", api_key=key, max_retries=0) as client:
        return client.audio.transcriptions.create(**{"model": "ears", "file": FILE, **fields})


def test_the_model_gets_the_file_and_the_language(server):
    assert transcribe(server).text == f"<b>東京</b> {FILE[1].hex()}"
    neutral = {"temperature": 0, "prompt": "", "stream": False}
    assert transcribe(server, language="de", response_format="json", **neutral).text.startswith("<b>de</b>")


def test_the_text_format_is_plain_text(server):
    assert transcribe(server, response_format="text") == f"<b>東京</b> {FILE[1].hex()}\n"
    response = request(
        server, "POST", PATH, fields={"model": "ears", "file": FILE, "response_format": "text"}
    )
    assert response.headers["Content-Type"] == "text/plain; charset=utf-8"


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": "srt"},
        {"response_format": "verbose_json"},
        {"timestamp_granularities": ["word"]},
        {"prompt": "Zürich"},
        {"temperature": 0.5},
        {"stream": True},
        {"model": "shout"},
    ],
    ids=str,
)
def test_what_is_not_supported_is_refused_by_name(server, fields):
    [name] = fields
    with pytest.raises(openai.BadRequestError, match=naming(name)) as refusal:
        transcribe(server, **fields)
    assert refusal.value.param == name


def test_a_request_without_exactly_one_uploaded_file_is_refused(server):
    assert_refused(post(server, PATH, {"model": "ears"}), 400, "multipart/form-data")
    for files in ([], ["talk.wav"], [FILE, FILE]):
        fields = [("model", "ears"), *(("file", file) for file in files)]
        assert_refused(request(server, "POST", PATH, fields=fields), 400, "file")
    assert_refused(request(server, "POST", PATH, fields={"file": FILE}), 400, "model")


def test_the_key_the_size_limit_and_the_list_of_models_apply(server):
    with pytest.raises(openai.AuthenticationError):
        transcribe(server, key="wrong")
    with pytest.raises(openai.NotFoundError, match=naming("whisper-1", "ears")):
        transcribe(server, model="whisper-1")
    large = {"model": "ears", "file": ("large.wav", bytes(100_001))}
    assert_refused(request(server, "POST", PATH, fields=large), 413, "body_bytes")


def test_the_route_is_documented_for_the_models_that_can_answer_it(server, tmp_path):
    content = get(server, "/openapi.json").json()["paths"][PATH]["post"]["requestBody"]["content"]
    assert content["multipart/form-data"]["schema"]["properties"]["model"]["enum"] == ["ears"]
    [command] = re.findall(rf"<pre>(curl \S+{PATH}.*?)</pre>", get(server, "/docs").data.decode())
    (tmp_path / "FILE").write_bytes(b"\x07")
    script = f"TRITONBUILD_API_KEY={KEY}\n{html.unescape(command)} --silent --noproxy '*'"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, cwd=tmp_path).stdout
    assert printed.decode() == '{"text":"<b>東京</b> 07"}'


def test_generated_requests_cause_no_server_error(server):
    assert {200, 400} <= fuzz(server, 10)[PATH]
