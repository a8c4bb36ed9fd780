"""`diff` on real servers. The tests of SageMaker and Kubernetes compare with their deployments."""

import json
import shutil
import socket
import uuid

import numpy as np
import pytest
import specs
from naming import names, naming
from projects import write
from support import VECTOR, WEIGHTS, build, cli_in_process, linear, python_model, rows, snapshot

import tritonbuild as tb

ANSWERS = """
    def execute(self, requests):
        xs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", np.float32(%s))]) for x in xs]
"""


def labeler(threshold):
    return lambda x: np.where(x[:, 0] > threshold, "high", "low")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    build(linear(folder / "ranker.onnx"), folder / "models", name="ranker", examples=rows(3))
    build(labeler(0), folder / "models", name="label", examples=rows(16))
    build(tb.Pipeline(specs.Double(), "ranker"), folder / "models", name="search", examples=rows(2))
    return folder / "models"


@pytest.fixture
def new(old, tmp_path):
    return shutil.copytree(old, tmp_path / "models")


@pytest.fixture(scope="module")
def server(old):
    with tb.serve(old, gateway=True, api_key="a-key-for-the-tests") as running:
        yield running


def by_name(result):
    return {model.name: model for model in result.models}


def test_identical_repositories_are_the_same_without_a_server(old, new, monkeypatch):
    monkeypatch.setattr("tritonbuild.project.diff.sides.serve", None)
    build(linear(new.parent / "ranker.onnx"), new, name="ranker", examples=rows(3, seed=9))
    result = cli_in_process("diff", old, new)
    assert result.returncode == 0, result.stdout
    assert [line.split()[:2] for line in result.stdout.splitlines()[1:4]] == [
        [name, "same"] for name in ("label", "ranker", "search")
    ]


def test_new_weights_show_in_the_model_and_in_the_pipeline_that_calls_it(old, new):
    build(linear(new.parent / "ranker.onnx", 1.5), new, name="ranker", examples=rows(3))
    before = snapshot(new / "ranker")
    result = tb.diff(old, new)
    label, ranker, search = result.models
    assert (result.same, result.breaking, label.status) == (False, False, "same")
    assert [change.about for change in ranker.source] == ["built file 1/model.onnx"]
    assert ranker.size[0] == ranker.size[1] == (new / "ranker/1/model.onnx").stat().st_size
    assert names(search.source[0].about, "'ranker'")
    for model in (ranker, search):
        assert (model.signature, model.config) == ((), ())
        assert model.answers.differing == model.answers.requests > 5
        assert model.answers.outputs[0].cosine == pytest.approx(1)
    assert snapshot(new / "ranker") == before


def test_given_inputs_give_the_figures_that_numpy_does(server, new):
    build(linear(new.parent / "ranker.onnx", 1.5), new, name="ranker")
    inputs = [rows(1, seed=seed) for seed in range(5)] + [np.zeros((1, 4), np.float32)]
    errors = np.abs(np.concatenate(inputs) @ WEIGHTS) / 2
    answers = tb.diff(server, new, "ranker", inputs).models[0].answers
    [output] = answers.outputs
    assert (answers.requests, answers.differing, output.rows, output.differing) == (6, 5, 6, 5)
    assert output.max_error == pytest.approx(errors.max(), rel=1e-5)
    assert [case.request for case in output.worst] == [
        f"request {n + 1}" for n in np.argsort(-errors.max(1))[:3]
    ]
    assert tb.diff(server, new, "ranker", inputs, tolerance=tb.Tolerance(rtol=0.51)).same


def test_flipped_labels_in_every_format(server, new, tmp_path):
    build(labeler(1), new, name="label", examples=rows(16))
    x = rows(40, seed=3)
    flipped = int(((x[:, 0] > 0) & (x[:, 0] <= 1)).sum())
    np.save(tmp_path / "x.npy", x)
    command = ["diff", server.url, new, "-m", "label", "--input", tmp_path / "x.npy"]
    result = cli_in_process(*command, "--json")
    printed = json.loads(result.stdout)
    assert (result.returncode, printed["same"], printed["breaking"]) == (1, False, False)
    flips = printed["models"][0]["answers"]["outputs"][0]["flips"]
    assert flips == [{"old": "'high'", "new": "'low'", "count": flipped}]
    for options in ([], ["--markdown"]):
        assert f"'high' -> 'low' ({flipped})" in cli_in_process(*command, *options).stdout


