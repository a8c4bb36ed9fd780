"""Reading tritonbuild.toml: its mistakes, its secrets, and the schema that describes it."""

import dataclasses
import inspect
import itertools
import json
from datetime import date
from functools import reduce
from operator import getitem

import pytest
import typer
from jsonschema import Draft7Validator
from naming import names
from projects import write
from support import cli_in_process

import tritonbuild as tb
from tritonbuild.builder.engines.table import ACCELERATORS, FORMATS, GENERATORS
from tritonbuild.builder.job import STEP_ARGUMENTS
from tritonbuild.cli import app, to_kubernetes
from tritonbuild.cli.deployments import _as_parameters
from tritonbuild.cli.keys import with_keys
from tritonbuild.kubernetes import settings as kubernetes_settings
from tritonbuild.project import schema
from tritonbuild.project.file import read_project
from tritonbuild.project.mistakes import find_mistakes
from tritonbuild.project.secrets import find_secrets
from tritonbuild.project.toml_text import literal
from tritonbuild.sagemaker import settings as sagemaker_settings

pytestmark = pytest.mark.fast

MODEL = '[models.ranker]\nsource = "ranker.onnx"\n'
SAGEMAKER = f'{MODEL}[deployments.live]\nto = "sagemaker"\n'
KUBERNETES = f'{MODEL}[deployments.live]\nto = "kubernetes"\n'


