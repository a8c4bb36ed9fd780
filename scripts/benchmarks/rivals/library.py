"""Runs each model with its own library, which returns one row of numbers for each text or image file."""

import io
from collections.abc import Callable
from typing import Any

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "resnet": "microsoft/resnet-50",
}


def preprocessor(model: str, form: str) -> Callable[[list[bytes]], dict[str, Any]]:
    """Return the model's preprocessing function. `form` is "pt" for PyTorch tensors or "np" for NumPy arrays."""
    import transformers
    from PIL import Image

    if model == "resnet":
        processor = transformers.AutoImageProcessor.from_pretrained(MODELS[model], backend="pil")
        return lambda rows: dict(
            processor([Image.open(io.BytesIO(row)) for row in rows], return_tensors=form)
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[model])
    options = {"padding": True, "truncation": True, "return_token_type_ids": model == "minilm"}
    return lambda rows: dict(tokenizer([row.decode() for row in rows], return_tensors=form, **options))


def network(model: str) -> Any:
    import transformers

    if model == "minilm":
        import sentence_transformers

        return sentence_transformers.SentenceTransformer(MODELS[model], device="cpu")
    kind = "AutoModelForImageClassification" if model == "resnet" else "AutoModelForSequenceClassification"
    return getattr(transformers, kind).from_pretrained(MODELS[model])


def predictor(model: str) -> Callable[[list[bytes]], Any]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    loaded = network(model)
    if model == "minilm":
        return lambda rows: loaded.encode([row.decode() for row in rows], show_progress_bar=False)
    prepare = preprocessor(model, "pt")

    def predict(rows: list[bytes]) -> Any:
        with torch.inference_mode():
            return loaded(**prepare(rows)).logits.numpy()

    return predict
