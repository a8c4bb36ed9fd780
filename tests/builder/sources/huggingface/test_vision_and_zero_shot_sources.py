"""Which models the image and zero-shot tasks accept, and how they load them. These tests export nothing."""

import json

import numpy as np
import pytest
import safetensors.torch
import tiny_hub
import torch
import transformers
from naming import any_names, naming
from support import build
from tiny_hub import opened, photographs, saved
from torch.nn import functional

import tritonbuild as tb
from tritonbuild._backends.tasks.objects import Objects
from tritonbuild.builder.sources.huggingface.hub import Snapshot, fetch
from tritonbuild.builder.sources.huggingface.image_encoders import is_image_encoder
from tritonbuild.builder.sources.huggingface.tasks import detecting, vision
from tritonbuild.builder.sources.huggingface.tasks.backbones import load_detector
from tritonbuild.builder.sources.huggingface.tasks.table import detect_task
from tritonbuild.builder.sources.huggingface.tensors import encoded

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def described(folder, architecture):
    """Save only the files from which a task is detected."""
    config = getattr(transformers, architecture).config_class(architectures=[architecture])
    config.save_pretrained(folder)
    transformers.ViTImageProcessorPil().save_pretrained(folder)
    return Snapshot(folder)


@pytest.mark.parametrize(
    "architecture", ["Dinov2Model", "ViTModel", "ResNetModel", "SwinModel", "CLIPVisionModelWithProjection"]
)
def test_an_image_encoder_is_recognized(tmp_path, architecture):
    assert is_image_encoder(described(tmp_path, architecture))


@pytest.mark.parametrize(
    "architecture",
    ["BertModel", "CLIPModel", "DetrModel", "VideoMAEModel", "ViltModel", "ViTForImageClassification"],
)
def test_other_models_are_not_taken_for_image_encoders(tmp_path, architecture):
    assert not is_image_encoder(described(tmp_path, architecture))


def test_an_nli_model_is_a_text_classifier_by_default(tmp_path):
    classes = ["contradiction", "neutral", "entailment"]
    folder = tiny_hub.text_model(tmp_path, transformers.BertForSequenceClassification, classes)
    assert detect_task(Snapshot(folder)).name == "text-classification"


def clip(folder):
    tiny_hub.image_encoder(folder)
    config = transformers.CLIPConfig(
        text_config=SMALL, vision_config={**SMALL, "image_size": 32, "patch_size": 8}, projection_dim=8
    )
    transformers.CLIPModel(config).save_pretrained(folder)


@pytest.mark.parametrize(
    ("architecture", "compute", "named"),
    [
        ("ViTModel", lambda model, x: model(x).pooler_output, "pooler_output"),
        ("ViTForImageClassification", lambda model, x: model.vit(x).last_hidden_state[:, 0], "class"),
        ("IJepaModel", lambda model, x: model(x).last_hidden_state.mean(1), "mean"),
        ("CLIPVisionModelWithProjection", lambda model, x: model(x).image_embeds, "image_embeds"),
        ("CLIPModel", lambda model, x: model.get_image_features(x).pooler_output, "get_image_features"),
    ],
)
@torch.no_grad()
def test_what_an_embedding_is(tmp_path, architecture, compute, named):
    kind = getattr(transformers, architecture)
    clip(tmp_path) if architecture == "CLIPModel" else tiny_hub.image_encoder(tmp_path, kind)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    pixels = processor(opened(photographs()), return_tensors="pt").pixel_values
    expected = compute(kind.from_pretrained(tmp_path), pixels)
    task = vision.embedding(Snapshot(tmp_path))
    np.testing.assert_allclose(task.network(pixels)["embedding"], expected, atol=1e-5)
    np.testing.assert_allclose(
        task.reference({"image": encoded(photographs())})["embedding"], expected, atol=1e-5
    )
    assert any_names(task.notes, named)


