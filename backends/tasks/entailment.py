"""Zero-shot classification: asks an NLI model whether each text entails a hypothesis about each label."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.steps import TOKENIZER_FILE, reject_unknown, texts_of
from .driver import Driver
from .labels import softmax
from .text import Tokenize

MAX_LABELS = 256
PAIRS_PER_CALL = 32
_TEMPLATE = "This example is {}."
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can express half of a character, but UTF-8 cannot.


class ZeroShot(Driver):
    """The settings are those of `Tokenize`, plus the class numbers `entailment` and `contradiction`."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        super().__init__(settings)
        self._settings = settings
        length, side = settings["max_length"], settings["truncation_side"]
        self._pairs = Tokenize(settings, folder)
        self._pairs.tokenizer.enable_truncation(length, strategy="only_first", direction=side)
        self._single = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._single.enable_truncation(length, direction=side)
        self._longest_hypothesis = length - self._single.num_special_tokens_to_add(True) - 1

    def split(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        reject_unknown(parameters, ["labels", "multi_label", "hypothesis_template"])
        _is_multi_label(parameters)
        template = _template(parameters)
        hypotheses = [self._hypothesis(template, label) for label in _labels(parameters)]
        texts = texts_of(tensors, "text")
        if not texts:
            raise BadRequest("Input 'text' is empty. Send at least one text")
        pairs = ((text, hypothesis) for text in map(self._shorten, texts) for hypothesis in hypotheses)
        for chunk in iter(lambda: list(islice(pairs, PAIRS_PER_CALL)), []):
            padded = self._pairs.pad([self._pairs.tokenizer.encode(*pair) for pair in chunk])
            yield {name: padded[name] for name in self._settings["outputs"]}, None

    def join(self, results: list[tuple[Any, Any]], parameters: dict[str, Any]) -> dict[str, Any]:
        labels = np.array([label.encode() for label in _labels(parameters)], object)
        logits = np.concatenate([outputs["logits"] for outputs, _ in results])
        logits = logits.reshape(-1, len(labels), logits.shape[-1])
        entailment, contradiction = self._settings["entailment"], self._settings["contradiction"]
        if _is_multi_label(parameters) or len(labels) == 1:
            scores = softmax(logits[..., [contradiction, entailment]])[..., 1]
        else:
            scores = softmax(logits[..., entailment])
        order = np.ascontiguousarray(np.argsort(scores, kind="stable")[:, ::-1])
        return {"labels": labels[order], "scores": np.take_along_axis(scores, order, 1)}

    def _hypothesis(self, template: str, label: str) -> str:
        # With `str.format`, a caller's template could read attributes or ask for gigabytes of padding.
        hypothesis = template.replace("{}", label)
        if len(self._single.encode(hypothesis, add_special_tokens=False)) > self._longest_hypothesis:
            raise BadRequest(
                f"The hypothesis for the label {label[:40]!r} has more than {self._longest_hypothesis} tokens, "
                "which leaves no room for the text. Use a shorter label or a shorter 'hypothesis_template'"
            )
        return hypothesis

    def _shorten(self, text: str) -> str:
        """Remove the part that the model never reads, so that it is not tokenized again for each label."""
        kept = self._single.encode(text, add_special_tokens=False)
        if len(kept) < self._settings["max_length"]:
            return text
        if self._settings["truncation_side"] == "left":
            return text[kept.offsets[0][0] :]
        return text[: kept.offsets[-1][1]]


def _labels(parameters: dict[str, Any]) -> list[str]:
    labels = parameters.get("labels")
    if isinstance(labels, str):
        labels = list(filter(None, map(str.strip, labels.split(","))))
    if not isinstance(labels, list) or not labels:
        found = f"it is {parameters['labels']!r:.80}" if "labels" in parameters else "it is missing"
        raise BadRequest(
            "The parameter 'labels' must list the labels to choose from, as in "
            f'{{"labels": ["billing", "shipping"]}}, but {found}'
        )
    if len(labels) > MAX_LABELS:
        raise BadRequest(
            f"The parameter 'labels' has {len(labels)} labels, but the maximum is {MAX_LABELS}. Send fewer labels"
        )
    for label in labels:
        if not _is_text(label) or not label.strip():
            raise BadRequest(
                f"Each item of the parameter 'labels' must be text that is not empty, but one is {label!r:.80}"
            )
    return labels


def _template(parameters: dict[str, Any]) -> str:
    template = parameters.get("hypothesis_template", _TEMPLATE)
    if not _is_text(template) or template.count("{}") != 1:
        raise BadRequest(
            "The parameter 'hypothesis_template' must be text with one {} where the label goes, such as "
            f"{_TEMPLATE!r}, but it is {template!r:.80}"
        )
    return template


def _is_multi_label(parameters: dict[str, Any]) -> bool:
    value = parameters.get("multi_label", False)
    if not isinstance(value, bool):
        raise BadRequest(f"The parameter 'multi_label' must be true or false, but it is {value!r:.80}")
    return value


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not _SURROGATE.search(value)
