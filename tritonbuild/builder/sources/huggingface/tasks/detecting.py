"""Object detection, matching the transformers pipeline."""

import inspect
import json
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers

from tritonbuild._backends.python.heads import Boxes
from tritonbuild._backends.tasks.objects import CORNERS, THRESHOLD
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.backbones import load_detector
from tritonbuild.builder.sources.huggingface.tasks.base import Axis, Images, Task
from tritonbuild.builder.sources.huggingface.tasks.pixels import (
    image_task,
    load_processor,
    opened,
    preprocessing,
)
from tritonbuild.builder.sources.huggingface.tensors import encoded, tensor
from tritonbuild.repository.dtypes import Tensors

_GPU_ROWS = 8
_EXPORT_SIDE = 160
_YOLOS_PATCH = 16


@dataclass(frozen=True)
class _SeparateImages(Images):
    """Each image goes through the network on its own. `longest` is None if all are resized to the same size."""

    shortest: int
    longest: int | None

    def batch_limits(self, asked: int | None, on_gpu: bool) -> tuple[int, int]:
        return self.rows if asked is None else asked, _GPU_ROWS if on_gpu else 1

    def axes(self) -> list[Axis]:
        if self.longest is None:
            return []
        sizes = (1, min(self.shortest, self.longest), self.longest)
        return [Axis(2, "height", sizes), Axis(3, "width", sizes)]

    def for_export(self, inputs: Tensors) -> Tensors:
        """Scale the image down, as the export is checked on dozens of variations. The final check is at full size."""
        step = max(1, self.shortest // _EXPORT_SIDE) if self.longest else 1
        return {name: pixels[..., ::step, ::step].copy() for name, pixels in inputs.items()}


def objects(snapshot: Snapshot) -> Task:
    processor = load_processor(snapshot)
    model, notes = load_detector(snapshot)
    config = model.config
    labels = [str(config.id2label[index]) for index in range(config.num_labels)]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def run(image: Any) -> tuple[Any, tuple[int, int]]:
        image = transformers.image_utils.load_image(image)
        return model(**processor(images=[image], return_tensors="pt")), (image.height, image.width)

    def found(image: Any, threshold: float) -> list[dict[str, Any]]:
        """These are the pipeline's steps, apart from its last one, which drops the fractions of the coordinates."""
        outputs, size = run(image)
        [result] = processor.post_process_object_detection(outputs, threshold, [size])
        columns = (result[name].tolist() for name in ("labels", "scores", "boxes"))
        return [
            {"label": labels[label], "score": score, "box": dict(zip(CORNERS, box, strict=True))}
            for label, score, box in zip(*columns, strict=True)
        ]

    def reference(call: Tensors, threshold: float = THRESHOLD) -> Tensors:
        return {"objects": encoded([json.dumps(found(image, threshold)) for image in opened(call)])}

    thin = {"image": encoded([samples.thin_image()])}
    step = preprocessing(processor, one_size=False).changed(
        step="tasks.objects.Objects",
        labels=labels,
        top_k=_top_k(processor, run(*opened(thin))[0].logits, config.num_labels),
        multiple=_YOLOS_PATCH if type(processor).__name__.startswith("Yolos") else 1,
    )
    task = image_task([tensor("objects", "json")], Boxes(model), replace(step, calls_network=True), reference)
    resize, longest = step.settings["resize"], step.settings["longest"]
    return replace(
        task,
        medium=_SeparateImages(resize if longest else 0, longest),
        # Each stored example is run ten more times to measure its rounding, which is slow for a detector.
        examples=task.examples[:1],
        edge_cases={**task.edge_cases, "a long, thin image": thin},
        # The examples may contain no objects, so also compare every box that the model considers.
        other_parameters=[{"threshold": 0.0}],
        notes=[
            *notes,
            "each image runs through the network on its own, because padding would change the results",
        ],
    )


def _top_k(processor: Any, logits: Any, label_count: int) -> int | None:
    """Return how many of the best scores the processor keeps, or None if the model has a class for "no object"."""
    _, boxes, classes = logits.shape
    if classes > label_count:
        return None
    own = inspect.signature(processor.post_process_object_detection).parameters.get("top_k")
    return own.default if own else boxes
