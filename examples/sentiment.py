"""DistilBERT as a plain torch module: built, proven, served by Triton and called."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import transformers

import tritonbuild as tb

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "It loaded on the first try, and I am delighted.",
    "The endpoint failed after a twenty-minute wait.",
    "A small, sharp and thoroughly useful tool.",
    "Every answer was wrong and nobody noticed.",
]


def load() -> tuple[Any, Any]:
    """The tokenizer and the network."""
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return tokenizer, transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)


def build(tokenizer: Any, model: Any, path: Path) -> tb.Repository:
    # Two lengths tell the build that the sequence axis is dynamic.
    examples = [tokenizer(text, return_tensors="pt") for text in ("Good.", SENTENCES[0])]
    return tb.build(model, path, name="sentiment", examples=examples)


def main(path: Path) -> None:
    tokenizer, model = load()
    repository = build(tokenizer, model, path)
    with tb.serve(repository) as server:
        logits = server.client().predict(tokenizer(SENTENCES, padding=True, return_tensors="np"))

    print(f"\n{repository.signature()}\n\n{repository.report()}\n")
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    for sentence, row in zip(SENTENCES, scores, strict=True):
        print(f"{model.config.id2label[row.argmax()]}  {row.max():.3f}  {sentence}")
    print(f"\nThe repository is in {repository.path}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "models"))
