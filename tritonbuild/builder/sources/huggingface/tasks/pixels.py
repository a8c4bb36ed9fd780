"""Converts a transformers image processor to tritonbuild's preprocessing step, and defines tasks that take images."""

import io
from typing import Any

import numpy as np
import transformers
from PIL import Image

from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Images, Task
from tritonbuild.builder.sources.huggingface.tensors import encoded, tensor
from tritonbuild.builder.sources.steps import Step
from tritonbuild.errors import BuildError
from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import TensorSpec


def load_processor(snapshot: Snapshot) -> Any:
    if not snapshot.read("preprocessor_config.json") and not snapshot.read("processor_config.json"):
        raise BuildError(
            f"{snapshot.description} has no image processor (preprocessor_config.json). If it is an image model, "
            "save its processor in the same folder. Otherwise, choose another task with `tb.build(task=...)`."
        )
    # The server resizes images with Pillow, and the torchvision backend would give different pixels.
    return transformers.AutoImageProcessor.from_pretrained(
        snapshot.folder, backend="pil", trust_remote_code=False
    )


def opened(call: Tensors) -> list[Image.Image]:
    return [Image.open(io.BytesIO(data)) for data in call["image"]]


def preprocessing(processor: Any, one_size: bool = True) -> Step:
    """The parity check detects a processor that does more than the step's settings can express.

    `one_size` means that the network needs all images to have the same size.
    """
    own = processor.to_dict()
    size, crop = own.get("size") or {}, own.get("crop_size") if own.get("do_center_crop") else None
    resize: Any = [size["height"], size["width"]] if size.get("height") else size.get("shortest_edge")
    crop = crop and [crop["height"], crop["width"]]
    # This is ConvNeXt's preprocessing, which ResNet also uses.
    if own.get("crop_pct") and isinstance(resize, int) and not crop:
        resize, crop = (int(resize / own["crop_pct"]), [resize] * 2) if resize < 384 else ([resize] * 2, None)
    keeps_aspect = isinstance(resize, int) and not crop
    longest = size.get("longest_edge") if keeps_aspect and not one_size else None
    if not own.get("do_resize") or not resize or (keeps_aspect and not longest):
        limit = "one fixed size" if one_size else "a fixed size, or to a shortest and a longest edge,"
        raise BuildError(
            f"The image processor {type(processor).__name__} is not supported, because it does not resize or crop "
            f"every image to {limit} in a way that tritonbuild can reproduce. Build a `tb.Pipeline` with "
            "the processor as its first step and the model as its second."
        )
    factor = own["rescale_factor"] if own.get("do_rescale") else 1
    mean, std = (
        np.full(3, own[key] if own.get("do_normalize") else default, np.float64)
        for key, default in (("image_mean", 0), ("image_std", 1))
    )
    settings = {
        "step": "tasks.images.Pixels",
        "outputs": ["pixel_values"],
        "resize": resize,
        "longest": longest,
        "multiple": 1,
        "resample": int(own.get("resample", Image.Resampling.BILINEAR)),
        "crop": crop,
        "scale": (factor / std).tolist(),
        "shift": (-mean / std).tolist(),
    }
    return Step(settings, ["pillow"])


def image_task(
    outputs: list[TensorSpec], network: Any, before: Step, reference: Run, after: Step | None = None
) -> Task:
    """Create a task whose only input is "image"."""
    examples = [{"image": encoded([image])} for image in samples.images()]
    edge_cases = {about: {"image": encoded(files)} for about, files in samples.edge_case_images().items()}
    inputs = [tensor("image", "image")]
    return Task(
        Images(),
        inputs,
        outputs,
        network,
        before,
        reference,
        examples,
        edge_cases,
        samples.image_samples,
        after,
    )
