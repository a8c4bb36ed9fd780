"""Image embedding, matching transformers' image-feature-extraction pipeline."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers

from tritonbuild._backends.python.heads import ImageEmbedding
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.loading import load_model
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Task
from tritonbuild.builder.sources.huggingface.tasks.pixels import (
    image_task,
    load_processor,
    opened,
    preprocessing,
)
from tritonbuild.builder.sources.huggingface.tensors import encoded, floats, tensor
from tritonbuild.errors import BuildError
from tritonbuild.parity.quality import neighbors_kept
from tritonbuild.repository.dtypes import Tensors

_EXPLANATIONS = {
    "image_features": "the result of `get_image_features`, which can be compared with the model's text features",
    "image_embeds": "the model's `image_embeds`",
    "pooler_output": "the model's `pooler_output`",
    "class_token": "the class token of the last hidden state, because the model has no trained pooler",
    "mean": "the mean of the last hidden state, because the model has neither a trained pooler nor a class token",
}


def embedding(snapshot: Snapshot) -> Task:
    processor = load_processor(snapshot)
    architecture = (snapshot.read("config.json").get("architectures") or [""])[0]
    # AutoModel would drop the projection.
    kind = architecture if architecture.endswith("VisionModelWithProjection") else "AutoModel"
    model = load_model(getattr(transformers, kind), snapshot, optional="pooler")
    sample = {"image": encoded(samples.images()[:1])}
    pooling = _pooling(model, processor(opened(sample), return_tensors="pt"), snapshot)
    pipeline = transformers.pipeline(
        "image-feature-extraction", model, image_processor=processor, device="cpu"
    )

    def embed(image: Any) -> Any:
        if pooling == "image_features":  # The pipeline cannot run a model that also needs a text.
            return model.get_image_features(**pipeline.preprocess(image)).pooler_output.detach()
        [features] = pipeline(image, pool=pooling == "pooler_output", return_tensors=True)
        return (
            features[0] if pooling == "class_token" else features.mean(0) if pooling == "mean" else features
        )

    def reference(call: Tensors) -> Tensors:
        return {"embedding": floats([embed(image).flatten().numpy() for image in opened(call)])}

    outputs = [tensor("embedding", "FP32", reference(sample)["embedding"].shape[1])]
    task = image_task(outputs, ImageEmbedding(model, pooling), preprocessing(processor), reference)
    return replace(
        task,
        samples=partial(samples.image_samples, neighbors_kept("embedding")),
        notes=[f"the embedding is {_EXPLANATIONS[pooling]}. It is not normalized"],
    )


def _pooling(model: Any, inputs: Any, snapshot: Snapshot) -> str:
    """Choose the part of the model's output that describes the whole image."""
    if hasattr(model, "get_image_features") and hasattr(model, "get_text_features"):
        return "image_features"
    with torch.no_grad():
        outputs = model(**inputs)
    for name in ("image_embeds", "pooler_output"):
        if name in outputs:
            return name
    if model.config.is_encoder_decoder or "last_hidden_state" not in outputs or outputs[0].ndim != 3:
        raise BuildError(
            f"{snapshot.description} cannot be used for image embedding, because {type(model).__name__} returns "
            "neither a pooled output nor one vector for each patch. Build a `tb.Pipeline` with the image processor "
            "as its first step, and a torch module that computes the embedding as its second."
        )
    has_class_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())
    return "class_token" if has_class_token else "mean"
