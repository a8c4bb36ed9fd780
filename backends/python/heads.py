"""Hugging Face models as the networks of task ensembles: tensors by name in, and the task's tensors out.

They are here because `format="python"` pickles one, which the server must then be able to import.
"""

from __future__ import annotations

from typing import Any

import torch


class Logits(torch.nn.Module):  # type: ignore[misc]
    """A transformers model with only these outputs. Those for each token are zero where it is padding."""

    def __init__(self, model: Any, outputs: list[str]) -> None:
        super().__init__()
        self.model, self._outputs = model, outputs

    def forward(self, **inputs: Any) -> dict[str, Any]:
        answer = self.model(**inputs)
        outputs = {name: answer[name] for name in self._outputs}
        for name, logits in outputs.items():
            if name != "logits" or logits.ndim == 3:
                mask = inputs["attention_mask"].to(logits.dtype)
                outputs[name] = logits * (mask[..., None] if logits.ndim == 3 else mask)
        return outputs


class Embedding(torch.nn.Module):  # type: ignore[misc]
    """A SentenceTransformer's modules. `pooling_mask` is for a model that leaves its prompt out of the pooling."""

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
    """A CrossEncoder's modules, and its activation."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(part for part in model if part is not model.activation_fn)
        self.activation = model.activation_fn

    def forward(self, **inputs: Any) -> dict[str, Any]:
        for part in self.parts:
            inputs = part(inputs)
        scores = self.activation(inputs["scores"])
        return {"score": scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores}
