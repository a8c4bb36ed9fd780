"""Text, token and image classification, matching the transformers pipelines."""

import json
from collections.abc import Callable
from typing import Any

import torch
import transformers

from tritonbuild._backends.python.heads import BartLogits, Logits
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.loading import load_model
from tritonbuild.builder.sources.huggingface.tasks.base import Task
from tritonbuild.builder.sources.huggingface.tasks.pixels import (
    image_task,
    load_processor,
    opened,
    preprocessing,
)
from tritonbuild.builder.sources.huggingface.tasks.tokenizing import text_pipeline, text_task
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, floats, tensor
from tritonbuild.builder.sources.steps import Step
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import TensorSpec


def texts(snapshot: Snapshot) -> Task:
    model = load_model(transformers.AutoModelForSequenceClassification, snapshot)
    pipeline, before = text_pipeline("text-classification", model, snapshot)
    after, outputs, comparator = _classes(model, lambda text: pipeline(text, top_k=None, truncation=True))
    return text_task(
        outputs, text_classifier(model), before, lambda call: comparator(decoded(call["text"])), after
    )


def tokens(snapshot: Snapshot) -> Task:
    model = load_model(transformers.AutoModelForTokenClassification, snapshot)
    pipeline, before = text_pipeline("token-classification", model, snapshot)
    before = before.changed(parameters=["aggregation_strategy"])
    unknown = pipeline.tokenizer.unk_token_id
    after = before.changed(
        ["text"], step="tasks.entities.Entities", labels=_labels(model), unknown_id=unknown
    )

    def reference(call: Tensors) -> Tensors:
        found = [pipeline(text, aggregation_strategy="simple") for text in decoded(call["text"])]
        return {"entities": encoded([json.dumps(entities, default=float) for entities in found])}

    return text_task([tensor("entities", "json")], Logits(model, ["logits"]), before, reference, after)


def images(snapshot: Snapshot) -> Task:
    model = load_model(transformers.AutoModelForImageClassification, snapshot)
    processor = load_processor(snapshot)
    pipeline = transformers.pipeline("image-classification", model, image_processor=processor, device="cpu")
    count = model.config.num_labels
    after, outputs, comparator = _classes(model, lambda image: pipeline(image, top_k=count))
    network = Logits(model, ["logits"])
    return image_task(
        outputs, network, preprocessing(processor), lambda call: comparator(opened(call)), after
    )


def text_classifier(model: Any) -> Any:
    """Return the network of a model that classifies whole texts."""
    return BartLogits(model) if model.config.model_type == "bart" else Logits(model, ["logits"])


def _labels(model: Any) -> list[str]:
    return [str(model.config.id2label[index]) for index in range(model.config.num_labels)]


def _classes(
    model: Any, ranked: Callable[[Any], list[dict[str, Any]]]
) -> tuple[Step, list[TensorSpec], Callable[[list[Any]], Tensors]]:
    """Return the postprocessing step, the outputs and the reference. `ranked` runs the pipeline on one row."""
    config = model.config
    multi_label = config.problem_type == "multi_label_classification"
    function = "sigmoid" if multi_label or config.num_labels == 1 else "softmax"
    settings = {
        "step": "tasks.labels.Classify",
        "labels": _labels(model),
        "function": None if config.problem_type == "regression" else function,
        "multi_label": multi_label,
    }
    outputs = [tensor("label", "text"), tensor("score", "FP32"), tensor("logits", "FP32", config.num_labels)]

    def reference(rows: list[Any]) -> Tensors:
        logits: list[Any] = []
        with model.register_forward_hook(lambda module, inputs, output: logits.append(output.logits)):
            results = [ranked(row) for row in rows]
        likely = [json.dumps([entry for entry in result if entry["score"] >= 0.5]) for result in results]
        return {
            "label": encoded([str(result[0]["label"]) for result in results]),
            "score": floats([result[0]["score"] for result in results]),
            "logits": torch.cat(logits).numpy(),
            **({"labels": encoded(likely)} if multi_label else {}),
        }

    return Step(settings), [*outputs, *([tensor("labels", "json")] if multi_label else [])], reference