def error_of(folder, text, *options):
    write(folder, text)
    (folder / "ranker.onnx").touch()
    result = cli_in_process("build", *options, cwd=folder)
    assert (result.returncode, result.stdout) == (1, "")
    assert str(folder / "tritonbuild.toml") in result.stderr
    assert not (folder / "models").exists()
    return result.stderr


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f'{MODEL}precison = "int8"', ["models.ranker.precison", "`precision`"]),
        (f"{MODEL}Max-Batch-Size = 8", ["models.ranker.Max-Batch-Size", "`max_batch_size`"]),
        (f"{MODEL}batch_size = 8", ["`max_batch_size`"]),
        ('[models.ranker]\nsorce = "ranker.onnx"', ["models.ranker.sorce", "`source`"]),
        ('[model.ranker]\nsource = "ranker.onnx"', ["`model`", "`models`"]),
        (f'{MODEL}[pipelines.search]\nsteps = ["ranker"]', ["`pipelines`", "`models`"]),
        (f'{MODEL}repository = "out"', ["models.ranker.repository", "above the first table"]),
        (f'{SAGEMAKER}target = "25.09"', ["deployments.live.target", "above the first table"]),
        (f'source = "a.onnx"\n{MODEL}', ["`source`", "[models.ranker]"]),
        (f'{MODEL}name = "other"', ["models.ranker.name", "table"]),
        ('[models.ranker.v2]\nsource = "ranker.onnx"', ['[models."ranker.v2"]']),
        ('[models."a b"]\nsource = "ranker.onnx"', ['models."a b"', "letters"]),
        ('[[models]]\nname = "ranker"', ["`models`", "table", "[models.ranker]"]),
        ('[models]\nranker = "ranker.onnx"', ["models.ranker", "table"]),
        ("", ["`models`", "missing"]),
        ("[models]", ["`models`", "empty"]),
        ("[models.ranker]", ["models.ranker", "`source`", "`steps`", "Add"]),
        (f'{MODEL}steps = ["a"]', ["`source`", "`steps`", "Remove"]),
        (f'{MODEL}outputs = ["y"]', ["models.ranker.outputs", "`steps`"]),
        (f"target = 25.10\n{MODEL}", ["`target`", "quotes", 'target = "25.09"']),
        (f'{MODEL}max_batch_size = "8"', ["max_batch_size", "whole number"]),
        (f"{MODEL}max_batch_size = 8.0", ["max_batch_size", "whole number"]),
        (f"{MODEL}instances = 0", ["instances", "at least 1"]),
        (f'{MODEL}warmup = "false"', ["warmup", "true or false"]),
        (f'{MODEL}precision = "INT8"', ["precision", 'is "int8"']),
        (f'{MODEL}device = "GPU"', ["device", 'is "gpu"']),
        (f"{MODEL}tolerance = {{ rtoll = 0.1 }}", ["tolerance.rtoll", "`rtol`"]),
        (f"{MODEL}tolerance = {{ y = {{ cosin = 0.9 }} }}", ["tolerance.y.cosin", "`cosine`"]),
        (f"{MODEL}tolerance = {{ rtol = 0.1, y = {{ atol = 1 }} }}", ["models.ranker.tolerance", "both"]),
        (f'{MODEL}dynamic = {{ x = {{ seq = "1" }} }}', ["dynamic.x.seq", "axis"]),
        (f"{MODEL}ranges = {{ x = [1] }}", ["ranges.x", "2 numbers"]),
        (f"{MODEL}instances = [{{ cont = 1 }}]", ["instances[0].cont", "`count`"]),
        (f"{MODEL}examples = [{{ day = 2026-01-31 }}]", ["examples[0].day", "quotes"]),
        ('[models.p]\nsteps = [{ source = "ranker.onnx", input = "x" }]', ["steps[0].input", "`inputs`"]),
        ('[models.p]\nsteps = [{ name = "a" }]', ["steps[0].source", "missing"]),
        (f'{MODEL}[models.p]\nsteps = ["rankr"]', ["models.p.steps[0]", '"ranker"']),
        ('[models.a]\nsteps = ["b"]\n[models.b]\nsteps = ["a"]', ["circle", "'a'", "'b'"]),
        ('[models.ranker]\nsource = "Ranker.onnx"', ["models.ranker.source", "exist", '"ranker.onnx"']),
        (f'examples = "rows.csv"\n{MODEL}', ["`examples`", "rows.csv", "exist"]),
        (f'{MODEL}files = ["."]', ["models.ranker.files", "repository"]),
        (f'repository = "."\n{MODEL}', ["`repository`", "contains"]),
        (f"{MODEL}[deployments.live]", ["deployments.live.to", "missing"]),
        (f'{MODEL}[deployments.live]\nto = "k8s"', ["deployments.live.to", "kubernetes"]),
        (f'{SAGEMAKER}instancetype = "ml.m5.large"', ["deployments.live.instancetype", "`instance_type`"]),
        (f"{SAGEMAKER}replicas = 2", ["deployments.live.replicas", "kubernetes"]),
        (f"{SAGEMAKER}autoscaling = {{ min = 1, max = 2 }}", ["autoscaling.target", "missing"]),
        (f'{SAGEMAKER}models = ["rank"]', ["deployments.live.models", '"ranker"']),
        (f"{KUBERNETES}environment = {{ WORKERS = 4 }}", ["environment.WORKERS", "quotes"]),
        ("[models.ranker]\nsource = “ranker.onnx”", ["line 2", "left double quotation mark", "straight"]),
        ('[models.ranker]\nsource =\N{NO-BREAK SPACE}"ranker.onnx"', ["line 2", "no-break space"]),
        (f"```toml\n{MODEL}```", ["line 1", "Markdown"]),
        ('[models.ranker]\nsource = "saved\\model.onnx"', ["line 2", "forward slashes"]),
        (f"{MODEL}{MODEL}", ["line 3", "once"]),
        pytest.param(f"{MODEL}# {'x' * 2**20}", ["1 MB"], id="too large"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, named):
    message = error_of(tmp_path, text)
    assert names(message, *named), message
    assert "mistakes" not in message.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    "table", ["", "models.m", "models.p.steps", "deployments.sagemaker", "deployments.kubernetes"]
)
def test_any_value_under_any_key_is_accepted_or_explained(table):
    keys = {*schema.SCHEMA["properties"], *schema.MODEL, *schema.STEP, *schema.DEPLOYMENT, "other"}
    keys.update(*schema.PLATFORMS.values())
    values = [
        -1,
        1.5,
        "",
        "text",
        True,
        [],
        [[]],
        [1, "a"],
        [{"a": 1}],
        {},
        {"a": []},
        {"a": {"b": [1]}},
        date.min,
    ]
    for key, value in itertools.product(keys, values):
        step = {"source": "m"}
        document = {"models": {"m": {"source": "m.onnx"}, "p": {"steps": [step]}}}
        document["deployments"] = {to: {"to": to} for to in schema.PLATFORMS}
        changed = (
            step if table.endswith("steps") else reduce(getitem, filter(None, table.split(".")), document)
        )
        changed[key] = value
        mistakes = [*find_secrets(document), *find_mistakes(document)]
        assert all(mistake.startswith(("The key `", "The table `")) for mistake in mistakes)
        assert mistakes or Draft7Validator(schema.SCHEMA).is_valid(document)


