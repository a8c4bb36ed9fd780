"""Classify JPEG files with a three-step pipeline: decode the image, run ResNet-50, and pick the top labels.

The pipeline is built as a Triton ensemble, so a client sends the bytes of a file and gets labels back in one request.
The first run downloads ResNet-50 from the Hugging Face Hub.

    python examples/image_pipeline.py [OUTPUT_FOLDER]
"""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import tritonbuild as tb

MODEL = "microsoft/resnet-50"
# ResNet-50 expects each color channel to be normalized with the ImageNet mean and standard deviation.
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def decode(files: np.ndarray) -> dict[str, np.ndarray]:
    """Decode a batch of image files into the tensor that ResNet-50 expects.

    Each image is scaled and cropped to 256 x 256 pixels, and its central 224 x 224 pixels are kept. The key of the
    result matches the name of the network's input, which connects this step to the next one.
    """
    squares = [ImageOps.fit(Image.open(io.BytesIO(file)).convert("RGB"), (256, 256)) for file in files]
    pixels = np.stack(squares)[:, 16:240, 16:240].astype(np.float32) / 255
    return {"pixel_values": ((pixels - MEAN) / STD).transpose(0, 3, 1, 2)}


class TopLabels(tb.InferenceSpec):
    """Convert the network's logits into the three most likely labels and their probabilities."""

    def __init__(self, labels: list[str]) -> None:
        self.labels = labels

    def invoke(self, logits: np.ndarray, model: Any) -> dict[str, Any]:
        scores = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
        best = np.argsort(-scores, axis=1)[:, :3]
        return {"labels": np.array(self.labels)[best], "scores": np.take_along_axis(scores, best, axis=1)}


def main(path: Path) -> None:
    import sklearn.datasets
    import transformers

    network = transformers.AutoModelForImageClassification.from_pretrained(MODEL)
    labels = [network.config.id2label[index] for index in range(network.config.num_labels)]
    photos = [Path(name) for name in sklearn.datasets.load_sample_images().filenames]
    files = [photo.read_bytes() for photo in photos]

    # A step can be a function, a model or an inference spec. Each step receives the previous step's outputs.
    pipeline = tb.Pipeline(decode, tb.Step(network, name="resnet"), TopLabels(labels))
    repository = tb.build(pipeline, path, name="classify", examples=files, max_batch_size=4)
    print(repository.report(), end="\n\n")

    with tb.serve(repository) as server:
        for photo, file in zip(photos, files, strict=True):
            result = server.client().predict(file)
            ranked = zip(result["labels"], result["scores"], strict=True)
            print(f"{photo.name}:", "; ".join(f"{label} {score:.2f}" for label, score in ranked))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "models"))
