"""FP16 and INT8. ONNX's reference evaluator computes FP16 in FP16, where ONNX Runtime's CPU would hide an overflow."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from specs import Double
from support import FLOAT, build, cli, linear, rows, save_graph, snapshot
from torch import nn

import tritonbuild as tb
from tritonbuild.deploy.replay import replay

PRECISIONS = ["fp16", "int8", "int8-static"]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 8, 3)
        self.head = nn.Sequential(nn.Linear(8 * 36, 128), nn.GELU(), nn.Linear(128, 5))

    def forward(self, image):
        logits = self.head(self.convolution(image).relu().flatten(1))
        return {"logits": logits, "label": logits.argmax(-1)}


def images(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3, 8, 8)).astype(np.float32)


def answer(module, x):
    with torch.no_grad():
        return module(torch.tensor(x))


def graph_of(repository, name="model"):
    return onnx.load(repository.path / name / "1" / "model.onnx")


def in_true_fp16(repository, **inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(graph_of(repository)).run(None, inputs)[0]


def operators(repository, name="model"):
    return {node.op_type for node in graph_of(repository, name).graph.node}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """The module, its FP32 export as a file, and a repository for each precision."""
    torch.manual_seed(0)
    module, path = Classifier(), tmp_path_factory.mktemp("precision")
    file = build(module, path, name="fp32", examples=images(16)).path / "fp32" / "1" / "model.onnx"
    built = {p: tb.build(file, path, name=p, examples=images(16), precision=p) for p in PRECISIONS}
    with tb.serve(path) as server:
        yield module, file, built, server


@pytest.mark.parametrize(
    ("precision", "error", "size"), [("fp16", 0.005, 0.55), ("int8", 0.08, 0.3), ("int8-static", 0.15, 0.35)]
)
def test_it_is_smaller_and_near_the_source(classifier, precision, error, size):
    module, file, built, server = classifier
    expected = answer(module, images(20, seed=1))["logits"].numpy()
    actual = server.client(precision).predict(images(20, seed=1))["logits"]
    assert actual.dtype == np.float32
    assert 0 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < error
    assert (
        built[precision].path / precision / "1" / "model.onnx"
    ).stat().st_size < size * file.stat().st_size
    onnx.checker.check_model(graph_of(built[precision], precision), full_check=True)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_rows_answer_does_not_depend_on_its_batch(classifier, precision):
    client, x = classifier[3].client(precision), images(2, seed=2)
    x[1] *= 1000
    np.testing.assert_allclose(client.predict(x)["logits"][:1], client.predict(x[:1])["logits"], atol=1e-6)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_report_gives_accuracy_size_and_speed(classifier, precision):
    repository = classifier[2][precision]
    report = repository.report()
    logits, label = report.outputs
    assert (0 < logits.relative_error < 0.2, logits.cosine > 0.98, logits.top1 >= 0.9) == (True,) * 3
    assert label.top1 >= 0.9
    assert "% of FP32's" in str(report)
    assert "triton    passed" in str(report)
    assert "ms against" in report.speed
    assert tb.Repository(repository.path).report(precision).speed is None


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_rebuild_gives_no_diff(classifier, precision, repo):
    tb.build(classifier[1], repo, name=precision, examples=images(16), precision=precision)
    assert snapshot(repo / precision) == snapshot(classifier[2][precision].path / precision)


def test_a_deployment_is_held_to_the_measured_accuracy(classifier, repo):
    _, _, built, server = classifier
    assert replay(server.client("int8"), built["int8"], True, None).status == "passed"
    # An endpoint that holds the INT8 model where the FP16 one was deployed.
    shutil.copytree(built["fp16"].path / "fp16", repo / "int8")
    with pytest.raises(tb.ParityError, match="output 'logits'"):
        replay(server.client("int8"), tb.Repository(repo), True, None)


def test_int8_for_a_gpu_is_static_and_what_tensorrt_takes(classifier, repo):
    assert "MatMulInteger" in operators(classifier[2]["int8"], "int8")
    graph = graph_of(build(classifier[1], repo, examples=images(16), precision="int8", device="gpu")).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [constants[node.input[2]] for node in graph.node if "uantizeLinear" in node.op_type]
    assert zero_points
    assert all(point.dtype == np.int8 and not point.any() for point in zero_points)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"relative_error": 1e-4}, "relative error of"),
        ({"cosine": 0.99999999}, "mean cosine of"),
        ({"rtol": 1e-4, "atol": 1e-4}, "is off by up to"),
    ],
)
def test_the_limits_can_be_set(classifier, repo, limit, message):
    with pytest.raises(tb.ParityError, match=f"(?s)In dynamic INT8.*output 'logits'.*{message}.*tolerance"):
        build(classifier[1], repo, examples=images(4), precision="int8", tolerance=tb.Tolerance(**limit))
    assert not repo.exists()


def outlier(path):
    """One huge input that the layer ignores leaves INT8 no levels for the others."""
    weights = {"w": np.float32([[0, 0], [1, -1], [-1, 1], [1, 0]])}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["logits"])]
    return save_graph(path, nodes, {"x": (FLOAT, ["n", 4])}, {"logits": (FLOAT, ["n", 2])}, weights)


def test_a_model_that_int8_ruins_is_refused(tmp_path, repo):
    options = {"examples": rows(32) + np.float32([1e4, 0, 0, 0]), "precision": "int8"}
    with pytest.raises(tb.ParityError, match="relative error"):
        build(outlier(tmp_path / "m.onnx"), repo, **options)
    with pytest.raises(tb.ParityError, match="highest score in"):
        build(tmp_path / "m.onnx", repo, tolerance=tb.Tolerance(relative_error=9, cosine=0), **options)
    build(tmp_path / "m.onnx", repo, tolerance=tb.Tolerance(relative_error=9, cosine=0, top1=0), **options)


class RmsNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-9))


def test_what_would_overflow_or_vanish_stays_in_fp32(repo):
    module, x = RmsNorm(), 400 + 20 * rows(3)
    repository = build(module, repo, examples=x, precision="fp16")
    assert "too large for FP16: 1 Pow, 1 ReduceMean" in str(repository.report())
    assert TensorProto.FLOAT16 in {tensor.data_type for tensor in graph_of(repository).graph.initializer}
    np.testing.assert_allclose(in_true_fp16(repository, x=x), answer(module, x), atol=5e-3)
    # An exporter that dropped the epsilon would fail here too.
    repository = build(module, repo, examples=rows(3), precision="fp16")
    zeros = np.zeros((1, 4), np.float32)
    np.testing.assert_allclose(in_true_fp16(repository, x=zeros), answer(module, zeros), atol=5e-3)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Embedding(20, 16), nn.Linear(16, 16)

    def forward(self, ids, mask, positions):
        x = self.embed(ids) + torch.sin(positions.float() * 0.7)[..., None]
        scores = self.project(x) @ x.mT / 4 + (1 - mask[:, None].float()) * torch.finfo(torch.float32).min
        return scores.softmax(-1) @ x


def test_masks_and_positions_survive_fp16(repo):
    torch.manual_seed(0)
    module = Attention()
    call = {"ids": np.int64([[1, 7, 19]]), "mask": np.int64([[1, 1, 1]]), "positions": np.int64([[0, 1, 2]])}
    repository = build(module, repo, examples=call, precision="fp16")
    far = {**call, "mask": np.int64([[1, 1, 0]]), "positions": np.int64([[5001, 5002, 5003]])}
    with torch.no_grad():
        expected = module(*map(torch.tensor, far.values()))
    np.testing.assert_allclose(in_true_fp16(repository, **far), expected, atol=0.02)


def test_a_result_that_is_no_faster_is_called_so(tmp_path, repo, caplog, monkeypatch):
    monkeypatch.setattr(
        "tritonbuild.builder.engines.onnxruntime.speed.time.perf_counter", iter(range(10**6)).__next__
    )
    report = build(linear(tmp_path / "m.onnx"), repo, examples=rows(4), precision="fp16").report()
    assert report.speed.startswith("no faster than FP32: 1.00x")
    assert "no faster" in caplog.text


def test_a_pipelines_precision_is_for_its_networks(tmp_path, repo):
    pipeline = tb.Pipeline(Double(), linear(tmp_path / "layer.onnx"))
    repository = tb.build(pipeline, repo, examples=rows(8), precision="int8")
    assert "MatMulInteger" in operators(repository, "model_layer")
    assert repository.report().outputs[0].cosine > 0.99


@pytest.mark.parametrize(
    ("source", "precision", "message"),
    [
        (Double(), "fp16", "run as they are"),
        (tb.Pipeline(Double()), "fp16", "exports none"),
        (nn.ReLU(), "int8", "has no FP32 layer"),
        (nn.ReLU(), "int4", "precision must be one of"),
    ],
)
def test_a_precision_that_cannot_apply_is_refused(repo, source, precision, message):
    with pytest.raises(tb.BuildError, match=message):
        build(source, repo, examples=rows(2), precision=precision)


def test_the_command_line(tmp_path, repo):
    command = ["build", linear(tmp_path / "m.onnx"), "-o", repo, "--precision", "int8", "--no-load-check"]
    report = json.loads(cli(*command, "--json").stdout)["report"]
    assert report["artifact"].startswith("dynamic INT8")
    assert "ms against" in report["speed"]
    assert "relative_error=1e-06" in cli(*command, "--relative-error", "1e-6").stderr
