"""Whisper and wav2vec2 in real Triton. The expected transcripts come from the pipeline of transformers."""

import base64
import functools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
import transformers
from gateway_calls import KEY, assert_refused, get, predict, request
from naming import any_names, names, naming
from speech import FIRST_SENTENCE, GERMAN, heard, overlong, saved, spoken
from support import build, cli_in_process, descendants, eventually, output_of, statistics, statuses

import tritonbuild as tb

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_exports")]

SOURCES = {"whisper": "openai/whisper-tiny", "wav2vec2": "facebook/wav2vec2-base-960h"}
WHISPER = f"hf:{SOURCES['whisper']}"
SENTENCE = saved(spoken(0, 4.6))
each_model = pytest.mark.parametrize("name", SOURCES)


@functools.cache
def pipeline(name):
    return transformers.pipeline("automatic-speech-recognition", SOURCES[name], device="cpu")


@functools.cache
def expected(name, data, **options):
    samples = heard(data)
    if name == "whisper":
        options.update(num_beams=1, return_timestamps=len(samples) > 30 * 16_000)
    else:
        options.update(chunk_length_s=30)
    return pipeline(name)(samples, **options)["text"].strip()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    repo = tmp_path_factory.mktemp("speech") / "models"
    tb.build(WHISPER, repo, name="whisper", instances=1)
    return build(f"hf:{SOURCES['wav2vec2']}", repo, name="wav2vec2", instances=1)


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built, api_key=KEY) as running:
        yield running


def test_a_build_without_examples_is_checked_on_speech(built):
    assert statuses(built.report("whisper")) == {"parity": "passed", "triton": "passed"}
    assert statuses(built.report("wav2vec2"))["parity"] == "passed"
    assert any_names(built.report("whisper").notes, "greedy", "language", "detected")
    assert [finding for finding in tb.check(built) if finding.severity == "error"] == []


@each_model
def test_each_format_gives_the_transcript_of_transformers(server, name):
    files = [
        SENTENCE,
        saved(np.outer(spoken(17, 21.6, 48_000), [1, 0.2]), 48_000, "MP3"),
        saved(spoken(21.6, 24.2, 11_025), 11_025, "FLAC"),
        saved(np.zeros(8000)),
    ]
    texts = list(server.client(name).predict(files))
    assert texts == [expected(name, file) for file in files]
    assert texts[0].lower().strip(".").replace(",", "") == FIRST_SENTENCE.lower().strip(".").replace(",", "")


@each_model
def test_a_long_recording_is_transcribed_to_its_end(server, name):
    file = saved(np.concatenate([spoken(8.5), spoken(0, 8.5), spoken(21.6, 24.2)]), form="FLAC")
    text = server.client(name).predict(file)
    assert text == expected(name, file)
    assert names(text, "market", "river", "bridge") and text.lower().count("nobody") == 2


def test_the_language_is_detected_for_each_file_unless_it_is_given(server):
    client = server.client("whisper")
    german, english = client.predict([GERMAN, SENTENCE])
    assert (german, english) == (expected("whisper", GERMAN, language="de"), FIRST_SENTENCE)
    forced = expected("whisper", GERMAN, language="en")
    assert client.predict(GERMAN, parameters={"language": "English"}) == forced != german


def test_audio_that_is_shorter_than_a_frame_has_no_text(server):
    assert (
        list(server.client("wav2vec2").predict([saved(np.zeros(size)) for size in (1, 399, 400)])) == [""] * 3
    )


@each_model
def test_a_bad_request_fails_alone(server, name):
    def call(file, parameters=None):
        with server.client(name) as client:
            try:
                return client.predict(file, parameters=parameters)
            except tb.InferenceError as error:
                return str(error)

    bad = [
        (b"not audio", None, ["decoded", "WAV"]),
        ([SENTENCE, b""], None, ["index 1", "empty"]),
        (overlong(), None, [30, "minutes"]),
        (SENTENCE, {"language": "klingon"}, ["language"]),
        (SENTENCE, {"speed": 2}, ["speed"]),
    ]
    with ThreadPoolExecutor(len(bad) + 1) as pool:
        calls = [pool.submit(call, file, parameters) for file, parameters, _ in bad]
        assert call(SENTENCE) == expected(name, SENTENCE)
    for failed, (_, _, named) in zip(calls, bad, strict=True):
        assert names(failed.result(), *named), failed.result()


def test_a_recording_is_dropped_when_its_caller_leaves(server):
    before = statistics(server, "wav2vec2_network")[1]
    with pytest.raises(tb.InferenceTimeout):
        server.client("wav2vec2", protocol="grpc", timeout=1).predict(saved(np.zeros(1_200_000), 1000))
    server.client("wav2vec2").predict(saved(np.zeros(1)))  # This waits for the model's only instance.
    eventually(lambda: statistics(server, "wav2vec2_network")[1] > before)
    assert statistics(server, "wav2vec2_network")[1] - before < 10  # The whole recording has 60 windows.


def test_the_command_line_takes_a_file(server, tmp_path):
    (tmp_path / "talk.wav").write_bytes(SENTENCE)
    result = cli_in_process("predict", server.url, tmp_path / "talk.wav", "-m", "whisper")
    assert json.loads(result.stdout) == {"text": FIRST_SENTENCE}


