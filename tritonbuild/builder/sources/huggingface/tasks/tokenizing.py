"""Converts a transformers tokenizer to tritonbuild's tokenizing step, and defines tasks that start with that step."""

import inspect
import json
from functools import partial
from typing import Any

import transformers

from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Task, Text
from tritonbuild.builder.sources.huggingface.tensors import encoded, tensor
from tritonbuild.builder.sources.steps import Step
from tritonbuild.errors import BuildError
from tritonbuild.parity.cases import Run
from tritonbuild.repository.signature import TensorSpec

_DEFAULT_MAX_LENGTH = 8192  # Used if neither the tokenizer nor the model specifies a limit.


def max_length_of(tokenizer: Any, model: Any) -> int:
    """The maximum number of tokens. It also depends on the model, since many tokenizers are saved without a limit.

    RoBERTa's position ids start after its padding index, so the positions up to that index cannot be used.
    """
    positions = getattr(model.config, "max_position_embeddings", None) or _DEFAULT_MAX_LENGTH
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    unused = 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]
    return min(tokenizer.model_max_length, positions - unused)


def tokenizing(tokenizer: Any, model: Any, inputs: list[str], max_length: int) -> Step:
    if not getattr(tokenizer, "is_fast", False):
        raise BuildError(
            f"The tokenizer {type(tokenizer).__name__} is not supported, because it is written in Python and the "
            "served model includes only the `tokenizers` library. Load the model in a spec (an `InferenceSpec`), "
            "and build that instead."
        )
    takes = inspect.signature(model.forward).parameters
    has_types = "token_type_ids" in tokenizer.model_input_names and "token_type_ids" in takes
    pad_id = next((i for i in (model.config.pad_token_id, tokenizer.pad_token_id) if i is not None), 0)
    settings = {
        "step": "tasks.text.Tokenize",
        "inputs": inputs,
        "outputs": ["input_ids", "attention_mask", *(["token_type_ids"] if has_types else [])],
        "max_length": max_length,
        "truncation_side": tokenizer.truncation_side,
        "pad_id": pad_id,
        "parameters": [],
    }
    # The stored padding and truncation settings are left over from the tokenizer's last call, and transformers does
    # not use them.
    stored = {**json.loads(tokenizer.backend_tokenizer.to_str()), "padding": None, "truncation": None}
    return Step(settings, ["tokenizers"], json.dumps(stored, ensure_ascii=False))


def text_pipeline(task: str, model: Any, snapshot: Snapshot) -> tuple[Any, Step]:
    """Return the transformers pipeline for a task, and the step that tokenizes as it does."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot.folder, trust_remote_code=False)
    tokenizer.model_max_length = max_length_of(tokenizer, model)
    # A decoder model uses the padding token to find the end of each row.
    if model.config.pad_token_id is None:
        model.config.pad_token_id = tokenizer.eos_token_id
    pipeline = transformers.pipeline(task, model, tokenizer=tokenizer, device="cpu")
    return pipeline, tokenizing(tokenizer, model, ["text"], tokenizer.model_max_length)


def text_task(
    outputs: list[TensorSpec], network: Any, before: Step, reference: Run, after: Step | None = None
) -> Task:
    """Create a task whose only input is "text"."""
    text = Text(before.settings["max_length"])
    examples = [{"text": encoded([own])} for own in samples.TEXTS]
    edge_cases = {
        about: {"text": encoded(texts)} for about, texts in samples.edge_case_texts(text.max_length).items()
    }
    inputs, texts = [tensor("text", "text")], partial(samples.text_samples, samples.single_texts)
    return Task(text, inputs, outputs, network, before, reference, examples, edge_cases, texts, after)
