"""Wrappers that give Hugging Face models the named input and output tensors of a task ensemble.

They are in this package because `format="python"` pickles them, so the server must be able to import them.
"""

from __future__ import annotations

from typing import Any

import torch


class Logits(torch.nn.Module):  # type: ignore[misc]
    """Returns only the given outputs of a transformers model. Per-token outputs are zero at padding positions."""

    def __init__(self, model: Any, outputs: list[str]) -> None:
        super().__init__()
        self.model, self._outputs = model, outputs

    def forward(self, **inputs: Any) -> dict[str, Any]:
        result = self.model(**inputs)
        outputs = {name: result[name] for name in self._outputs}
        for name, logits in outputs.items():
            if name != "logits" or logits.ndim == 3:
                mask = inputs["attention_mask"].to(logits.dtype)
                outputs[name] = logits * (mask[..., None] if logits.ndim == 3 else mask)
        return outputs


class BartLogits(torch.nn.Module):  # type: ignore[misc]
    """Returns the logits of a BART classifier, which reads the end token of each row.

    transformers finds that token by its ID. In a batch, one text that contains "</s>" would then make the exported
    graph read the wrong token for other rows. This takes the last token before the padding, which is the same one.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any) -> dict[str, Any]:
        states = self.model.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        places = attention_mask.cumsum(1)
        is_last = (places == places[:, -1:]) & (attention_mask > 0)
        return {"logits": self.model.classification_head((states * is_last[..., None]).sum(1))}


class Embedding(torch.nn.Module):  # type: ignore[misc]
    """Runs a SentenceTransformer's modules. `pooling_mask` is for models that exclude the prompt from pooling."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.parts, self._dimensions = torch.nn.ModuleList(model), model.truncate_dim

    def forward(self, **inputs: Any) -> dict[str, Any]:
        pooled = inputs["attention_mask"]
        if "pooling_mask" in inputs:
            pooled = pooled * inputs.pop("pooling_mask")
        features = {**self.parts[0](inputs), "attention_mask": pooled}
        for part in self.parts[1:]:
            features = part(features)
        return {"embedding": features["sentence_embedding"][:, : self._dimensions]}


class Relevance(torch.nn.Module):  # type: ignore[misc]
    """Runs a CrossEncoder's modules, followed by its activation function."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(part for part in model if part is not model.activation_fn)
        self.activation = model.activation_fn

    def forward(self, **inputs: Any) -> dict[str, Any]:
        for part in self.parts:
            inputs = part(inputs)
        scores = self.activation(inputs["scores"])
        return {"score": scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores}


class ImageEmbedding(torch.nn.Module):  # type: ignore[misc]
    """Returns one vector for each image.

    `pooling` is "image_features", "class_token", "mean", or the name of one of the model's outputs.
    """

    def __init__(self, model: Any, pooling: str) -> None:
        super().__init__()
        self.model, self._pooling = model, pooling

    def forward(self, pixel_values: Any) -> dict[str, Any]:
        if self._pooling == "image_features":
            return {"embedding": self.model.get_image_features(pixel_values=pixel_values).pooler_output}
        result = self.model(pixel_values=pixel_values)
        if self._pooling in ("class_token", "mean"):
            patches = result.last_hidden_state
            return {"embedding": patches.mean(1) if self._pooling == "mean" else patches[:, 0]}
        return {"embedding": result[self._pooling].flatten(1)}


class Boxes(torch.nn.Module):  # type: ignore[misc]
    """Returns the class logits and the boxes of an object detector, for images without padding."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Any) -> dict[str, Any]:
        result = self.model(pixel_values=pixel_values)
        return {"logits": result.logits, "pred_boxes": result.pred_boxes}
