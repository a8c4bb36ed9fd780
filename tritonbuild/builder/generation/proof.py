"""The gate for a generating model: its greedy tokens against those of transformers."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers

from tritonbuild._backends.tasks.generation.generator import Generator
from tritonbuild.builder.huggingface.hub import Snapshot
from tritonbuild.builder.huggingface.task import load_model
from tritonbuild.errors import ParityError
from tritonbuild.repository.report import Check

PROMPTS = [
    "The quickest way to the station is",
    "translate English to German: The house is wonderful.",
    "Hello",
    "summarize: The parcel from Lisbon reached Maria two weeks late, and the carrier never said why.",
    "Москва — это",
]
_GREEDY = {"do_sample": False, "num_beams": 1, "max_new_tokens": 24}
_TIE = 1e-3  # Between two logits, which is within FP32's rounding.
_NEARLY_AS_LIKELY = 0.5  # In log-probability: within a factor of 1.6 of the best.
_TOP1 = {"fp16": 0.99, "int8": 0.9}


@dataclass(frozen=True)
class Reference:
    """The model in transformers, in FP32."""

    model: Any
    tokenizer: Any

    def tokens(self, prompt: str, **options: Any) -> list[int]:
        ids = self.tokenizer(prompt, return_tensors="pt").input_ids
        made = self.model.generate(ids, attention_mask=torch.ones_like(ids), use_cache=True, **options)
        return made[0, 1 if self.model.config.is_encoder_decoder else ids.shape[1] :].tolist()

    def text(self, prompt: str) -> str:
        """With the model's own defaults, and the 20 new tokens that it gets where it names no length."""
        own = self.model.generation_config.to_diff_dict()
        length = {} if own.get("max_length") or own.get("max_new_tokens") else {"max_new_tokens": 20}
        lead = [] if self.model.config.is_encoder_decoder else self.tokenizer(prompt).input_ids
        before, after = (
            self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            for ids in (lead, [*lead, *self.tokens(prompt, **length)])
        )
        return after[len(before) :]

    def shortfalls(self, prompt: str, tokens: list[int]) -> list[float]:
        """How far each token's logit is below the best, given the tokens before it."""
        ids = self.tokenizer(prompt).input_ids
        with torch.no_grad():
            if self.model.config.is_encoder_decoder:
                start = self.model.generation_config.decoder_start_token_id
                logits = self.model(
                    torch.tensor([ids]), decoder_input_ids=torch.tensor([[start, *tokens]])
                ).logits
            else:
                logits = self.model(torch.tensor([[*ids, *tokens]])).logits
        logits = logits[0, -len(tokens) - 1 : -1]
        return (logits.max(-1).values - logits[range(len(tokens)), tokens]).tolist()


def load_reference(snapshot: Snapshot, two_parts: bool) -> Reference:
    kind = transformers.AutoModelForSeq2SeqLM if two_parts else transformers.AutoModelForCausalLM
    return Reference(load_model(kind, snapshot), transformers.AutoTokenizer.from_pretrained(snapshot.folder))


def prove(
    generator: Generator, reference: Reference, prompts: list[str], precision: str, top1: float | None
) -> Check:
    """All the prompts go as one batch, which shows too that they do not disturb each other."""
    rows = generator.rows(prompts, _GREEDY)
    generator.run(rows)
    count = sum(len(row.tokens) for row in rows)
    if precision == "fp32":
        for row in rows:
            expected = reference.tokens(row.prompt, **{**_GREEDY, "max_new_tokens": row.limit})
            if expected != row.tokens and not _parts_at_a_tie(reference, row.prompt, row.tokens, expected):
                got, wanted = (reference.tokenizer.decode(own) for own in (row.tokens, expected))
                raise ParityError(
                    f"it continues {row.prompt!r} with {got!r}, and transformers with {wanted!r}"
                )
        return Check(
            "parity", "passed", f"its {count} greedy tokens for {len(rows)} prompts are those of transformers"
        )
    # One other token changes all that follow, so each is judged given those before it.
    gaps = [gap for row in rows for gap in reference.shortfalls(row.prompt, row.tokens)]
    share, limit = (
        sum(gap <= _NEARLY_AS_LIKELY for gap in gaps) / count,
        _TOP1[precision] if top1 is None else top1,
    )
    if share < limit:
        raise ParityError(
            f"only {share:.0%} of its tokens are the source's best or nearly, and the limit is top1={limit:g}"
        )
    best = sum(gap == 0 for gap in gaps) / count
    return Check(
        "precision",
        "passed",
        f"of {count} greedy tokens, {best:.0%} are FP32's best, and {share:.0%} that or nearly",
    )


def _parts_at_a_tie(reference: Reference, prompt: str, ours: list[int], theirs: list[int]) -> bool:
    place = next(
        (index for index, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), None
    )
    return place is not None and all(
        reference.shortfalls(prompt, own[: place + 1])[-1] < _TIE for own in (ours, theirs)
    )
