"""The tasks that sentence-transformers defines: embedding and reranking."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sentence_transformers
import transformers

from tritonbuild._backends.python.heads import Embedding, Relevance
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.image_encoders import is_image_encoder
from tritonbuild.builder.sources.huggingface.loading import load_model
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Task, Text
from tritonbuild.builder.sources.huggingface.tasks.tokenizing import max_length_of, text_task, tokenizing
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, floats, tensor
from tritonbuild.builder.sources.steps import Step
from tritonbuild.errors import BuildError
from tritonbuild.parity.quality import neighbors_kept, rank_agreement
from tritonbuild.repository.dtypes import Tensors

_OPTIONS: dict[str, Any] = {"device": "cpu", "model_kwargs": {"dtype": "float32"}, "trust_remote_code": False}


def embedding(snapshot: Snapshot) -> Task:
    if is_image_encoder(snapshot):
        raise BuildError(
            f"The task 'embedding' is for text, but {snapshot.description} is an image model. Use "
            '`tb.build(task="image-embedding")`.'
        )
    model = sentence_transformers.SentenceTransformer(str(snapshot.folder), **_OPTIONS).eval()
    before = _tokenizing(model, ["text"], snapshot)
    if not all(getattr(part, "include_prompt", True) for part in model):
        before.settings["outputs"].append("pooling_mask")

    def reference(call: Tensors) -> Tensors:
        return {
            "embedding": floats(model.encode(decoded(call["text"]), batch_size=1, show_progress_bar=False))
        }

    width = reference({"text": encoded(["a"])})["embedding"].shape[1]
    task = text_task([tensor("embedding", "FP32", width)], Embedding(model), before, reference)
    task = replace(
        task, samples=partial(samples.text_samples, samples.single_texts, ranking=neighbors_kept("embedding"))
    )
    if snapshot.read("modules.json"):
        return task
    return replace(
        task,
        notes=["the model does not specify a pooling method, so the sentence-transformers default is used"],
    )


def reranking(snapshot: Snapshot) -> Task:
    # Check that the head exists, because CrossEncoder would silently initialize a missing one at random.
    if not snapshot.read("modules.json"):
        load_model(transformers.AutoModelForSequenceClassification, snapshot)
    model = sentence_transformers.CrossEncoder(str(snapshot.folder), **_OPTIONS).eval()
    before = _tokenizing(model, ["text", "text_pair"], snapshot)

    def reference(call: Tensors) -> Tensors:
        pairs = list(zip(decoded(call["text"]), decoded(call["text_pair"]), strict=True))
        return {"score": floats(model.predict(pairs, batch_size=1, show_progress_bar=False))}

    def asked(question: str, texts: list[str]) -> Tensors:
        return {"text": encoded([question] * len(texts)), "text_pair": encoded(texts)}

    edge_cases = samples.edge_case_texts(model.max_seq_length)
    row = np.shape(reference(asked("a", ["b"]))["score"])[1:]
    return Task(
        Text(model.max_seq_length),
        [tensor("text", "text"), tensor("text_pair", "text")],
        [tensor("score", "FP32", *row)],
        Relevance(model),
        before,
        reference,
        [asked(question, samples.TEXTS[2 * n : 2 * n + 1]) for n, question in enumerate(samples.QUESTIONS)],
        {about: asked(samples.QUESTIONS[0], texts) for about, texts in edge_cases.items()},
        partial(
            samples.text_samples,
            lambda question, texts: [{"text": question, "text_pair": text} for text in texts],
            "text pair",
            rank_agreement("score", samples.HELD_OUT_PER_QUESTION),
        ),
    )


def _tokenizing(model: Any, inputs: list[str], snapshot: Snapshot) -> Step:
    first = model[0]
    if not hasattr(first, "auto_model") or "message" in getattr(first, "modality_config", ()):
        raise BuildError(
            f"{snapshot.description} is not supported, because its first module is not a plain tokenizer and "
            "transformer. Load the model in a spec (an `InferenceSpec`), and build that instead."
        )
    first.auto_model.config.use_cache = False
    # By default, this is only the tokenizer's limit.
    model.max_seq_length = max_length_of(model.tokenizer, first.auto_model)
    prompts = {name: prompt for name, prompt in model.prompts.items() if prompt is not None}
    return tokenizing(model.tokenizer, first.auto_model, inputs, model.max_seq_length).changed(
        parameters=["prompt", "prompt_name"], prompts=prompts, default_prompt=model.default_prompt_name
    )