def test_a_server_is_the_same_as_its_repository_through_any_address(server, old):
    assert tb.diff(server.grpc_url, old).same
    result = tb.diff(old, server.gateway_url, headers={"Authorization": "Bearer a-key-for-the-tests"})
    assert result.same, result
    assert all(model.source is None and model.answers.requests > 5 for model in result.models)
    assert list(by_name(result)) == ["label", "ranker", "search"]


def test_a_config_change_alone_is_a_difference(server, old, new):
    config = new / "ranker/config.pbtxt"
    config.write_text(config.read_text().replace("count: 1", "count: 2"))
    for side in (old, server):
        [ranker] = tb.diff(side, new, "ranker").models
        assert [(change.about, change.old, change.new) for change in ranker.config] == [
            ("instance_group[0].count", "1", "2")
        ]
        assert (ranker.status, ranker.answers.differing) == ("changed", 0)


def test_breaking_changes_and_added_and_removed_models(old, new):
    shutil.rmtree(new)
    build(linear(new.parent / "ranker.onnx", width=2), new, name="ranker")
    build(linear(new.parent / "ranker.onnx"), new, name="fresh")
    build(lambda x: x.sum(1), new, name="label", examples=rows(2, width=5))
    result = tb.diff(old, new)
    assert {model.name: (model.status, model.breaking) for model in result.models} == {
        "fresh": ("added", False),
        "label": ("changed", True),
        "ranker": ("changed", True),
        "search": ("removed", True),
    }
    assert "BREAKING: output 'y': FP32[batch, 3] -> FP32[batch, 2]" in str(result)
    assert names(by_name(result)["label"].answers.failures[0], "new", "old example 1", "FP32[batch, 5]")


def test_a_request_that_only_the_new_model_fails_on_is_a_difference(tmp_path):
    def picky(x):
        assert x.max() < 100, "too large"
        return x

    for name, code in (("old", lambda x: x), ("new", picky)):
        build(code, tmp_path / name, examples=rows(1))
    answers = tb.diff(tmp_path / "old", tmp_path / "new", inputs=[rows(1), rows(1) + 200]).models[0].answers
    assert (answers.requests, answers.differing) == (2, 1)
    assert names(answers.failures[0], "new", "request 2", "too large")


def test_hand_written_models_get_generated_inputs_and_random_outputs_are_not_compared(tmp_path):
    for name, factor in (("old", 1), ("new", 2)):
        python_model(tmp_path / name, "scale", VECTOR, ANSWERS % f"x * {factor}")
        python_model(tmp_path / name, "noise", VECTOR, ANSWERS % "np.random.rand(1)")
    with tb.serve(tmp_path / "old") as first, tb.serve(tmp_path / "new") as second:
        noise, scale = tb.diff(first.url, second.url).models
        assert (scale.status, noise.answers.requests) == ("changed", 0)
        assert names(noise.answers.not_compared[0], "'y'", "vary")
        with pytest.raises(tb.TritonBuildError, match=naming("'noise'", "not known")):
            tb.diff(first.url, second.url, "noise")


def test_a_field_that_varies_does_not_hide_the_others(tmp_path):
    def scorer(factor):
        return lambda x: [{"score": float(row.sum()) * factor, "id": str(uuid.uuid4())} for row in x]

    for name, factor in (("old", 1), ("new", 2)):
        build(scorer(factor), tmp_path / name, examples=rows(2))
    with tb.serve(tmp_path / "old") as running:
        same, changed = (tb.diff(running, tmp_path / name) for name in ("old", "new"))
    assert same.same and names(str(same), "['id']", "not compared", "see note")
    [output] = changed.models[0].answers.outputs
    assert output.differing > 0 and output.flips == () and "score" in output.worst[0].position