@each_model
def test_the_gateway_transcribes(server, name):
    text = expected(name, SENTENCE)
    assert predict(server, name, base64.b64encode(SENTENCE).decode()) == {"text": text}
    assert request(server, "POST", f"/predict/{name}", fields={"file": ("a", SENTENCE)}).json()[
        "outputs"
    ] == {"text": text}
    with openai.OpenAI(base_url=f"{server.gateway_url}/v1", api_key=KEY, max_retries=0) as client:
        assert client.audio.transcriptions.create(model=name, file=("talk.wav", SENTENCE)).text == text
    fields = {"model": name, "file": ("talk.m4a", b"not audio")}
    assert_refused(request(server, "POST", "/v1/audio/transcriptions", fields=fields), 400, "decoded")
    assert {model["id"] for model in get(server, "/v1/models").json()["data"]} == set(SOURCES)


def test_the_server_loads_the_bundled_libraries_and_no_torch(built, server):
    stubs = [
        process for process in descendants() if "triton_python_backend_stub" in " ".join(process.cmdline())
    ]
    loaded = {region.path for stub in stubs for region in stub.memory_maps()}
    for library in ("libsndfile", "soxr_ext", "libctranslate2", "_cffi_backend"):
        paths = [path for path in loaded if library in path]
        assert paths and all(Path(path).is_relative_to(built.path.resolve()) for path in paths)
    assert not [path for path in loaded if "libtorch" in path]


def test_whisper_runs_where_only_numpy_is_installed(built, tmp_path):
    for package in Path(np.__file__).parent.parent.glob("numpy*"):
        (tmp_path / package.name).symlink_to(package)
    (tmp_path / "talk.wav").write_bytes(SENTENCE)
    program = """if True:
        import json, pathlib, platform, sys
        folder = pathlib.Path(sys.argv[1])
        sys.path += [".", str(folder), str(folder / "wheels" / platform.machine())]
        import numpy
        from _tritonbuild_tasks.speech.whisper import Whisper
        model = Whisper(json.loads((folder / "task.json").read_bytes()), folder, threads=1)
        print(model({"audio": numpy.array([open("talk.wav", "rb").read()], object)}, {})["text"][0].decode())
    """
    printed = output_of(sys.executable, "-ISBc", program, built.path.resolve() / "whisper/1", cwd=tmp_path)
    assert printed.strip() == FIRST_SENTENCE


def test_another_ctc_architecture_joins_many_windows_as_transformers_does(tmp_path, repo):
    """With random weights, nearly every frame is another character, so a window that is off by one frame shows."""
    (tmp_path / "vocab.json").write_text(
        json.dumps({c: n for n, c in enumerate(["<pad>", "<unk>", *"|ABCDE"])})
    )
    transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json").save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.HubertConfig(vocab_size=8, conv_dim=[8] * 7, **sizes)
    transformers.HubertForCTC(config).save_pretrained(tmp_path)
    reference = transformers.pipeline("automatic-speech-recognition", tmp_path, device="cpu")
    files = [saved(np.tile(spoken(), 3)[:size]) for size in (480_000, 480_001, 800_000, 1_234_567)]
    with tb.serve(build(tmp_path, repo, version=2, instances=1)) as running:
        texts = list(running.client().predict(files))
    assert texts == [reference(heard(file), chunk_length_s=30)["text"] for file in files]
    assert min(map(len, texts)) > 200


def test_int8_is_measured_on_the_users_examples(repo):
    report = build(WHISPER, repo, precision="int8", examples=[SENTENCE], target="24.09").report()
    assert (report.checks[0].name, report.checks[0].compared) == ("precision", len(FIRST_SENTENCE.split()))
    assert (repo / "model/1/weights/model.bin").stat().st_size < 50e6  # The FP32 weights have 151 MB.


@pytest.mark.parametrize(
    ("tolerance", "named"), [(None, ["example 1", "text"]), (tb.Tolerance(top1=0.5), ["words", "50.0%"])]
)
def test_the_parity_check_catches_wrong_preprocessing(repo, monkeypatch, tolerance, named):
    monkeypatch.setattr("tritonbuild._backends.speech.spectrogram._DECADES", 0)
    monkeypatch.setattr("tritonbuild.builder.sources.huggingface.speech.samples.edge_cases", dict)
    with pytest.raises(tb.ParityError, match=naming(*named)):
        build(WHISPER, repo, tolerance=tolerance)
    assert not repo.exists()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"examples": [b"not audio"]}, ["example 1", "WAV"]),
        ({"format": "onnx"}, ["format", "CTranslate2"]),
        ({"precision": "int8-static"}, ["int8-static"]),
        ({"engine": "vllm"}, ["engine"]),
        ({"env": "auto"}, ["env"]),
    ],
)
def test_bad_arguments(repo, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(WHISPER, repo, **options)


def test_another_kind_of_speech_model_is_refused(tmp_path, repo):
    transformers.Speech2TextConfig(architectures=["Speech2TextForConditionalGeneration"]).save_pretrained(
        tmp_path
    )
    with pytest.raises(tb.BuildError, match=naming("Speech2TextForConditionalGeneration", "InferenceSpec")):
        build(tmp_path, repo, task="speech-recognition")
