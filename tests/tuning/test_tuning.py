"""`bench` and `tune`. The test models sleep, so the same settings are the fastest on any machine."""

import contextlib
import json
import time
from xml.etree import ElementTree

import numpy as np
import pytest
import specs
from naming import naming
from support import VECTOR, WEIGHTS, build, cli, linear, python_model, rows, snapshot, statistics

import tritonbuild as tb
from tritonbuild.builder.publish.staging import staging_area
from tritonbuild.client.reading import read_requests
from tritonbuild.repository.queues import merges_requests, queue_policy
from tritonbuild.tuning import goal, search, workload
from tritonbuild.tuning.display import write_chart
from tritonbuild.tuning.load import Measurement
from tritonbuild.tuning.settings import Knobs
from tritonbuild.tuning.variants import Variants

SLEEPS = """
    def execute(self, requests):
        time.sleep(0.02)
        xs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [self.respond(x, xs) for x in xs]

    def respond(self, x, xs):
        if (x < 0).any():
            return pb.InferenceResponse(error=pb.TritonError("no negative numbers"))
        return pb.InferenceResponse([pb.Tensor("y", %s)])
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench")
    python_model(path / "models", "slow", VECTOR, SLEEPS % "x")
    build(tb.Pipeline(specs.Double(), linear(path / "layer.onnx")), path / "models", examples=rows(1))
    return path / "models"


@pytest.fixture(scope="module")
def server(models):
    running = tb.serve(models)
    yield running
    running.stop(0)


def test_latencies_and_tritons_own_times(server):
    one, four = tb.bench(server, "slow", inputs=[[1.0]], concurrency=[1, 4], duration=0.5).runs
    assert 20 <= one.compute_ms <= one.p99_ms and 20 <= one.p50_ms <= one.p95_ms <= one.p99_ms
    assert max(one.throughput, four.throughput) <= 50
    assert four.queue_ms > four.compute_ms > one.queue_ms
    assert (one.errors, one.concurrency, one.rate) == (0, 1, None)


def test_a_rate_that_is_too_high_shows_in_the_latency(server):
    result = tb.bench(server.grpc_url, "slow", inputs=[[1.0]], rate=[10, 100], duration=0.5)
    easy, hard = result.runs
    assert easy.requests == 5
    assert hard.p95_ms > 250 and hard.queue_ms > 50
    notes = str(result).splitlines()[3:]  # Below the table's header and its two rows.
    assert hard.throughput <= 50 and "100" in notes[-1]


def test_an_ensembles_steps_on_the_builds_examples(server):
    [run] = tb.bench(server, "model", concurrency=2, duration=0.2).runs
    assert [step.name for step in run.steps] == ["model_double", "model_layer"]
    assert run.compute_ms == pytest.approx(sum(step.compute_ms for step in run.steps))


def test_errors_are_counted(server):
    result = tb.bench(server.client("slow"), inputs=[[1.0], [-1.0]], concurrency=1, duration=0.3)
    assert abs(result.runs[0].errors - result.runs[0].requests) <= 1
    assert "no negative numbers" in str(result)
    with pytest.raises(tb.InferenceError, match="no negative numbers"):
        tb.bench(server, "slow", inputs=[[-1.0]], duration=0.1)


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({}, tb.TritonBuildError, r"tb\.bench\(inputs="),
        ({"inputs": [[1.0], [1.0, 2.0, 3.0]]}, tb.RequestError, r"\b2\b"),
        ({"inputs": []}, tb.TritonBuildError, "inputs"),
        ({"inputs": "missing.jsonl"}, tb.TritonBuildError, "missing.jsonl"),
        ({"concurrency": 0}, tb.TritonBuildError, "concurrency"),
        ({"rate": [float("nan")]}, tb.TritonBuildError, "nan"),
        ({"image": "25.09"}, tb.TritonBuildError, "image"),
    ],
)
def test_bad_bench_arguments(server, options, error, named):
    before = statistics(server, "slow")
    with pytest.raises(error, match=named):
        tb.bench(server, "slow", **options)
    assert statistics(server, "slow") == before


def test_a_client_without_a_server_has_no_queue_or_compute_times(models):
    with tb.load(models, "model_double") as client:
        [run] = tb.bench(client, inputs=[rows(1)], concurrency=1, duration=0.05).runs
    assert (run.errors, run.queue_ms, run.steps) == (0, None, ())


def test_missing_examples_are_explained_for_the_function_that_was_called(server, models):
    with pytest.raises(tb.TritonBuildError, match=naming("model", "URL", "tb.bench(inputs=...)")):
        tb.bench(server.url, "model")  # It has stored examples, but they are not available through a URL.
    with pytest.raises(tb.TritonBuildError, match=naming("slow", "tb.tune(inputs=...)")):
        tb.tune(models, "slow", write=False)


@pytest.mark.fast
@pytest.mark.parametrize(("name", "named"), [("chart.png", ".svg"), ("absent/chart.svg", "folder")])
def test_a_bad_chart_path(tmp_path, name, named):
    with pytest.raises(tb.TritonBuildError, match=naming(name, named)):
        write_chart(tmp_path / name, "title", {"p50": [(1, 1, "")]}, joined=False)


@pytest.mark.fast
def test_files_of_inputs(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b'\xef\xbb\xbf{"x": [1]}\r\n\r\n"text"\r\n')
    (tmp_path / "b.txt").write_bytes("one\r\n\ntwo \u2028 two\n".encode("utf-16"))
    (tmp_path / "c.json").write_text("[[1], [2]]")
    assert read_requests(tmp_path / "a.jsonl") == [{"x": [1]}, "text"]
    assert read_requests(tmp_path / "b.txt") == ["one", "two \u2028 two"]
    assert read_requests(tmp_path / "c.json") == [[1], [2]]
    assert len(read_requests(tmp_path)) == 3
    (tmp_path / "a.jsonl").write_text("1\n\n{oops}\n")
    with pytest.raises(tb.TritonBuildError, match=r"\b3\b.*a\.jsonl|a\.jsonl.*\b3\b"):
        read_requests(tmp_path / "a.jsonl")


def test_the_bench_command(server, tmp_path):
    (tmp_path / "in.jsonl").write_text("[1]\n[2]\n")
    command = [
        "bench",
        server.url,
        "-m",
        "slow",
        "-i",
        tmp_path / "in.jsonl",
        "-c",
        "1,2",
        "--duration",
        "0.2",
    ]
    result = cli(*command, "--json", "--chart", tmp_path / "chart.svg")
    assert [run["concurrency"] for run in json.loads(result.stdout)["runs"]] == [1, 2]
    texts = [element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()]
    assert {"slow", "p99"} <= set(texts)


@pytest.mark.fast
def test_the_chart_loads_nothing_and_keeps_text_as_text(tmp_path):
    title = '</text><script src="x"/>\x00é'
    write_chart(tmp_path / "chart.svg", title, {"p50": [(48.5, 20.1, "<a>"), (0.02, 9e4, "b")]}, joined=True)
    elements = list(ElementTree.parse(tmp_path / "chart.svg").iter())
    assert {title.replace("\x00", " "), "<a>", "b"} <= {element.text for element in elements}
    shapes = {"svg", "g", "rect", "line", "path", "circle", "text"}
    assert {element.tag.partition("}")[2] for element in elements} == shapes
    assert (tmp_path / "chart.svg").read_bytes().count(b"://") == 1  # SVG's namespace.


@pytest.fixture
def quick(monkeypatch):
    """Limits the search to a few short runs. The budget stays large, so a busy machine tries the same settings."""
    batchings = Knobs.batchings
    monkeypatch.setattr(Knobs, "batchings", lambda *arguments: list(batchings(*arguments))[:2])
    monkeypatch.setattr(search, "usable_cores", lambda: 1)
    monkeypatch.setattr("tritonbuild.tuning.tune._RUNS_IN_A_BUDGET", 600)
    monkeypatch.setattr(goal, "MAX_PAIRS", 4)


def test_a_signed_spec_is_tuned_and_keeps_its_settings_after_a_rebuild(repo, quick):
    options = {"examples": rows(1), "max_batch_size": 0}
    build(specs.Slow(), repo, **options)
    config = repo / "model" / "config.pbtxt"
    config.write_text(f"# Ours.\n{config.read_text()}")
    tb.sign(repo)
    result = tb.tune(repo, concurrency=8)
    assert result.written and result.gain > 1.5
    assert result.verdict in str(result) and result.trials[result.best].settings in str(result)
    assert config.read_text().startswith("# Ours.\n")
    count = tb.Repository(repo).config().instance_group[0].count
    assert count == result.trials[result.best].changes["model"]["instances"] > 1
    assert tb.verify(repo)
    assert build(specs.Slow(), repo, **options).config().instance_group[0].count == count
    assert [path.name for path in repo.parent.iterdir()] == ["models"]


def test_measuring_on_the_cpu_does_not_change_a_config_for_a_gpu(repo, quick, caplog):
    build(specs.Slow(), repo, examples=rows(1), max_batch_size=0, device="gpu")
    before = snapshot(repo / "model")
    result = tb.tune(repo, concurrency=8, device="cpu")
    assert result.best and not result.written
    assert "GPU" in caplog.text
    assert snapshot(repo / "model") == before


def batchable(repo, output):
    """Creates a model with two instance groups, so that only its batching is tuned, and returns inputs for it."""
    python_model(
        repo, "model", f"max_batch_size: 8 instance_group {{ kind: KIND_CPU }} {VECTOR}", SLEEPS % output
    )
    return [[float(n)] for n in range(1, 9)]


@pytest.mark.slow
def test_a_model_that_tritonbuild_did_not_build_gets_dynamic_batching(repo, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(batchable(repo, "x")))
    options = ["--budget", "15", "-c", "16", "--json", "--chart", tmp_path / "c.svg"]
    result = cli("tune", repo, "-i", tmp_path / "in.json", *options)
    assert json.loads(result.stdout)["written"], result.stdout
    assert merges_requests(tb.Repository(repo).config())
    assert ElementTree.parse(tmp_path / "c.svg").getroot().tag.endswith("svg")


def test_settings_that_change_the_outputs_are_not_kept(repo, quick):
    inputs = batchable(repo, "x - np.mean(xs)")
    before = snapshot(repo / "model")
    result = tb.tune(repo, inputs=inputs, concurrency=8)
    assert (result.written, result.best) == (False, 0)
    assert "'y'" in result.verdict
    assert {name: data for name, data in snapshot(repo / "model").items() if "pycache" not in name} == before


@pytest.mark.fast
@pytest.mark.parametrize("is_edited", [False, True])
def test_an_edit_made_during_tuning_is_not_overwritten(repo, is_edited):
    batchable(repo, "x")
    repository, file = tb.Repository(repo), repo / "model" / "config.pbtxt"
    config = repository.config()
    config.dynamic_batching.SetInParent()
    with staging_area(repo) as stage:
        variants = Variants(repository, ["model"], stage)
        winner = variants.make({"model": (config, None)})
        if is_edited:
            file.write_text(f"{file.read_text()}\n# Mine.")
        with pytest.raises(tb.TritonBuildError) if is_edited else contextlib.nullcontext():
            variants.publish(winner)
    assert file.read_text().endswith("# Mine.") == is_edited
    assert merges_requests(repository.config()) != is_edited


def test_a_precision_that_wins_replaces_the_graph(tmp_path, repo, quick, monkeypatch):
    build(tb.Pipeline(linear(tmp_path / "layer.onnx")), repo, examples=rows(8), max_batch_size=0, instances=1)

    def by_precision(self, client, workload, seconds):
        """Whether INT8 is faster depends on the processor, so this stub reports the inexact model as faster."""
        exact = np.allclose(client.predict(rows(4)), rows(4) @ WEIGHTS, atol=1e-5)
        return Measurement(
            1, None, 1, 0, 100 if exact else 200 + time.time() % 1, 1, 1, 1, None, None, (), None
        )

    monkeypatch.setattr(goal.Goal, "measure", by_precision)
    result = tb.tune(repo, precisions=["int8"], concurrency=1)
    assert result.written, result
    assert json.loads(json.dumps(result.trials[result.best].changes))["model_layer"]["precision"] == "int8"
    assert b"MatMulInteger" in (repo / "model_layer/1/model.onnx").read_bytes()
    for name in ("model", "model_layer"):
        assert 0.99 < tb.Repository(repo).report(name).outputs[0].cosine <= 1


@pytest.mark.fast
def test_an_unknown_precision_is_rejected(repo):
    with pytest.raises(tb.TritonBuildError, match="int4"):
        tb.tune(repo, precisions=["int4"])


@pytest.mark.fast
def test_noise_is_not_mistaken_for_a_gain():
    assert goal.significant_gain([1.2, 1.25, 1.22])[1]
    assert not goal.significant_gain([1.5, 0.9, 1.3, 0.95])[1]
    assert not goal.significant_gain([1.01] * 10)[1]
    assert not goal.significant_gain([2, 2])[1]


def test_a_latency_limit_lowers_the_load(server):
    client = server.client("slow")
    calls = workload.make_workload(client, None, [[1.0]], None, "bench")
    run = goal.Goal("throughput", 16, 100).measure(client, calls, 0.3)
    assert run.concurrency <= 5  # Each caller adds 20 ms.


@pytest.mark.fast
def test_every_candidate_keeps_the_queue_bound(repo, tmp_path):
    config = build(linear(tmp_path / "m.onnx"), repo, instances=2).config()
    knobs = Knobs("model", config, config, None)
    candidates = list(knobs.batchings(knobs.present, compute_ms=10, callers=64))
    assert [(own.delay_us, own.batch) for own in candidates] == [
        (None, None),
        (0, None),
        (1000, 32),
        (5000, 32),
    ]
    for candidate in candidates:
        changed = knobs.config(candidate)
        assert queue_policy(changed) == queue_policy(config)
        assert Knobs("model", changed, changed, None).present == candidate
