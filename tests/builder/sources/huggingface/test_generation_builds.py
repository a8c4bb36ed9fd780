"""Choosing the engine for a text generation model, and checking its tokens."""

import json

import pytest
import tiny_hub
import transformers
from naming import names, naming
from support import build, cli, cli_in_process, python_model

import tritonbuild as tb

GPT2 = "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_hub.generator(tmp_path_factory.mktemp("generator"))


@pytest.mark.parametrize("is_trained", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_int8_is_compared_with_fp32(tiny, repo, is_trained):
    report = build(f"hf:{GPT2}" if is_trained else tiny, repo, precision="int8").report()
    assert (report.checks[0].name, report.checks[0].status) == ("precision", "passed")
    assert names(report.artifact, "INT8")


def test_a_model_that_int8_ruins_is_rejected(tmp_path, repo):
    folder = tiny_hub.generator(tmp_path / "sensitive")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.transformer.wte.weight.data[:, 0] += 300  # Each row's other weights then round to 0.
    model.transformer.wpe.weight.data[:, 0] -= 300
    model.transformer.ln_f.weight.data *= 20
    model.save_pretrained(folder)
    with pytest.raises(tb.ParityError, match=naming("top1", 1, 'precision="fp32"')):
        build(folder, repo, precision="int8", tolerance=tb.Tolerance(top1=1))


def test_int8_needs_an_architecture_that_ctranslate2_has(tmp_path, repo):
    source = tiny_hub.generator(tmp_path / "source", transformers.OlmoForCausalLM, pad_token_id=0)
    with pytest.raises(tb.BuildError, match=naming("int8", "transformers")):
        build(source, repo, precision="int8")


def test_an_engine_that_generates_other_tokens_fails_the_parity_check(tmp_path, repo):
    """CTranslate2 ignores this setting of GPT-2's."""
    source = tiny_hub.generator(
        tmp_path / "odd", scale_attn_by_inverse_layer_idx=True, scale_attn_weights=False
    )
    with pytest.raises(tb.ParityError, match=naming("ctranslate2", 'engine="transformers"', "odd")):
        build(source, repo, engine="ctranslate2")
    exporter = build(source, repo).report().exporter
    assert exporter.startswith("transformers")
    assert names(exporter, "CTranslate2")


@pytest.mark.slow
def test_the_command_line_takes_tensor_parallel(tiny, repo):
    result = cli("build", tiny, "-o", repo, "--tensor-parallel", 3)
    assert result.returncode == 1
    assert names(result.stderr, 3, "1, 2, 4")


def test_gpus_must_share_the_attention_heads_equally(tiny, repo):
    with pytest.raises(tb.BuildError, match=naming(3, "1, 2, 4")):
        build(tiny, repo, tensor_parallel=3)


@pytest.mark.slow
def test_vllm_gets_a_hub_model_by_its_commit(repo):
    build(f"hf:{GPT2}", repo, engine="vllm")
    arguments = json.loads((repo / "model_vllm/1/model.json").read_text())
    assert (arguments["model"], len(arguments["revision"])) == (GPT2, 40)


VLLM = """
def execute(self, requests):
    import json
    for request in requests:
        given = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
        sender = request.get_response_sender()
        if json.loads(given["sampling_parameters"])["temperature"] > 2:
            error = pb.TritonError("'NoneType' object has no attribute 'lora_name'")
            sender.send(pb.InferenceResponse(error=error), flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            continue
        pieces = (given["text_input"], b"|", given["sampling_parameters"])
        for piece, reason in zip(pieces, (None, None, "length")):
            outputs = [pb.Tensor("text_output", np.array([piece], object))]
            if given.get("return_finish_reason"):
                outputs.append(pb.Tensor("finish_reason", np.array([str(reason)], object)))
            if given.get("return_num_output_tokens"):
                outputs.append(pb.Tensor("num_output_tokens", np.array([2], np.uint32)))
            sender.send(pb.InferenceResponse(outputs))
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def test_a_repository_for_vllm(tmp_path, repo):
    """The vLLM backend is mocked by a Python model that returns its inputs."""
    tiny = tiny_hub.chatter(tmp_path / "source")
    built = tb.build(tiny, repo, tensor_parallel=2, precision="fp16")
    assert [check.status for check in built.report().checks] == ["skipped", "passed", "skipped"]
    arguments = json.loads((repo / "model_vllm/1/model.json").read_text())
    assert arguments == {"model": str(tiny), "dtype": "float16", "tensor_parallel_size": 2}
    assert [
        f for f in tb.check(repo, "nvidia/tritonserver:25.09-vllm-python-py3") if f.severity == "error"
    ] == []

    config = repo / "model_vllm/config.pbtxt"
    config.write_text(config.read_text().replace('"vllm"', '"python"'))
    (python_model(repo.parent, "mock", "", VLLM) / "1/model.py").rename(repo / "model_vllm/1/model.py")
    with tb.serve(repo) as server:
        text, sampling = server.client().predict("Hi", parameters={"max_length": 10, "stop": "x"}).split("|")
        assert text == "Hi"
        assert json.loads(sampling).items() >= {"max_tokens": 7, "temperature": 0, "stop": ["x"]}.items()
        conversation, tokenizer = [{"role": "user", "content": "Hi"}], tiny_hub._loaded(str(tiny))[0]
        ids = tokenizer.apply_chat_template(conversation, add_generation_prompt=True).input_ids
        answer = server.client().predict(conversation, parameters={"details": True})
        assert (
            tokenizer(answer["generated_text"].split("|")[0]).input_ids == ids
        )  # vLLM adds the start token.
        assert answer["details"] == {
            "finish_reason": "length",
            "prompt_tokens": len(ids),
            "generated_tokens": 6,
        }
        with pytest.raises(tb.InferenceError, match=naming("num_beams")):
            server.client().predict("Hi", parameters={"num_beams": 2})
        with pytest.raises(tb.InferenceError, match=naming("vLLM", "temperature")):
            server.client().predict("Hi", parameters={"temperature": 3})
    assert build(tiny, repo, overwrite=True).models == ["model", "model_stream"]


def test_engine_arguments_reach_vllm(tiny, repo):
    given = ["max-model-len=64", "gpu_memory_utilization=0.5", "enforce_eager=true", "dtype=bfloat16"]
    result = cli_in_process("build", tiny, "-o", repo, *(f"--engine-arg={pair}" for pair in given))
    assert result.returncode == 0 and "context length of 64 tokens" in result.stdout, result.stderr
    assert json.loads((repo / "model_vllm/1/model.json").read_text()) == {
        "model": str(tiny),
        "tensor_parallel_size": 1,
        "max_model_len": 64,
        "gpu_memory_utilization": 0.5,
        "enforce_eager": True,
        "dtype": "bfloat16",
    }
    assert "release-too-old" in [finding.code for finding in tb.check(repo, "25.03")]
    assert "release-too-old" not in [finding.code for finding in tb.check(repo, "25.04")]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"engine": "vllm", "target": "25.03"}, ["25.03", "25.04"]),
        ({"engine": "transformers", "engine_args": {"seed": 1}}, ["engine_args", "transformers"]),
        ({"engine_args": {"hf_token": "a"}}, ["hf_token", "HF_TOKEN"]),
        ({"engine_args": {"max_model_len": "4k"}}, ["max_model_len", "4k"]),
        ({"engine_args": {"seed": {1}}}, ["engine_args", "JSON"]),
        ({"engine_args": {"dtype": "bfloat16"}, "precision": "fp16"}, ["dtype", "precision"]),
    ],
)
def test_settings_that_vllm_cannot_use_are_rejected(tiny, repo, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(tiny, repo, **options)
