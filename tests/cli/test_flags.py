"""The command line words the library's messages with flags that the running command really has."""

import re

import pytest
import typer
from support import build, cli_in_process, linear

import tritonbuild as tb
from tritonbuild.cli import app, flags

COMMANDS = typer.main.get_command(app).commands


def reword(message, command):
    return flags.CommandLine(COMMANDS, command).reword(message)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("command", "call", "expected"),
    [
        ("serve", 'tb.serve(device="cpu")', "--device cpu"),
        ("bench", "tb.serve(device=[0, 1])", "--device 0,1"),
        ("predict", 'tb.serve(device="cpu")', "tritonbuild serve --device cpu"),
        # These commands have a flag of the same name, which means something else.
        ("serve", 'tb.build(device="cpu")', "tritonbuild build --device cpu"),
        ("predict", "tb.serve(timeout=...)", "tritonbuild serve --timeout"),
        ("serve", 'tb.build(env="auto")', "--env auto"),
        ("serve", 'tb.serve(env={"A": "b c"})', "--setenv 'A=b c'"),
        (
            "build",
            "tb.build(env=False, load_check=False, overwrite=True)",
            "--env none --no-load-check --overwrite",
        ),
        (
            "build",
            'tb.build(dynamic={"ids": {1: "seq"}, "y": [1, 2]})',
            "--dynamic ids:1=seq --dynamic y:1 --dynamic y:2",
        ),
        ("build", 'tb.build(dynamic={"y": {1: ...}})', "--dynamic y:1"),
        (
            "build",
            'tb.build(ranges={"x": (0, 1)}, bounds={"seq": (1, 512)})',
            "--range x=0,1 --bounds seq=1,512",
        ),
        ("build", 'tb.build(files=["a.txt", "$(b).txt"])', "--file a.txt --file '$(b).txt'"),
        ("build", "tb.Tolerance(rtol=..., cosine=0.9)", "--rtol --cosine 0.9"),
        ("build", "tb.sign()", "tritonbuild sign"),
        ("predict", 'client.stream(parameters={"seed": 1})', """--stream --parameters '{"seed": 1}'"""),
        ("deploy", 'DJLModel(data_type="fp16", image_uri=...)', "--option data_type=fp16 --image"),
        ("register", "sagemaker.deploy(environment=...)", "--setenv"),
        ("deploy", "kubernetes.deploy(name=..., models=...)", "--deployment-name --name"),
        ("deploy", "kubernetes.deploy(api_key=False, pull_secrets=...)", "--no-auth --pull-secret"),
        ("build", "tb.Step(inputs=...)", "tb.Step(inputs=...)"),
        ("deploy", "sagemaker.deploy(tolerance=...)", "sagemaker.deploy(tolerance=...)"),
        ("build", "tb.build(model, path)", "tb.build(model, path)"),
    ],
)
def test_advice(command, call, expected):
    assert reword(f"Use `{call}`.", command) == f"Use `{expected}`."


@pytest.mark.fast
def test_an_argument_becomes_an_option_only_if_the_command_has_it():
    message = "The argument `max_batch_size` exceeds the field `max_batch_size`. Arguments `task` and `files` apply."
    assert reword(message, "build") == (
        "The option `--max-batch-size` exceeds the field `max_batch_size`. Options `--task` and `--file` apply."
    )
    assert reword(message, "check") == message


@pytest.mark.fast
def test_every_shared_argument_is_an_option_of_its_command():
    for (command, function), arguments in flags._SHARED.items():
        for argument in arguments.split():
            assert reword(f"`{function}({argument}=...)`", command).startswith("`--"), (command, argument)


@pytest.mark.fast
def test_every_option_and_argument_has_help():
    assert not [(name, p.name) for name, command in COMMANDS.items() for p in command.params if not p.help]


def test_the_advice_for_a_gpu_model_fits_each_interface(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    repo = build(linear(tmp_path / "m.onnx"), tmp_path / "models", device="gpu")
    with pytest.raises(tb.ServeError, match=re.escape('`tb.serve(device="cpu")`')) as raised:
        tb.serve(repo, runtime="embedded")
    assert "--" not in str(raised.value)
    assert "`--device cpu`" in cli_in_process("serve", repo.path, "--runtime", "embedded").stderr
    assert "`tritonbuild serve --device cpu`" in cli_in_process("predict", repo.path, "[1, 0, 0, 0]").stderr


@pytest.mark.fast
def test_the_advice_to_choose_a_model_fits_each_interface(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("first", "second"):
        build(linear(tmp_path / "m.onnx"), "models", name=name)
    with pytest.raises(tb.TritonBuildError, match="argument `name` to one of these models: first, second"):
        tb.Repository("models").signature()
    with pytest.raises(tb.TritonBuildError, match="argument `models` to one of these models: first, second"):
        tb.serve("models", sagemaker=True)
    for command, *options in (["package"], ["bench"], ["tune"], ["serve", "--sagemaker"]):
        printed = cli_in_process(command, "models", *options).stderr
        assert "Set the option `--name` to one of these models: first, second." in printed


@pytest.mark.fast
def test_a_report_is_stored_in_python_terms_and_printed_with_flags(tmp_path):
    (tmp_path / "doubling.py").write_text("def double(x):\n    return x * 2\n")
    options = ("-o", tmp_path / "models", "-e", "[[1.0, 2.0], [3.0, 5.0]]", "--no-load-check")
    printed = cli_in_process("build", f"{tmp_path / 'doubling.py'}:double", *options).stdout
    assert "`tb.build(max_batch_size=32)`" in tb.Repository(tmp_path / "models").report().batching
    assert "`--max-batch-size 32`" in printed
    assert "`tritonbuild build --max-batch-size 32`" in cli_in_process("inspect", tmp_path / "models").stdout
