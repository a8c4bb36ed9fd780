"""`precision="auto"` for any network. Which precision is faster depends on the processor, so the tests set that."""

import numpy as np
import onnx
import pytest
from naming import names, naming
from onnx import helper
from specs import Double
from support import FLOAT, build, cli, rows, save_graph, snapshot, statuses

import tritonbuild as tb

WEIGHT = rows(64, 32)


@pytest.fixture
def embedder(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["embedding"])]
    tensors = {"x": (FLOAT, ["n", 64])}, {"embedding": (FLOAT, ["n", 32])}
    return save_graph(tmp_path / "m.onnx", nodes, *tensors, {"w": WEIGHT})


def chosen(repo, name="model"):
    operators = {node.op_type for node in onnx.load(repo / name / "1" / "model.onnx").graph.node}
    return (
        "dynamic" if "MatMulInteger" in operators else "static" if "QuantizeLinear" in operators else "fp32"
    )


@pytest.mark.fast
@pytest.mark.parametrize(
    ("dynamic", "static", "best"), [(2, 3, "static"), (3, 2, "dynamic"), (1.05, 0.5, "fp32")]
)
def test_the_fastest_precision_is_chosen(embedder, repo, speedups, dynamic, static, best):
    speedups(dynamic, static)
    report = build(embedder, repo, examples=rows(32, 64), precision="auto").report()
    assert chosen(repo) == best
    assert ("quality" in statuses(report)) == (best != "fp32")
    first, second = report.speed.splitlines()
    assert names(first, "dynamic INT8", f"{dynamic:.2f}x", "cosine")
    assert names(second, "static INT8", f"{static:.2f}x", "cosine")


@pytest.mark.fast
def test_a_faster_precision_that_passes_only_the_wide_limits_is_not_chosen(tmp_path, repo, speedups):
    weight = np.vstack([np.zeros((1, 32), "f4"), WEIGHT[1:]])
    nodes = [helper.make_node("MatMul", ["x", "w"], ["embedding"])]
    tensors = {"x": (FLOAT, ["n", 64])}, {"embedding": (FLOAT, ["n", 32])}
    path = save_graph(tmp_path / "m.onnx", nodes, *tensors, {"w": weight})
    examples = rows(32, 64) + 50 * np.eye(1, 64, dtype="f4")
    speedups(3)
    assert 0.98 < build(path, repo, examples=examples, precision="int8").report().outputs[0].cosine < 0.999
    report = build(path, repo, examples=examples, precision="auto").report()
    assert chosen(repo) == "fp32" and names(report.speed, "misses the strict limits")
    build(
        path,
        repo,
        examples=examples,
        precision="auto",
        tolerance=tb.Tolerance(cosine=0.98, relative_error=0.2),
    )
    assert chosen(repo) != "fp32"


@pytest.mark.fast
def test_timings_do_not_reach_the_repository(embedder, repo, speedups):
    speedups(3, 2)
    build(embedder, repo, examples=rows(32, 64), precision="auto")
    before = snapshot(repo)
    speedups(4, 1)
    build(embedder, repo, examples=rows(32, 64), precision="auto")
    assert snapshot(repo) == before


@pytest.mark.fast
def test_a_gpu_model_is_not_judged_by_a_cpu(embedder, repo, speedups):
    speedups(3)
    report = build(embedder, repo, examples=rows(32, 64), precision="auto", device="gpu").report()
    assert chosen(repo) == "fp32"
    assert any(names(note, "auto", "GPU") for note in report.notes)


def test_a_pipeline_chooses_for_its_networks_and_serves_them(embedder, repo, speedups):
    speedups(3, 2)
    x = rows(32, 64)
    with tb.serve(tb.build(tb.Pipeline(Double(), embedder), repo, examples=x, precision="auto")) as server:
        np.testing.assert_allclose(server.client().predict(x), 2 * x @ WEIGHT, atol=1)
    assert chosen(repo, "model_m") == "dynamic"


def test_a_model_without_a_network_says_that_nothing_was_chosen(repo):
    report = build(Double(), repo, examples=rows(4), precision="auto").report()
    assert any(names(note, "auto", "not reduced") for note in report.notes)


def test_the_command_prints_each_candidate(embedder, repo):
    result = cli("build", embedder, "-o", repo, "--precision", "auto", "--ranking", "0.9")
    assert result.returncode == 0, result.stderr
    assert names(result.stdout + result.stderr, "dynamic INT8", "static INT8", "auto")


@pytest.mark.fast
def test_tune_needs_named_precisions(repo):
    with pytest.raises(tb.TritonBuildError, match=naming("precisions", "int8")):
        tb.tune(repo, precisions=["auto"])