def test_all_mistakes_are_reported_together(tmp_path):
    assert names(
        error_of(tmp_path, f"{MODEL}warmupp = true\ninstances = 0"), "2 mistakes", "warmupp", "instances"
    )


def test_an_unknown_model_is_named_with_the_nearest(tmp_path):
    assert names(error_of(tmp_path, MODEL, "--name", "rankr"), "'rankr'", "'ranker'")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (f'hf_token = "hunter2"\n{MODEL}', "hf_token"),
        (f'{MODEL}engine_args = {{ hf_token = "hunter2" }}', "engine_args.hf_token"),
        (f'{MODEL}config.parameters.API_KEY = "hunter2"', "config.parameters.API_KEY"),
        (f'{MODEL}env = ["a @ https://me:hunter2@example.com/a.whl"]', "env[0]"),
        (f'{MODEL}precision = "hf_{"hunter2" * 5}"', "precision"),
        (f'{KUBERNETES}api_key = "hunter2"', "api_key"),
        (f'{KUBERNETES}environment = {{ DB_PASSWORD = "hunter2" }}', "environment.DB_PASSWORD"),
        (f'{SAGEMAKER}aws_secret_access_key = "hunter2"', "aws_secret_access_key"),
    ],
)
def test_a_secret_is_refused_and_not_repeated(tmp_path, text, key):
    message = error_of(tmp_path, text)
    assert names(message, key, "secret")
    assert "hunter2" not in message


def test_the_names_of_secrets_and_of_tensors_are_not_secrets(tmp_path):
    text = f"""{KUBERNETES}api_key_secret = "gateway"
        env_secrets = ["tokens"]
        [deployments.aws]
        to = "sagemaker"
        environment = {{ HF_TOKEN = "arn:aws:secretsmanager:us-west-2:123456789012:secret:hub" }}
        [models.token]
        source = "token.py:tag"
        examples = [{{ token = "word" }}]
        dynamic = {{ token = {{ 1 = "seq" }} }}
        env = ["a @ https://me:${{PASSWORD}}@example.com/a.whl"]
    """
    assert list(read_project(write(tmp_path, text) / "tritonbuild.toml").models) == ["ranker", "token"]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_file_as_editors_save_it(tmp_path, encoding, newline):
    text = f'device = "cpu"\ninstances = 2\n{MODEL}instances = 3\nexamples = ["Grüße"]'
    (tmp_path / "tritonbuild.toml").write_text(text, encoding, newline=newline)
    options = read_project(tmp_path / "tritonbuild.toml").models["ranker"].options
    assert options == {"device": "cpu", "source": "ranker.onnx", "instances": 3, "examples": ["Grüße"]}