def test_a_model_that_is_named_like_a_part_of_its_caller_has_its_own_result(tmp_path):
    layer = linear(tmp_path / "layer.onnx")
    build(layer, tmp_path / "old", name="rank_features")
    build(tb.Pipeline("rank_features"), tmp_path / "old", name="rank", examples=rows(1))
    build(tb.Pipeline(layer), tmp_path / "new", name="rank", examples=rows(1))
    result = tb.diff(tmp_path / "old", tmp_path / "new")
    assert {model.name: model.status for model in result.models} == {
        "rank": "changed",
        "rank_features": "removed",
    }


def test_a_model_that_keeps_state_and_one_that_streams(tmp_path):
    def words(text):
        yield from text[0].split()

    build(words, tmp_path / "models", name="words", examples="two words")
    build(
        lambda x: x + 1,
        tmp_path / "models",
        name="counter",
        examples=rows(1),
        config={"sequence_batching": {}},
    )
    with tb.serve(tmp_path / "models") as running:
        result = tb.diff(running, tmp_path / "models")
    assert result.same, result
    assert [(model.name, model.answers.requests > 0) for model in result.models] == [
        ("counter", True),
        ("words", True),
    ]


def test_speed_is_measured_side_by_side_and_is_no_difference(tmp_path, monkeypatch):
    monkeypatch.setattr("tritonbuild.project.diff.speed._SECONDS_FOR_EACH_LOAD", 0)
    monkeypatch.setattr("tritonbuild.project.diff.speed._RUN_SECONDS", 0.2)
    for name, seconds in (("old", 0.005), ("new", 0.05)):
        python_model(tmp_path / name, "model", VECTOR, ANSWERS % f"time.sleep({seconds}) or x")
    with tb.serve(tmp_path / "old") as first, tb.serve(tmp_path / "new") as second:
        result = tb.diff(first, second, speed=True)
    one, eight = result.models[0].speed
    assert (result.same, one.concurrency, eight.concurrency) == (True, 1, 8)
    assert (
        one.p50_ms[1] >= 50 and eight.throughput[1] <= 20 and eight.ratio < 1
    )  # Sleeping sets these bounds.
    assert "requests/s" in str(result)


def test_errors_exit_with_status_2(server, old, new, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        nobody = f"http://127.0.0.1:{free.getsockname()[1]}"
    (tmp_path / "wide.json").write_text("[[1, 2, 3, 4, 5]]")
    (new / "ranker/1/model.onnx").write_bytes(b"damaged")
    (tmp_path / "empty").mkdir()
    for arguments, named in [
        ([old, tmp_path / "absent"], ["absent"]),
        ([tmp_path / "empty", tmp_path / "empty"], ["empty", "model"]),
        ([old, old, "-m", "ranker", "-i", "absent.csv"], ["absent.csv"]),
        ([old, write(tmp_path / "shop", 'models.a.source = "a"')], ["project", "shop/models"]),
        ([nobody, old], [nobody]),
        ([server.gateway_url, old], ["key"]),
        ([old, old, "-m", "rank"], ["'rank'", "ranker"]),
        ([old, old, "-i", tmp_path / "wide.json"], ["--input", "--name"]),
        ([server.url, server.url, "-m", "ranker", "-i", tmp_path / "wide.json"], ["FP32[batch, 4]"]),
        ([server.url, new, "-m", "ranker"], ["'ranker'", str(new)]),
        ([old, old, "--json", "--markdown"], ["--markdown"]),
    ]:
        result = cli_in_process("diff", *arguments)
        assert (result.returncode, result.stdout) == (2, "")
        assert names(result.stderr, *named) and "Traceback" not in result.stderr, result.stderr
    monkeypatch.setattr("tritonbuild.project.diff.api._listed", None)
    assert cli_in_process("diff", old, old).returncode == 2