def yolos(folder):
    torch.manual_seed(0)
    config = transformers.YolosConfig(
        image_size=[48, 80], num_detection_tokens=5, initializer_range=0.2, **SMALL
    )
    transformers.YolosForObjectDetection(config).save_pretrained(folder)
    transformers.YolosImageProcessorPil(size={"shortest_edge": 70, "longest_edge": 200}).save_pretrained(
        folder
    )


def conditional_detr(folder):
    processor = transformers.ConditionalDetrImageProcessorPil
    tiny_hub.detector(folder, transformers.ConditionalDetrForObjectDetection, processor)


@pytest.mark.parametrize("save", [yolos, conditional_detr])
@torch.no_grad()
def test_detectors_that_resize_or_score_in_another_way(tmp_path, save):
    save(tmp_path)
    task, pipeline = (
        detecting.objects(Snapshot(tmp_path)),
        transformers.pipeline("object-detection", tmp_path),
    )
    files = [*photographs(), saved(opened(photographs())[0].resize((130, 700)))]
    step = Objects({**task.before.settings, "triton": None}, tmp_path)

    def network(inputs):
        return {name: own.numpy() for name, own in task.network(torch.tensor(inputs["pixel_values"])).items()}

    rows = step.run({"image": encoded(files)}, {"threshold": 0}, network)["objects"]
    for row, image in zip(rows, opened(files), strict=True):
        expected = [
            {
                **own,
                "score": pytest.approx(own["score"], abs=1e-5),
                "box": pytest.approx(own["box"], abs=1.01),
            }
            for own in pipeline(image, threshold=0)
        ]
        assert json.loads(row) == expected != []


def timm_resnet(weights, x):
    """Run a ResNet directly from weights that have timm's names."""

    def layer(x, convolution, normalization, stride=1):
        kernel = weights[f"{convolution}.weight"]
        statistics = (
            weights[f"{normalization}.{n}"] for n in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(
            functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics
        )

    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted(name.removesuffix(".conv1.weight") for name in weights if ".conv1." in name):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        y = x
        for n, own in enumerate([1, stride, 1] if f"{block}.conv3.weight" in weights else [stride, 1], 1):
            y = layer(y if n == 1 else y.relu(), f"{block}.conv{n}", f"{block}.bn{n}", own)
        if f"{block}.downsample.0.weight" in weights:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return x


@pytest.mark.slow
@torch.no_grad()
def test_detr_loads_without_timm():
    snapshot, prefix = fetch("hf:facebook/detr-resnet-50"), "model.backbone.conv_encoder.model."
    stored = safetensors.torch.load_file(snapshot.folder / "model.safetensors")
    weights = {name.removeprefix(prefix): own for name, own in stored.items() if name.startswith(prefix)}
    model, notes = load_detector(snapshot)
    pixels = torch.randn(1, 3, 97, 130, generator=torch.Generator().manual_seed(0))
    actual = model.model.backbone.model(pixels).feature_maps[-1]
    np.testing.assert_allclose(actual, timm_resnet(weights, pixels), atol=1e-3)
    assert actual.std() > 0.01
    assert any_names(notes, "timm", "resnet50")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    home = tmp_path_factory.mktemp("sources")
    tiny_hub.text_model(home / "sentiment", transformers.BertForSequenceClassification, ["good", "bad"])
    tiny_hub.image_encoder(home / "dino")
    return home


@pytest.mark.parametrize(
    ("name", "task", "named"),
    [
        ("sentiment", "zero-shot-classification", ["sentiment", "entailment", "good", "bad"]),
        ("sentiment", "image-embedding", ["sentiment", "preprocessor_config.json", "task"]),
        ("dino", "embedding", ["dino", "image-embedding"]),
        ("dino", "object-detection", ["dino", "AutoModelForObjectDetection"]),
    ],
)
def test_a_model_for_another_task(sources, repo, name, task, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(sources / name, repo, task=task)
    assert not repo.exists()
