"""Export a PyTorch model (DistilBERT) to ONNX, serve it with Triton, and classify the sentiment of four sentences.

The model is passed to `tb.build` as an ordinary `torch.nn.Module`, so the client tokenizes the text and receives
logits. To tokenize in the server instead, build from an "hf:" name, as embeddings.py does. The first run downloads
the model from the Hugging Face Hub.

    python examples/sentiment.py [OUTPUT_FOLDER]
"""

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
    """Load the tokenizer and the model from the Hugging Face Hub."""
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    # DistilBERT does not accept token_type_ids, so the tokenizer should return only these two inputs.
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return tokenizer, transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)


def build(tokenizer: Any, model: Any, path: Path) -> tb.Repository:
    """Write a Triton model repository to `path`, and check that it returns the PyTorch model's outputs."""
    # The two examples have different lengths, so tritonbuild detects that the sequence axis is dynamic.
    examples = [tokenizer(text, return_tensors="pt") for text in ("Good.", SENTENCES[0])]
    return tb.build(model, path, name="sentiment", examples=examples)


def main(path: Path) -> None:
    tokenizer, model = load()
    repository = build(tokenizer, model, path)
    # This starts a local Triton server, and stops it at the end of the block.
    with tb.serve(repository) as server:
        logits = server.client().predict(tokenizer(SENTENCES, padding=True, return_tensors="np"))

    print(f"\n{repository.signature()}\n\n{repository.report()}\n")
    scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    for sentence, row in zip(SENTENCES, scores, strict=True):
        print(f"{model.config.id2label[row.argmax()]}  {row.max():.3f}  {sentence}")
    print(f"\nThe model repository was written to {repository.path}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "models"))
