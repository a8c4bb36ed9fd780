"""Default examples, the edge cases on which every build must match the library, and inputs for reduced precision."""

import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

from tritonbuild.builder.fitting import Samples
from tritonbuild.builder.sources.huggingface.tensors import encoded
from tritonbuild.parity.quality import Ranking
from tritonbuild.repository.dtypes import Tensors

HELD_OUT_PER_QUESTION = 8
TEXTS = [
    "A small, sharp and thoroughly useful tool.",
    "Thanks!",
    "The parcel from Lisbon reached Maria Okafor two weeks late, and Northwind Freight never said why.",
    "How do I reset my password?",
    "The first half of the film is slow and the jokes rarely land, but the last twenty minutes, set on a night "
    "train to Vienna, are so well made that I forgave it everything and went again on Sunday.",
    "Every answer was wrong and nobody noticed.",
]
QUESTIONS = ["Where did the parcel come from?", "Who got the parcel?", "Where does the train go?"]
CONTEXTS = [TEXTS[2], TEXTS[2], TEXTS[4]]
_NON_LATIN = [
    "Москва стоит на реке Москве.",
    "東京は日本の首都です。",
    "مرحبا بالعالم 👋",
    "  Déjà vu\tin\nZürich ",
]


def edge_case_texts(max_length: int) -> dict[str, list[str]]:
    """Batch of texts, keyed by a description of each."""
    words = " ".join(TEXTS).split()
    return {
        "an empty text": [""],
        "an over-long text": [" ".join(words[index % len(words)] for index in range(max_length + 50))],
        "non-Latin texts": _NON_LATIN,
        "texts of mixed lengths": [TEXTS[4], TEXTS[1], TEXTS[2]],
    }


def text_samples(
    rows: Callable[[str, list[str]], Iterable[dict[str, str]]],
    noun: str = "text",
    ranking: Ranking | None = None,
) -> Samples:
    """Return the samples in texts.json, which are made up, and vary in subject, style, length and language.

    Given a question and its texts, the first of which answers it, `rows` yields the inputs of each request.
    """
    parts = json.loads(Path(__file__).with_name("texts.json").read_bytes())
    calibration, held_out = (
        [
            {name: encoded([text]) for name, text in row.items()}
            for topic in parts[part].items()
            for row in rows(*topic)
        ]
        for part in ("calibration", "held_out")
    )
    return Samples(calibration, held_out, noun, ranking)


def single_texts(question: str, texts: list[str]) -> list[dict[str, str]]:
    return [{"text": text} for text in (question, *texts)]


def image_samples(ranking: Ranking | None = None) -> Samples:
    """Return crops of two photographs: from their left halves for calibration, and from their right halves to test."""
    rng, photographs = np.random.default_rng(0), load_sample_images().images

    def crops(half: int, count: int) -> list[Tensors]:
        found = []
        for number in range(count):
            pixels = np.array_split(photographs[number % 2], 2, axis=1)[half]
            side = rng.integers(pixels.shape[1] // 2, pixels.shape[1])
            top, left = rng.integers(np.subtract(pixels.shape[:2], side))
            image = Image.fromarray(pixels[top : top + side, left : left + side])
            found.append({"image": encoded([_saved(image, "JPEG")])})
        return found

    return Samples(crops(0, 12), crops(1, 24), "image", ranking)


def images() -> list[bytes]:
    return [_saved(_picture(seed, size), "JPEG") for seed, size in enumerate([(640, 480), (375, 500)])]


def edge_case_images() -> dict[str, list[bytes]]:
    rotated = Image.Exif()
    rotated[0x0112] = 6  # The EXIF orientation that a phone writes for a portrait photo.
    return {
        "two photographs": [Path(file).read_bytes() for file in load_sample_images().filenames],
        "grayscale, transparent and tiny images": [
            _saved(_picture(2, (300, 257)).convert("L"), "PNG"),
            _saved(_picture(3, (231, 400)).convert("RGBA"), "PNG"),
            _saved(_picture(4, (9, 7)), "BMP"),
        ],
        "an image with an EXIF rotation": [_saved(_picture(5, (400, 300)), "JPEG", exif=rotated)],
    }


def thin_image() -> bytes:
    return _saved(_picture(6, (1500, 131)), "JPEG")


def _picture(seed: int, size: tuple[int, int]) -> Image.Image:
    """Draw shapes on a blurred background, so that the image has both edges and smooth areas, like a photo."""
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize(
        size, Image.Resampling.BICUBIC
    )
    draw = ImageDraw.Draw(image)
    for shape in (draw.ellipse, draw.rectangle) * 6:
        corners = np.sort(rng.integers(size, size=(2, 2)), 0).ravel().tolist()
        shape(corners, fill=tuple(rng.integers(256, size=3).tolist()))
    return image


def _saved(image: Image.Image, form: str, **options: object) -> bytes:
    stream = io.BytesIO()
    image.save(stream, form, **options)
    return stream.getvalue()
