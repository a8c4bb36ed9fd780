"""Tests that exported models run in ONNX Runtime 1.16, the version in Triton release 23.12."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tiny_hub
import torch
import transformers
from onnx import helper
from support import FLOAT, WEIGHTS, build, output_of, save_graph

import tritonbuild as tb
from tritonbuild.host.wheels import install_wheels

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def old_runtime(tmp_path_factory):
    if sys.version_info >= (3, 12):
        pytest.skip("ONNX Runtime 1.16 has no wheel for this Python")
    folder = tmp_path_factory.mktemp("old")
    install_wheels(["onnxruntime==1.16.3", "numpy<2"], folder, "{}.{}".format(*sys.version_info))
    return folder


@pytest.mark.parametrize(("precision", "atol"), [("fp32", 1e-5), ("int8", 0.05)])
def test_a_fused_and_packed_network_runs(tmp_path, repo, old_runtime, precision, atol):
    folder = tiny_hub.text_model(tmp_path / "model", transformers.BertForSequenceClassification, list("abc"))
    build(folder, repo, precision=precision)
    # NonZero shows that the graph packs the tokens to skip padding.
    assert b"NonZero" in (repo / "model_network" / "1" / "model.onnx").read_bytes()
    ids = np.int64([[2, 7, 8, 3, 0, 0], [2, 9, 10, 11, 12, 3]])
    inputs = {
        "input_ids": ids.tolist(),
        "attention_mask": np.sign(ids).tolist(),
        "token_type_ids": (0 * ids).tolist(),
    }
    code = f"""import numpy, onnxruntime
session = onnxruntime.InferenceSession({str(repo / "model_network" / "1" / "model.onnx")!r})
print(session.run(None, {{name: numpy.int64(rows) for name, rows in {inputs}.items()}})[0].tolist())"""
    actual = json.loads(output_of(sys.executable, "-S", "-c", code, env={"PYTHONPATH": old_runtime}))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    expected = model(**{name: torch.tensor(rows) for name, rows in inputs.items()}).logits.detach()
    np.testing.assert_allclose(actual, expected, atol=atol)


def test_the_default_export_runs(tmp_path, repo, old_runtime):
    model = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True).eval()
    built = build(model, repo, examples=[torch.randn(1, 5, 8), torch.randn(1, 9, 8)])
    x = torch.randn(2, 7, 8)
    code = f"""import json, numpy, onnxruntime
session = onnxruntime.InferenceSession({str(repo / "model" / "1" / "model.onnx")!r})
y = session.run(None, dict(src=numpy.float32({x.tolist()})))[0]
print(json.dumps([onnxruntime.__version__, session.get_outputs()[0].shape, y.tolist()]))"""
    version, shape, y = json.loads(
        output_of(sys.executable, "-S", "-c", code, env={"PYTHONPATH": old_runtime})
    )
    assert version == "1.16.3"
    assert (
        tuple(size if isinstance(size, int) else -1 for size in shape) == built.signature().outputs[0].shape
    )
    np.testing.assert_allclose(y, model(x).detach(), atol=1e-5)


@pytest.mark.parametrize(("operator", "loads"), [("Relu", True), ("Softmax", False), ("LogSoftmax", False)])
def test_check_knows_which_fp16_graphs_load_on_a_cpu(tmp_path, repo, old_runtime, operator, loads):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node(operator, ["z"], ["y"])]
    tensors = {"x": (FLOAT, ["n", 4])}, {"y": (FLOAT, ["n", 3])}
    file = save_graph(tmp_path / "m.onnx", nodes, *tensors, {"w": WEIGHTS}, opset=18)
    build(file, repo, precision="fp16", device="cpu")
    code = f"import onnxruntime; onnxruntime.InferenceSession({str(repo / 'model/1/model.onnx')!r})"
    tried = subprocess.run(
        [sys.executable, "-S", "-c", code], env={"PYTHONPATH": old_runtime}, capture_output=True
    )
    assert (tried.returncode == 0) == loads, tried.stderr
    assert [finding.code for finding in tb.check(repo, "24.01")] == ([] if loads else ["release-too-old"])
