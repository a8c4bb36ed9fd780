"""Zero-shot classification with a natural language inference (NLI) model, matching the transformers pipeline."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import transformers

from tritonbuild._backends.tasks.entailment import PAIRS_PER_CALL
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.loading import load_model
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Task, Text
from tritonbuild.builder.sources.huggingface.tasks.classifying import text_classifier
from tritonbuild.builder.sources.huggingface.tasks.tokenizing import text_pipeline, text_task
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, floats, tensor
from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import Tensors

_LABELS = ["a review", "a complaint about a delivery", "a question"]


@dataclass(frozen=True)
class _Pairs(Text):
    """The network's rows are pairs of a text and a hypothesis, so a request has as many as texts times labels."""

    def batch_limits(self, asked: int | None, on_gpu: bool) -> tuple[int, int]:
        return self.rows if asked is None else asked, PAIRS_PER_CALL

    def notes(self) -> list[str]:
        return [f"a text is truncated so that it fits in {self.max_length} tokens together with a hypothesis"]


def classification(snapshot: Snapshot) -> Task:
    model = load_model(transformers.AutoModelForSequenceClassification, snapshot)
    pipeline, step = text_pipeline("zero-shot-classification", model, snapshot)
    names = model.config.id2label
    if (entailment := pipeline.entailment_id) not in names or len(names) < 2:
        raise BuildError(
            f"{snapshot.description} cannot be used for zero-shot classification, which needs a natural language "
            f"inference (NLI) model with the label 'entailment'. Its labels are: {', '.join(names.values())[:200]}. "
            "Use a model such as facebook/bart-large-mnli. If this is an NLI model, name its labels under "
            "`id2label` and `label2id` in its config.json."
        )
    # As in transformers, this is chosen by position. The note below shows the user which label that is.
    contradiction = len(names) - 1 if entailment == 0 else 0
    step = step.changed(step="tasks.entailment.ZeroShot", entailment=entailment, contradiction=contradiction)

    def reference(call: Tensors, labels: list[str], **options: Any) -> Tensors:
        results = [pipeline(text, labels, **options) for text in decoded(call["text"])]
        ranked = encoded([label for result in results for label in result["labels"]])
        return {
            "labels": ranked.reshape(len(results), -1),
            "scores": floats([result["scores"] for result in results]),
        }

    outputs = [tensor("labels", "text", -1), tensor("scores", "FP32", -1)]
    step = replace(step, calls_network=True)
    task = text_task(outputs, text_classifier(model), step, reference)  # type: ignore[arg-type]
    return replace(
        task,
        medium=_Pairs(step.settings["max_length"]),
        # Each text goes through the network once for each label, so a third of them are enough.
        samples=partial(samples.text_samples, lambda *topic: samples.single_texts(*topic)[::3]),
        parameters={"labels": _LABELS},
        other_parameters=[
            {"labels": ["praise", "東京"], "multi_label": True, "hypothesis_template": "It is about {}."},
            {"labels": ["praise"]},
        ],
        notes=[
            (
                f"labels are scored with the model's class '{names[entailment]}'. With `multi_label` or a single "
                f"label, that class is weighed against '{names[contradiction]}'"
            )
        ],
    )
