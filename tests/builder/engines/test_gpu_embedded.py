"""Tests of the embedded runtime on a real GPU. They need CUDA builds of torch and ONNX Runtime, but no image.

Run them with `scripts/test -m gpu tests/builder/engines/test_gpu_embedded.py`.
"""

import numpy as np
import psutil
import pytest
import sentence_transformers
import tiny_hub
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from support import rows, statuses
from tabular_models import assert_same_classes, customers, pipeline
from torch import nn

import tritonbuild as tb

pytestmark = pytest.mark.gpu


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 256), nn.GELU(), nn.Linear(256, 8)).eval()


def uses_cuda():
    """Return whether one of this test's model processes has loaded a library that computes on a GPU."""
    stubs = [
        own for own in psutil.Process().children(recursive=True) if "stub" in " ".join(own.cmdline()[:1])
    ]
    return any("nvidia-uvm" in part.path for stub in stubs for part in stub.memory_maps())


@pytest.mark.parametrize(
    ("convert", "options", "error"),
    [
        (None, {}, 2e-3),
        (None, {"precision": "fp16"}, 0.02),
        (None, {"precision": "int8"}, 0.2),
        (None, {"format": "python"}, 1e-5),
        (torch.jit.script, {}, 2e-3),
        (torch.jit.script, {"format": "python"}, 1e-5),
    ],
    ids=["onnx", "fp16", "int8", "python", "torchscript", "torchscript in python"],
)
def test_a_network_runs_on_the_gpu(repo, convert, options, error):
    model = network()
    built = tb.build(convert(model) if convert else model, repo, examples=rows(64), device="gpu", **options)
    assert statuses(built.report())["triton"] == "passed"
    with tb.serve(built, device="gpu") as server, torch.no_grad():
        inputs = rows(100, seed=1)
        expected = model(torch.tensor(inputs)).numpy()
        assert np.linalg.norm(server.client().predict(inputs) - expected) < error * np.linalg.norm(expected)
        assert uses_cuda()


def test_a_spec_is_told_its_gpu(repo):
    def where(x, device):
        return [str(torch.tensor(x, device=device).device)] * len(x)

    with tb.serve(tb.build(where, repo, examples=rows(2), device="gpu"), device="gpu") as server:
        assert list(server.client().predict(rows(1))) == ["cuda:0"]


@pytest.mark.parametrize("device", ["auto", "gpu"])
@pytest.mark.parametrize("estimator", [LogisticRegression(), DecisionTreeClassifier()], ids=str)
def test_a_tabular_model_uses_the_gpu_only_when_asked(repo, estimator, device):
    frame, outcomes = customers()
    model = pipeline(estimator).fit(frame, outcomes)
    with tb.serve(tb.build(model, repo, examples=frame, device=device)) as server:
        assert_same_classes(server.client().predict(frame), model, frame)
        assert uses_cuda() == (device == "gpu")


def served_on_gpu(source, repo, inputs, parameters=None, **options):
    with tb.serve(tb.build(source, repo, device="gpu", **options), device="gpu") as server:
        outputs = server.client("model").predict(inputs, parameters=parameters)
        assert uses_cuda()
        return outputs


def test_text_is_embedded_on_the_gpu(repo, tmp_path):
    folder = tiny_hub.embedder(tmp_path)
    expected = sentence_transformers.SentenceTransformer(str(folder), device="cpu").encode(tiny_hub.TEXTS)
    np.testing.assert_allclose(served_on_gpu(folder, repo, tiny_hub.TEXTS), expected, atol=2e-3)


def test_images_are_embedded_on_the_gpu(repo, tmp_path):
    folder, files = tiny_hub.image_encoder(tmp_path / "hub"), tiny_hub.photographs()
    pixels = transformers.BitImageProcessorPil.from_pretrained(folder)(
        tiny_hub.opened(files), return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(folder)(**pixels).pooler_output.detach()
    np.testing.assert_allclose(
        served_on_gpu(folder, repo, files, task="image-embedding"), expected, atol=5e-3
    )


def test_objects_are_detected_on_the_gpu(repo, tmp_path):
    folder, files = tiny_hub.detector(tmp_path / "hub"), tiny_hub.photographs()[:1]
    [image] = tiny_hub.opened(files)
    processor = transformers.DetrImageProcessorPil.from_pretrained(folder)
    raw = transformers.AutoModelForObjectDetection.from_pretrained(folder)(
        **processor(image, return_tensors="pt")
    )
    [expected] = processor.post_process_object_detection(raw, 0.0, [image.size[::-1]])
    [objects] = served_on_gpu(folder, repo, files, {"threshold": 0.0})
    np.testing.assert_allclose(
        sorted(o["score"] for o in objects), sorted(expected["scores"].tolist()), atol=5e-3
    )


def test_text_is_generated_on_the_gpu(repo, tmp_path):
    folder, parameters = tiny_hub.generator(tmp_path / "hub"), {"max_new_tokens": 8}
    texts = served_on_gpu(folder, repo, ["the film"], parameters, engine="transformers")
    assert list(texts) == [tiny_hub.generated(folder, "the film", **parameters)]
