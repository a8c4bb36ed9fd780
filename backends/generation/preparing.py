"""Converts a Hugging Face model into the folder that a `Generator` loads. Requires transformers and torch."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import transformers

from ..common.steps import SETTINGS_FILE, TOKENIZER_FILE
from .generator import WEIGHTS_FOLDER
from .parameters import NAMES

_LENGTHS = ("max_position_embeddings", "n_positions", "seq_length")
_LONGEST = 1 << 20
_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "int8": "int8"}


def converts(config: Any) -> bool:
    """Return whether CTranslate2 can convert this model architecture."""
    from ctranslate2.converters.transformers import _MODEL_LOADERS

    return type(config).__name__ in _MODEL_LOADERS


def describe(source: str, engine: str, precision: str, folder: Path) -> dict[str, Any]:
    """Write the tokenizer and the settings, but not the weights, and return the settings."""
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    try:
        generation = transformers.GenerationConfig.from_pretrained(source)
    except OSError:
        generation = transformers.GenerationConfig.from_model_config(config)
    encoder_decoder = bool(config.is_encoder_decoder)
    start = generation.decoder_start_token_id if encoder_decoder else generation.bos_token_id
    ends = generation.eos_token_id
    lengths = [getattr(config.get_text_config(), name, None) for name in _LENGTHS]
    overrides = generation.to_diff_dict()
    settings = {
        "engine": engine,
        "dtype": _TYPES[precision],
        "encoder_decoder": encoder_decoder,
        "context": next(filter(None, lengths), min(tokenizer.model_max_length, _LONGEST)),
        "start_ids": [] if start is None else [start],
        "end_ids": [] if ends is None else ends if isinstance(ends, list) else [ends],
        "defaults": {name: overrides[name] for name in NAMES if overrides.get(name) is not None},
    }
    folder.mkdir(parents=True, exist_ok=True)
    stored = {**json.loads(tokenizer.backend_tokenizer.to_str()), "padding": None, "truncation": None}
    (folder / TOKENIZER_FILE).write_bytes(json.dumps(stored, ensure_ascii=False).encode())
    (folder / SETTINGS_FILE).write_bytes(json.dumps(settings, indent=2).encode() + b"\n")
    return settings


def convert(source: str, settings: dict[str, Any], folder: Path) -> None:
    """Write the weights in the format of the engine and in the data type that the settings name."""
    weights = str(folder / WEIGHTS_FOLDER)
    if settings["engine"] == "ctranslate2":
        from .converting import Converter

        Converter(source, settings["dtype"] == "int8").convert(
            weights, quantization=settings["dtype"], force=True
        )
        return
    kind = model_class(settings["encoder_decoder"])
    kind.from_pretrained(source, dtype=settings["dtype"], trust_remote_code=False).save_pretrained(weights)


def model_class(is_encoder_decoder: bool) -> Any:
    return transformers.AutoModelForSeq2SeqLM if is_encoder_decoder else transformers.AutoModelForCausalLM
