"""Pipelines served as ensembles by a real Triton, compared with the same steps in plain Python."""

import signal

import numpy as np
import pytest
import specs
import torch
from naming import names, naming
from support import WEIGHTS, build, linear, rows, snapshot, start_python

import tritonbuild as tb


@pytest.fixture
def onnx_file(tmp_path):
    return linear(tmp_path / "net.onnx")


def test_text_through_a_network_and_back(repo):
    class Bag(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = torch.nn.Embedding(256, 3)

        def forward(self, ids, mask=None, unused=None):
            return (self.embed(ids) * mask[..., None]).sum(1)

    def tokenize(texts):
        width = max(map(len, texts))
        ids = np.array([list(text.encode().ljust(width, b"\0")) for text in texts])
        return {"mask": (ids > 0).astype(np.int64), "ids": ids}

    def label(scores, parameters):
        return [parameters.get("names", "abc")[index] for index in scores.argmax(1)]

    torch.manual_seed(0)
    network = Bag()
    built = tb.build(tb.Pipeline(tokenize, network, label), repo, examples=["one", "a longer one"])
    assert built.models == ["model", "model_bag", "model_label", "model_tokenize"]
    assert built.report().checks[0].compared > 2  # More than the two examples' labels, so probes were sent.
    assert built.signature().max_batch_size == 0
    assert names(built.report().batching, "tokenize")
    texts = [f"text number {7**index}" for index in range(40)]
    scores = (
        network(**{name: torch.tensor(array) for name, array in tokenize(texts).items()}).detach().numpy()
    )
    with tb.serve(repo) as server:
        assert server.client().predict(texts, parameters={"names": ["x", "y", "z"]}).tolist() == label(
            scores, {"names": "xyz"}
        )
        np.testing.assert_allclose(server.client("model_bag").predict(tokenize(texts)), scores, atol=1e-4)


def test_branches_and_a_model_that_is_already_there(onnx_file, repo):
    build(onnx_file, repo, name="shared", max_batch_size=8)
    before = snapshot(repo / "shared")
    pipeline = tb.Pipeline(
        tb.Step(specs.Double(), name="twice", inputs="x"),
        "shared",
        tb.Step(onnx_file, name="plain", inputs={"x": "x"}, instances=2),
        tb.Step(
            lambda t: (t["a"] - t["b"]).sum(1) + t["bias"],
            name="join",
            inputs={"a": "shared.y", "b": "plain.y", "bias": "bias"},
        ),
        outputs={"total": "join.output", "direct": "plain.y"},
    )
    built = tb.build(pipeline, repo, examples={"x": rows(1), "bias": np.float32([1])}, max_batch_size=8)
    assert built.signature().max_batch_size == 8
    assert built.config("model_plain").instance_group[0].count == 2
    assert snapshot(repo / "shared") == before
    x, bias = rows(20), np.arange(20)
    with tb.serve(built) as server:
        result = server.client().predict({"x": x, "bias": bias})
    np.testing.assert_allclose(result["direct"], x @ WEIGHTS, atol=1e-5)
    np.testing.assert_allclose(result["total"], (x @ WEIGHTS).sum(1) + bias, atol=1e-4)

    assert build(tb.Pipeline(specs.Double(), "shared"), repo, examples=rows(1)).models == [
        "model",
        "model_double",
        "model_shared_pieces",
        "shared",
    ]
    assert all(any(folder.iterdir()) for folder in repo.rglob("*") if folder.is_dir())


def test_the_ensemble_is_compared_with_the_steps_in_python(onnx_file, repo):
    """Each step is within its own tolerance, but the last step magnifies the error of the first."""
    drifting = type("Drifting", (torch.nn.Module,), {})
    drifting.forward = lambda self, x: x + 0.003 if torch.onnx.is_in_onnx_export() else x
    pipeline = tb.Pipeline(tb.Step(drifting(), tolerance=tb.Tolerance(atol=0.01)), specs.Double())
    with pytest.raises(tb.ParityError, match=naming("'model'", 0.006)):
        tb.build(pipeline, repo, examples=rows(1))
    assert not repo.exists()


def test_a_kill_between_two_steps_is_undone(onnx_file, tmp_path, repo):
    build(tb.Pipeline(onnx_file, specs.Double()), repo, examples=rows(1))
    before = snapshot(repo)
    code = """
        import os, signal, sys, specs, support, tritonbuild as tb
        from tritonbuild.builder.publish import staging
        exchange = staging.exchange
        staging.exchange = lambda a, b: os.kill(os.getpid(), signal.SIGKILL) if a.name == "model" else exchange(a, b)
        support.build(tb.Pipeline(sys.argv[1], specs.Double()), sys.argv[2], examples=support.rows(1))
    """
    with start_python(code, linear(onnx_file, width=2), repo) as process:
        assert process.wait() == -signal.SIGKILL
    assert snapshot(repo) != before
    build(onnx_file, repo, name="other")
    assert {name: data for name, data in snapshot(repo).items() if not name.startswith("other")} == before


@pytest.mark.parametrize(
    ("steps", "options", "values"),
    [
        (lambda net: [lambda x: (x, x), net], {}, ["net", "x", "lambda.output_0", "lambda.output_1"]),
        (lambda net: [lambda x: x.astype(float), net], {}, ["x: FP32[batch, 4]", "lambda.output: FP64"]),
        (lambda net: [lambda x: x[:, :2], net], {}, ["net", "[1, 2]"]),
        (lambda net: [net, tb.Step(specs.Double(), inputs="z")], {}, ["z", "x", "net.y"]),
        (lambda net: [net, "absent"], {}, ["absent", "/models"]),
        (lambda net: [net, specs.count_up], {}, ["count_up", "yields"]),
        (
            lambda net: [net, tb.Step(specs.Double(), max_batch_size=2)],
            {"max_batch_size": 4},
            ["max_batch_size", 4, "double", 2],
        ),
        (lambda net: [net, tb.Step(specs.Double(), colour="red")], {}, ["colour", "max_batch_size"]),
    ],
)
def test_mistakes_get_a_message(onnx_file, repo, steps, options, values):
    with pytest.raises(tb.BuildError, match=naming(*values)):
        build(tb.Pipeline(*steps(onnx_file)), repo, examples=rows(1), **options)
    assert not repo.exists()
