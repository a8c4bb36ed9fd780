"""Text, token and image classification, matching the transformers pipelines."""

import io
import json
from collections.abc import Callable
from typing import Any

import torch
import transformers
from PIL import Image

from tritonbuild._backends.python.heads import Logits
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.loading import load_model
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Images, Step, Task
from tritonbuild.builder.sources.huggingface.tasks.tokenizing import max_length_of, text_task, tokenizing
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, floats, tensor
from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import TensorSpec


def texts(snapshot: Snapshot) -> Task:
    model = load_model(transformers.AutoModelForSequenceClassification, snapshot)
    pipeline, before = _text_pipeline("text-classification", model, snapshot)
    after, outputs, comparator = _classes(model, lambda text: pipeline(text, top_k=None, truncation=True))
    return text_task(
        outputs, Logits(model, ["logits"]), before, lambda call: comparator(decoded(call["text"])), after
    )


def tokens(snapshot: Snapshot) -> Task:
    model = load_model(transformers.AutoModelForTokenClassification, snapshot)
    pipeline, before = _text_pipeline("token-classification", model, snapshot)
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
    # The server resizes images with Pillow, and the torchvision backend would give different pixels.
    processor = transformers.AutoImageProcessor.from_pretrained(snapshot.folder, backend="pil")
    pipeline = transformers.pipeline("image-classification", model, image_processor=processor, device="cpu")
    count = model.config.num_labels
    after, outputs, comparator = _classes(
        model, lambda data: pipeline(Image.open(io.BytesIO(data)), top_k=count)
    )
    return Task(
        Images(),
        [tensor("image", "image")],
        outputs,
        Logits(model, ["logits"]),
        Step(_pixels(processor), ["pillow"]),
        lambda call: comparator(list(call["image"])),
        [{"image": encoded([image])} for image in samples.images()],
        {about: {"image": encoded(files)} for about, files in samples.edge_case_images().items()},
        after,
    )


def _text_pipeline(task: str, model: Any, snapshot: Snapshot) -> tuple[Any, Step]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot.folder, trust_remote_code=False)
    tokenizer.model_max_length = max_length_of(tokenizer, model)
    # A decoder model uses the padding token to find the end of each row.
    if model.config.pad_token_id is None:
        model.config.pad_token_id = tokenizer.eos_token_id
    pipeline = transformers.pipeline(task, model, tokenizer=tokenizer, device="cpu")
    return pipeline, tokenizing(tokenizer, model, ["text"], tokenizer.model_max_length)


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


def _pixels(processor: Any) -> dict[str, Any]:
    """The preprocessing settings. The parity check detects a processor that does more than they can express."""
    own = processor.to_dict()
    size, crop = own.get("size") or {}, own.get("crop_size") if own.get("do_center_crop") else None
    resize: Any = [size["height"], size["width"]] if size.get("height") else size.get("shortest_edge")
    crop = crop and [crop["height"], crop["width"]]
    # This is ConvNeXt's preprocessing, which ResNet also uses.
    if own.get("crop_pct") and isinstance(resize, int) and not crop:
        resize, crop = (int(resize / own["crop_pct"]), [resize] * 2) if resize < 384 else ([resize] * 2, None)
    if not own.get("do_resize") or not resize or (isinstance(resize, int) and not crop):
        raise BuildError(
            f"The image processor {type(processor).__name__} is not supported, because it does not resize or crop "
            "every image to one fixed size in a way that tritonbuild can reproduce. Build a `tb.Pipeline` with "
            "the processor as its first step and the model as its second."
        )
    factor = own["rescale_factor"] if own.get("do_rescale") else 1
    mean, std = (
        (torch.tensor(own[key] if own.get("do_normalize") else default, dtype=torch.float64)).expand(3)
        for key, default in (("image_mean", 0), ("image_std", 1))
    )
    return {
        "step": "tasks.images.Pixels",
        "outputs": ["pixel_values"],
        "resize": resize,
        "resample": int(own.get("resample", Image.Resampling.BILINEAR)),
        "crop": crop,
        "scale": (factor / std).tolist(),
        "shift": (-mean / std).tolist(),
    }