@pytest.mark.parametrize("command", ["build", "serve", "check", "deploy"])
def test_without_a_source_or_a_project(tmp_path, command):
    result = cli_in_process(command, cwd=tmp_path)
    assert result.returncode == 1
    assert names(result.stderr, "tritonbuild.toml", "tritonbuild init")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("build --precision int8", "--precision"),
        ("build --check --prune", "--prune"),
        ("build --prune --name ranker", "--name"),
        ("build --overwrite", "--name"),
        ("build ranker.onnx", "--output"),
        ("build ranker.onnx -o out --check", "--check"),
        ("serve -e x.npy", "--examples"),
    ],
)
def test_options_that_do_not_fit(tmp_path, arguments, named):
    result = cli_in_process(*arguments.split(), cwd=write(tmp_path, MODEL))
    assert result.returncode == 2
    assert named in result.stderr


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "normalize.py").write_text("mine")
    result = cli_in_process("init", tmp_path)
    assert result.returncode == 1
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"normalize.py": "mine"}


def test_the_printed_schema_is_a_json_schema_that_editors_can_use(tmp_path):
    printed = json.loads(cli_in_process("init", "--schema", cwd=tmp_path).stdout)
    Draft7Validator.check_schema(printed)
    validator = Draft7Validator(printed)
    assert validator.is_valid({"models": {"a": {"source": "a.onnx"}}})
    assert not validator.is_valid({"models": {"a": {"source": "a.onnx", "precison": "int8"}}})
    assert not list(tmp_path.iterdir())


def test_the_example_of_every_key_is_valid(tmp_path):
    def lines(keys, without=""):
        return "".join(
            f"{key} = {literal(own['examples'][0])}\n" for key, own in keys.items() if key not in without
        )

    text = f"{lines(schema.OPTIONS)}[models.ranker]\n{lines(schema.MODEL, ['steps', 'outputs'])}"
    text += f"[[models.search.steps]]\n{lines(schema.STEP)}"
    for to, keys in schema.PLATFORMS.items():
        text += f'[deployments.{to}]\nto = "{to}"\n{lines(schema.DEPLOYMENT | keys, ["to"])}'
    assert list(read_project(write(tmp_path, text) / "tritonbuild.toml").deployments) == list(
        schema.PLATFORMS
    )


def test_the_keys_are_the_arguments_of_the_api():
    arguments = set(inspect.signature(tb.build).parameters) - {"path", "name", "overwrite"}
    assert schema.MODEL.keys() - {"steps", "outputs", "depends_on"} == arguments
    assert schema.STEP.keys() - {"source", "name", "inputs"} == set(STEP_ARGUMENTS)
    for key, table in (("format", FORMATS), ("accelerator", ACCELERATORS), ("engine", GENERATORS)):
        assert set(schema.MODEL[key]["enum"]) == {engine.name for engine in table}
    assert set(schema.LIMITS) == {field.name for field in dataclasses.fields(tb.Tolerance)}
    parameters = {parameter.name for parameter in typer.main.get_command(app).commands["deploy"].params}
    settings = {"sagemaker": sagemaker_settings, "kubernetes": kubernetes_settings}
    for to, own in schema.PLATFORMS.items():
        keys = schema.DEPLOYMENT | own
        assert set(settings[to].SETTING_NAMES) - {"name", "also", "tolerance", "api_key"} <= keys.keys()
        assert _as_parameters({key: own["examples"][0] for key, own in keys.items()}).keys() <= parameters
    assert schema.PLATFORMS["kubernetes"].keys() - {"args"} <= to_kubernetes.OPTIONS


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("The argument `bounds` is wrong.", "The key `bounds` is wrong."),
        ('Use `tb.build(dynamic={"ids": {1: "seq"}})`.', 'Use `dynamic = { ids = { 1 = "seq" } }`.'),
        ("Use `tb.build(env=False, instances=...)`.", "Use `env = false` and `instances = ...`."),
        ("Use `tb.Tolerance(rtol=...)`.", "Use `tolerance = { rtol = ... }`."),
        ("Use `tb.build(overwrite=True)`.", "Use `tb.build(overwrite=True)`."),
    ],
)
def test_advice_is_given_as_keys(message, reworded):
    assert with_keys(message) == reworded
