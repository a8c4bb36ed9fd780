"""Extractive question answering. transformers has no pipeline for it, so the reference is its model and tokenizer."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from tritonbuild._backends.python.heads import Logits
from tritonbuild._backends.tasks.answers import MAX_ANSWER_TOKENS, MAX_WINDOWS
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.loading import load_model
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Task, Text
from tritonbuild.builder.sources.huggingface.tasks.tokenizing import max_length_of, tokenizing
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, floats, tensor
from tritonbuild.errors import NotApplicable
from tritonbuild.repository.dtypes import Tensors

_WINDOW, _STRIDE, _QUESTION = 384, 128, 64  # The usual settings for training these models on SQuAD.


@dataclass(frozen=True)
class _Windows(Text):
    """The network's rows are windows of the context. One question and context can produce any number of them."""

    stride: int

    def batch_limits(self, asked: int | None, on_gpu: bool) -> tuple[int, int]:
        if asked:
            raise NotApplicable(
                f"The argument `max_batch_size` is {asked}, but it does not apply to question answering, which "
                "accepts any number of questions per request. Leave it out.",
                "max_batch_size",
            )
        return 0, MAX_WINDOWS if on_gpu else 0

    def notes(self) -> list[str]:
        return [
            (
                f"a long context is split into windows of {self.max_length} tokens that overlap by {self.stride} "
                "tokens"
            )
        ]


def question_answering(snapshot: Snapshot) -> Task:
    model = load_model(transformers.AutoModelForQuestionAnswering, snapshot)
    tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot.folder, trust_remote_code=False)
    window = min(_WINDOW, max_length_of(tokenizer, model))
    stride = min(_STRIDE, window // 3)
    before = tokenizing(tokenizer, model, ["question", "context"], window).changed(
        step="tasks.answers.Windows",
        stride=stride,
        max_question=min(_QUESTION, window // 3),
        parameters=["max_answer_len"],
    )

    def reference(call: Tensors) -> Tensors:
        contexts = decoded(call["context"])
        pairs = zip(decoded(call["question"]), contexts, strict=True)
        scores, starts, ends = zip(
            *(_best(model, tokenizer, before.settings, *pair) for pair in pairs), strict=True
        )
        return {
            "answer": encoded(
                [text[start:end] for text, start, end in zip(contexts, starts, ends, strict=True)]
            ),
            "score": floats(scores),
            "start": np.array(starts, np.int64),
            "end": np.array(ends, np.int64),
        }

    def asked(question: str, contexts: list[str]) -> Tensors:
        return {"question": encoded([question] * len(contexts)), "context": encoded(contexts)}

    edge_cases = samples.edge_case_texts(window)
    # Put the answer in the text exactly once, after the first window.
    edge_cases["an over-long text"] = [
        f"{edge_cases['an over-long text'][0]} The key is kept in the blue drawer."
    ]
    return Task(
        _Windows(window, stride),
        [tensor("question", "text"), tensor("context", "text")],
        [tensor("answer", "text"), tensor("score", "FP32"), tensor("start", "INT64"), tensor("end", "INT64")],
        Logits(model, ["start_logits", "end_logits"]),
        before,
        reference,
        [asked(q, [context]) for q, context in zip(samples.QUESTIONS, samples.CONTEXTS, strict=True)],
        {about: asked("Where is the key kept?", texts) for about, texts in edge_cases.items()},
        partial(samples.text_samples, _questions, "question"),
        before.changed(
            ["question", "context"], step="tasks.answers.Answers", no_answer_id=tokenizer.cls_token_id
        ),
    )


def _questions(question: str, texts: list[str]) -> list[dict[str, str]]:
    """The first text has the answer, which is put at the start, in the middle and at the end of a context."""
    contexts = (texts[:3], [texts[3], texts[0], texts[4]], [*texts[5:], texts[0]])
    return [{"question": question, "context": " ".join(context)} for context in contexts]


def _best(
    model: Any, tokenizer: Any, settings: dict[str, Any], question: str, context: str
) -> tuple[float, int, int]:
    """Find the best answer by trying every span of every window. It shares no code with the served step."""
    offsets = tokenizer(question, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    if len(offsets) > settings["max_question"]:
        question = question[: offsets[settings["max_question"] - 1][1]]
    windows = tokenizer(
        [question],
        [context],
        truncation="only_second",
        max_length=settings["max_length"],
        stride=settings["stride"],
        return_overflowing_tokens=True,
    )
    best = (0.0, 0, 0)
    for number, encoding in enumerate(windows.encodings):
        with torch.no_grad():
            answer = model(**{name: torch.tensor([windows[name][number]]) for name in settings["outputs"]})
        inside = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence == 1]
        masked = torch.tensor([token != tokenizer.cls_token_id for token in encoding.ids])
        masked[inside] = False
        first, last = (
            logits[0].masked_fill(masked, -torch.inf).softmax(0).tolist()
            for logits in (answer.start_logits, answer.end_logits)
        )
        for index, start in enumerate(inside):
            for end in inside[index : index + MAX_ANSWER_TOKENS]:
                if first[start] * last[end] > best[0]:
                    left, right = (encoding.word_to_chars(encoding.token_to_word(t), 1) for t in (start, end))
                    best = (first[start] * last[end], left[0], right[1])
    return best
