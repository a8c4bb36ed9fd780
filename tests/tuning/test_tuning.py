"""`bench` and `tune`. The models sleep, so what is faster follows from how they are made, on any machine."""

import json
import time
from xml.etree import ElementTree

import numpy as np
import pytest
import specs
from support import VECTOR, WEIGHTS, build, cli, linear, python_model, rows, snapshot

import tritonbuild as tb
from tritonbuild.client.reading import read_calls
from tritonbuild.tuning import goal, search
from tritonbuild.tuning.load import Measurement

SLEEPS = """
    def execute(self, requests):
        time.sleep(0.02)
        xs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [self.answer(x, xs) for x in xs]

    def answer(self, x, xs):
        if (x < 0).any():
            return pb.InferenceResponse(error=pb.TritonError("no negative numbers"))
        return pb.InferenceResponse([pb.Tensor("y", %s)])
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench")
    python_model(path / "models", "slow", VECTOR, SLEEPS % "x")
    build(tb.Pipeline(specs.Double(), linear(path / "layer.onnx")), path / "models", examples=rows(1))
    with tb.serve(path / "models") as running:
        yield running


def test_latencies_and_tritons_own_times(server):
    one, four = tb.bench(server, "slow", inputs=[[1.0]], concurrency=[1, 4], duration=1).runs
    assert 20 <= one.compute_ms <= one.p99_ms and 20 <= one.p50_ms <= one.p95_ms <= one.p99_ms
    assert max(one.throughput, four.throughput) <= 50
    assert four.queue_ms > four.compute_ms > one.queue_ms
    assert (one.errors, one.concurrency, one.rate) == (0, 1, None)


def test_a_rate_that_it_cannot_keep_shows_in_the_latency(server):
    result = tb.bench(server.grpc_url, "slow", inputs=[[1.0]], rate=[10, 100], duration=1)
    easy, hard = result.runs
    assert easy.requests == 10
    assert hard.p95_ms > 500 and hard.queue_ms > 100
    assert "does not keep up with 100 a second" in str(result)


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
    ("options", "message"),
    [
        ({}, "comes with no examples"),
        ({"inputs": [[1.0], [1.0, 2.0]]}, "Call 2 of the inputs does not fit"),
        ({"inputs": []}, "hold no call"),
        ({"inputs": "missing.jsonl"}, "There is no file"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"rate": [float("nan")]}, "rate must be"),
        ({"image": "25.09"}, "running already"),
    ],
)
def test_bad_bench_arguments(server, options, message):
    with pytest.raises(tb.TritonBuildError, match=message):
        tb.bench(server, "slow", **options)


def test_files_of_inputs(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b'\xef\xbb\xbf{"x": [1]}\r\n\r\n"text"\r\n')
    (tmp_path / "b.txt").write_bytes("one\r\n\ntwo \u2028 two\n".encode("utf-16"))
    (tmp_path / "c.json").write_text("[[1], [2]]")
    assert read_calls(tmp_path / "a.jsonl") == [{"x": [1]}, "text"]
    assert read_calls(tmp_path / "b.txt") == ["one", "two \u2028 two"]
    assert read_calls(tmp_path / "c.json") == [[1], [2]]
    assert len(read_calls(tmp_path)) == 3
    (tmp_path / "a.jsonl").write_text("1\n\n{oops}\n")
    with pytest.raises(tb.TritonBuildError, match="Line 3 of .* is not JSON"):
        read_calls(tmp_path / "a.jsonl")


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
    assert {"slow", "p99", "2 at a time"} <= set(texts)


def test_a_signed_spec_is_tuned_and_stays_so(repo):
    options = {"examples": rows(1), "max_batch_size": 0}
    build(specs.Slow(), repo, **options)
    config = repo / "model" / "config.pbtxt"
    config.write_text(f"# Ours.\n{config.read_text()}")
    tb.sign(repo)
    result = tb.tune(repo, budget=30)
    assert result.written and result.gain > 1.5
    assert f"Trial {result.best} was written" in str(result)
    assert config.read_text().startswith("# Ours.\n")
    count = tb.Repository(repo).config().instance_group[0].count
    assert count == result.trials[result.best].changes["model"]["instances"] > 1
    assert tb.verify(repo)
    assert build(specs.Slow(), repo, **options).config().instance_group[0].count == count
    assert [path.name for path in repo.parent.iterdir()] == ["models"]


def batchable(repo, answer):
    """Two groups, so that only its batching is tuned."""
    python_model(
        repo, "model", f"max_batch_size: 8 instance_group {{ kind: KIND_CPU }} {VECTOR}", SLEEPS % answer
    )
    return [[float(n)] for n in range(1, 9)]


def test_a_foreign_model_gets_a_batcher(repo, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(batchable(repo, "x")))
    result = cli(
        "tune",
        repo,
        "-i",
        tmp_path / "in.json",
        "--budget",
        "15",
        "-c",
        "16",
        "--json",
        "--chart",
        tmp_path / "c.svg",
    )
    assert json.loads(result.stdout)["written"], result.stdout
    assert tb.Repository(repo).config().HasField("dynamic_batching")
    assert ElementTree.parse(tmp_path / "c.svg").getroot().tag.endswith("svg")


def test_settings_that_change_the_answers_are_not_kept(repo):
    inputs = batchable(repo, "x - np.mean(xs)")
    before = snapshot(repo / "model")
    result = tb.tune(repo, inputs=inputs, budget=15, concurrency=16)
    assert (result.written, result.best) == (False, 0)
    assert "answers differently" in result.verdict
    assert {name: data for name, data in snapshot(repo / "model").items() if "pycache" not in name} == before


def test_an_edit_made_meanwhile_is_not_overwritten(repo, monkeypatch):
    inputs, config = batchable(repo, "x"), repo / "model" / "config.pbtxt"
    edited = f"{config.read_text()}\n# Mine."
    run = search.Search.run
    monkeypatch.setattr(search.Search, "run", lambda *arguments: (run(*arguments), config.write_text(edited)))
    with pytest.raises(tb.TritonBuildError, match="changed while it was being tuned"):
        tb.tune(repo, inputs=inputs, budget=15, concurrency=16)
    assert config.read_text() == edited


def test_a_precision_that_wins_replaces_the_graph(tmp_path, repo, monkeypatch):
    build(tb.Pipeline(linear(tmp_path / "layer.onnx")), repo, examples=rows(8), max_batch_size=0, instances=1)

    def by_precision(self, client, workload, seconds):
        """Whether INT8 is faster depends on the processor, so here being inexact counts as being fast."""
        exact = np.allclose(client.predict(rows(4)), rows(4) @ WEIGHTS, atol=1e-5)
        return Measurement(
            1, None, 1, 0, 100 if exact else 200 + time.time() % 1, 1, 1, 1, None, None, (), None
        )

    monkeypatch.setattr(goal.Goal, "measure", by_precision)
    result = tb.tune(repo, precisions=["int8"], budget=40, concurrency=1)
    assert result.written, result
    assert b"MatMulInteger" in (repo / "model_layer/1/model.onnx").read_bytes()
    for name in ("model", "model_layer"):
        assert 0.99 < tb.Repository(repo).report(name).outputs[0].cosine <= 1


def test_noise_is_not_taken_for_a_gain():
    assert goal.proven_gain([1.2, 1.25, 1.22])[1]
    assert not goal.proven_gain([1.5, 0.9, 1.3, 0.95])[1]
    assert not goal.proven_gain([1.01] * 10)[1]
    assert not goal.proven_gain([2, 2])[1]


def test_a_latency_limit_lowers_the_load(server):
    from tritonbuild.tuning.workload import make_workload

    client = server.client("slow")
    workload = make_workload(client, None, [[1.0]], None)
    run = goal.Goal("throughput", 16, 100).measure(client, workload, 0.5)
    assert run.concurrency <= 5  # Each caller adds 20 ms.
