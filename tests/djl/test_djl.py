"""DJL Serving: properties against Java's own reader, our handler behind a stand-in, and deploying to moto."""

import base64
import contextlib
import json
import logging
import os
import random
import shutil
import subprocess
import sys
import tarfile

import pytest
import tiny_hub
from aws import ROLE
from support import ROOT, cli
from tiny_hub import generated

import tritonbuild as tb
from tritonbuild import djl, sagemaker
from tritonbuild.djl import DJLModel, properties

GPT2 = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_head": 12}
T5 = {
    "model_type": "t5",
    "architectures": ["T5ForConditionalGeneration"],
    "is_encoder_decoder": True,
    "num_heads": 8,
}
OLD = {"djl_version": "0.21.0"}


@pytest.fixture
def model(tmp_path):
    def make(config=GPT2, stored=None, **options):
        (tmp_path / "weights").mkdir(exist_ok=True)
        name = "model_index.json" if "_class_name" in config else "config.json"
        (tmp_path / "weights" / name).write_text(json.dumps(config))
        if stored is not None:
            (tmp_path / "code").mkdir(exist_ok=True)
            (tmp_path / "code/serving.properties").write_bytes(stored.encode())
            options["source_dir"] = tmp_path / "code"
        return DJLModel(tmp_path / "weights", **options)

    return make


def test_the_public_names():
    assert djl.__all__ == ["Client", "DJLModel", "Endpoint"]


def test_the_default_is_vllm():
    assert DJLModel("distilbert/distilgpt2", tensor_parallel_degree="max").serving_properties() == {
        "engine": "Python",
        "option.entryPoint": "djl_python.lmi_vllm.vllm_async_service",
        "option.rolling_batch": "disable",
        "option.async_mode": "true",
        "option.model_id": "distilbert/distilgpt2",
        "option.tensor_parallel_degree": "max",
    }


@pytest.mark.parametrize(
    ("config", "options", "engine", "handler"),
    [
        (T5, {}, "Python", "huggingface"),
        (GPT2, {"device_map": "auto"}, "Python", "huggingface"),
        (GPT2, {**OLD, "number_of_partitions": 4}, "DeepSpeed", "deepspeed"),
        (GPT2, {**OLD, "number_of_partitions": 8}, "Python", "huggingface"),
        (GPT2, {**OLD, "engine": "Python"}, "Python", "huggingface"),
        (GPT2, {"image_uri": "own/djl-inference:0.27.0-deepspeed"}, "DeepSpeed", "deepspeed"),
        (T5, OLD, "Python", "huggingface"),
        (
            T5,
            {**OLD, "engine": "FasterTransformer", "pipeline_parallel_degree": 2},
            "FasterTransformer",
            "fastertransformer",
        ),
        ({"_class_name": "StableDiffusionPipeline"}, OLD, "DeepSpeed", "stable-diffusion"),
    ],
)
def test_the_engine_suits_the_model_and_the_version(model, config, options, engine, handler):
    found = model(config, **options).serving_properties()
    assert (found["engine"], found["option.entryPoint"]) == (engine, f"djl_python.{handler}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "DeepSpeed"}, "no longer has deepspeed.*0.27.0"),
        ({"engine": "fastertransformer", "djl_version": "0.25.0"}, "0.24.0"),
        ({**OLD, "engine": "vllm"}, "needs djl_version 0.25.0"),
        ({"max_tokens": 64}, "option.max_tokens is for deepspeed"),
        ({"option.rolling_batch": "lmi-dist"}, "0.32.0"),
        ({"djl_version": "0.37.0"}, "must be one of 0.19.0"),
        ({"tensor_parallel_degree": 5}, "12 attention heads"),
        ({"tensor_parallel_degree": 2, "number_of_partitions": 4}, "Keep one"),
        ({**OLD, "enable_cuda_graph": True, "number_of_partitions": 2}, "only on one GPU"),
        ({"device_id": 0, "number_of_partitions": 2}, "names one GPU"),
        ({"load_in_8bit": True, "data_type": "fp16"}, "needs data_type='int8'"),
        ({"min_workers": 3, "max_workers": 2}, "not be above"),
        ({"max_worker": 2}, "Did you mean max_workers"),
        ({"parallel_loading": "yes"}, "True or False"),
        ({"stored": "option.prediction_timeout=5"}, "Write option.predict_timeout"),
        ({"stored": "a=1\npath=C:\\users"}, "line 2: .u must have four hex digits"),
        ({"entry_point": "absent.py"}, "no file or folder absent.py"),
    ],
)
def test_what_cannot_work_is_refused(model, options, message):
    with pytest.raises(tb.DeployError, match=message):
        model(**options).serving_properties()


