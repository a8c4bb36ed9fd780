"""A transformers tokenizer as our own tokenizing step, and a task that starts with it."""

import inspect
import json
from typing import Any

from tritonbuild.builder.sources.huggingface.tasks import samples
from tritonbuild.builder.sources.huggingface.tasks.base import Step, Task, Text
from tritonbuild.builder.sources.huggingface.tensors import encoded, tensor
from tritonbuild.errors import BuildError
from tritonbuild.parity.cases import Run
from tritonbuild.repository.signature import TensorSpec

_LONGEST = 8192  # Where neither the tokenizer nor the model names a limit.


def max_length_of(tokenizer: Any, model: Any) -> int:
    """Many tokenizers are saved without a limit. RoBERTa's positions start after its padding's."""
    positions = getattr(model.config, "max_position_embeddings", None) or _LONGEST
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    unused = 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]
    return min(tokenizer.model_max_length, positions - unused)


def tokenizing(tokenizer: Any, model: Any, inputs: list[str], max_length: int) -> Step:
    if not getattr(tokenizer, "is_fast", False):
        raise BuildError(
            f"{type(tokenizer).__name__} is written in Python, and the server has only the `tokenizers` library. "
            "Serve this model in a spec."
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
    # The file's own padding and truncation are whatever its last call left, and are not what the library uses.
    stored = {**json.loads(tokenizer.backend_tokenizer.to_str()), "padding": None, "truncation": None}
    return Step(settings, ["tokenizers"], json.dumps(stored, ensure_ascii=False))


def text_task(
    outputs: list[TensorSpec], network: Any, before: Step, reference: Run, after: Step | None = None
) -> Task:
    """A task whose one input is "text"."""
    text = Text(before.settings["max_length"])
    examples = [{"text": encoded([own])} for own in samples.TEXTS]
    edges = {about: {"text": encoded(odd)} for about, odd in samples.odd_texts(text.max_length).items()}
    return Task(text, [tensor("text", "text")], outputs, network, before, reference, examples, edges, after)