def test_arguments_win_over_the_users_file_and_defaults_do_not(model):
    stored = "\ufeff# mine\r\nengine = Python\r\n\r\nminWorkers: 4\r\noption.dtype=bf16\r\noption.s3url=s3://old/\r\n"
    options = {"min_workers": 0, "parallel_loading": False, "prediction_timeout": 30, "option.x": 0}
    assert model(stored=stored, **OLD, **options).serving_properties() == {
        "engine": "Python",
        "option.entryPoint": "djl_python.huggingface",
        "minWorkers": "0",
        "option.dtype": "bf16",
        "option.parallel_loading": "false",
        "option.predict_timeout": "30",
        "option.x": "0",
    }
    assert model(stored=stored, engine="DeepSpeed", **OLD).serving_properties()["engine"] == "DeepSpeed"


def test_s3_is_read_only_when_it_is_needed(cloud):
    old, new = (DJLModel("s3://weights/gpt2", session=cloud.session, **options) for options in (OLD, {}))
    DJLModel("nobody/nothing")
    assert cloud.calls == []
    cloud.s3.create_bucket(Bucket="weights", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    with pytest.raises(tb.DeployError, match="neither config.json nor model_index.json"):
        old.serving_properties()
    cloud.s3.put_object(Bucket="weights", Key="gpt2/config.json", Body=json.dumps(GPT2))
    assert (
        old.serving_properties()["option.s3url"]
        == new.serving_properties()["option.model_id"]
        == "s3://weights/gpt2/"
    )
    assert "option.model_id" not in old.serving_properties()
    with pytest.raises(tb.DeployError, match="never unpacks"):
        DJLModel("s3://weights/model.tar.gz")


def test_the_archive_holds_the_users_code(model, tmp_path):
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/text.py").touch()
    made = model(stored="", dependencies=[tmp_path / "helpers"])
    (tmp_path / "code/model.py").write_text("def handle(inputs): pass")
    (tmp_path / "code/.env").touch()
    with tarfile.open(made.package(tmp_path / "out")) as archive:
        assert sorted(archive.getnames()) == [
            "config.json",
            "helpers",
            "helpers/text.py",
            "model.py",
            "serving.properties",
        ]
        text = archive.extractfile("serving.properties").read().decode()
    assert "option.entryPoint=model.py\n" in text and "option.async_mode=false\n" in text


def test_java_reads_properties_as_we_do(tmp_path):
    if not shutil.which("javac") and not os.environ.get("CI"):
        pytest.skip("needs a JDK")
    rng = random.Random(0)

    def text(pieces):
        return "".join(rng.choices(pieces, k=rng.randrange(12)))

    odd = [*"ab =:#!\\\t\n\r\f'é東😀", "\\u0041"]
    written = [{text(odd): text(odd) for _ in range(3)} for _ in range(200)]
    syntax = [*"ab =:#!\\\t\n", "\r\n", "\\n", "\\u00e9"]
    typed = [f"k{text(syntax)}{text(syntax)}z" for _ in range(400)]
    files = [tmp_path / str(number) for number in range(600)]
    for file, content in zip(files, [*map(properties.render, written), *typed], strict=True):
        file.write_bytes(content.encode("ascii"))
    printed = subprocess.check_output(["java", ROOT / "tests/Properties.java", *files], text=True)
    read = [
        dict([base64.b64decode(part).decode() for part in pair.split(":")] for pair in line.split())
        for line in printed.splitlines()
    ]
    assert read[:200] == written
    assert read[200:] == [properties.parse(content, "") for content in typed]


def unpacked(archive):
    with tarfile.open(archive) as tar:
        tar.extractall(archive.parent / "unpacked")
    return archive.parent / "unpacked"


@contextlib.contextmanager
def serving(archive):
    command = [sys.executable, ROOT / "tests/djl_python.py", unpacked(archive)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_the_handler_on_an_endpoint(cloud, relay, tmp_path):
    name, prompts = "distilbert/distilgpt2", ["東京東京東京東京東京東京", "The fox"]
    made = DJLModel(name, engine="ctranslate2", container_log_level=logging.DEBUG, session=cloud.session)
    endpoint = made.deploy(role=ROLE, instance_type="ml.c5.xlarge")
    container = cloud.container("tritonbuild-distilgpt2")
    assert container["Image"].endswith("us-west-2.amazonaws.com/djl-inference:0.36.0-cpu-full")
    assert container["Environment"] == {"SERVING_OPTS": "-Dai.djl.logging.level=debug"}
    with serving(cloud.download(container["ModelDataUrl"], tmp_path / "model.tar.gz")) as url:
        relay.container = lambda target: url
        for client in (djl.Endpoint(endpoint.name, cloud.session).client(), djl.Client(url)):
            assert client.predict(prompts) == [generated(name, prompt) for prompt in prompts]
            pieces = list(client.stream(prompts[0], {"max_new_tokens": 12}))
            assert len(pieces) > 3 and "".join(pieces) == generated(name, prompts[0], max_new_tokens=12)
            with pytest.raises(tb.InferenceError, match="Did you mean top_k"):
                client.predict("a", {"topk": 1})
    with pytest.raises(tb.DeployError, match="runs DJL Serving"):
        sagemaker.Endpoint(endpoint.name, cloud.session).client()
    endpoint.delete()
    assert not any(cloud.inventory().values())


def test_partition_converts_ahead_of_time(tmp_path):
    name, prompt = "google-t5/t5-small", "translate English to German: Good morning."
    folder = unpacked(DJLModel(name, engine="ctranslate2").package(tmp_path / "first"))
    saved = f"save_mp_checkpoint_path={tmp_path / 'converted'}"
    subprocess.run([sys.executable, ROOT / "tests/djl_python.py", folder, "partition", saved], check=True)
    with serving(DJLModel(tmp_path / "converted").package(tmp_path / "second")) as url:
        assert djl.Client(url).predict(prompt, {"beam_width": 2}) == generated(name, prompt, num_beams=2)
    assert "torch" not in (tmp_path / "second/unpacked/requirements.txt").read_text()


def test_the_client_takes_djls_other_answers(tmp_path):
    """The handler answers with the text that it is sent."""
    (tmp_path / "echo.py").write_text(
        "from djl_python import Output\n"
        "def handle(inputs):\n"
        "    if not inputs.is_empty():\n"
        "        (output := Output()).add_stream_content([inputs.get_as_json()['inputs']], None)\n"
        "        return output\n"
    )
    made = DJLModel(tiny_hub.generator(tmp_path / "tiny"), entry_point=tmp_path / "echo.py")
    with serving(made.package(tmp_path / "out")) as url:
        client = djl.Client(url)
        assert client.predict('{"generated_text": "a"}') == client.predict('[{"generated_text": "a"}]') == "a"
        assert client.predict('[{"label": "b"}]') == [{"label": "b"}]
        first = '{"token": {"text": "a"}}\n'
        assert list(client.stream(first + 'data:{"token": {"text": "b"}, "generated_text": "ab"}')) == [
            "a",
            "b",
        ]
        for rest, message in [
            ('{"details": {"finish_reason": "error"}}', "failed as it"),
            ("", "before its last line"),
        ]:
            with pytest.raises(tb.InferenceError, match=message):
                list(client.stream(first + rest))


def test_deploying_from_the_command_line(model, tmp_path):
    model()
    common = ("deploy", tmp_path / "weights", "--server", "djl", "--role", ROLE, "--dry-run", "--json")
    anonymous = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_ACCESS", "AWS_SECRET"))}
    plan = json.loads(
        cli(*common, "--instance-type", "ml.g6.xlarge", "--option", "max_workers=2", env=anonymous).stdout
    )
    assert plan["model"]["PrimaryContainer"]["Image"].endswith("/djl-inference:0.38.0-lmi29.0.0-cu130")
    assert plan["endpoint_config"]["ProductionVariants"][0]["InferenceAmiVersion"].endswith("gpu-4-1")
    refused = cli(*common, "--instance-type", "ml.m5.xlarge", env=anonymous)
    assert refused.returncode == 1 and "The engine vllm needs a GPU" in refused.stderr
