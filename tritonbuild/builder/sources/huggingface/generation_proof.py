"""The gate for a generating model: its greedy tokens against those of transformers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

from tritonbuild._backends.generation.generator import Generator
from tritonbuild._backends.generation.preparing import model_class
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.loading import load_model
from tritonbuild.errors import ParityError
from tritonbuild.parity.cases import Case
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy, Tolerance
from tritonbuild.parity.precision import Precision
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
_TOKENS = "tokens"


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

    def ranks(self, prompt: str, tokens: list[int]) -> tuple[list[int], list[float]]:
        """The best token at each place given those before it, and how far the logit of this one is below."""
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
        best = logits.max(-1)
        return best.indices.tolist(), (best.values - logits[range(len(tokens)), tokens]).tolist()


def load_reference(snapshot: Snapshot, two_parts: bool) -> Reference:
    model = load_model(model_class(two_parts), snapshot)
    return Reference(model, transformers.AutoTokenizer.from_pretrained(snapshot.folder))


def prove(
    generator: Generator, reference: Reference, prompts: list[str], precision: Precision, top1: float | None
) -> Check:
    """All the prompts go as one batch, which shows too that they do not disturb each other."""
    rows = generator.rows(prompts, _GREEDY)
    generator.run(rows)
    if precision is Precision.FP32:
        pairs = [_greedy(reference, row.prompt, row.tokens, row.limit) for row in rows]
    else:
        pairs = [_one_by_one(reference, row.prompt, row.tokens) for row in rows]
    cases, answers = [case for case, _ in pairs], iter(tokens for _, tokens in pairs)
    judge = Judge(Policy(Tolerance(top1=top1), reduction=precision.reduction))
    outcome = judge.compare(lambda _: {_TOKENS: np.array(next(answers), np.int64)}, cases)
    if outcome.case is not None:
        row = rows[cases.index(outcome.case)]
        expected = reference.tokens(row.prompt, **{**_GREEDY, "max_new_tokens": row.limit})
        got, wanted = (reference.tokenizer.decode(own) for own in (row.tokens, expected))
        raise ParityError(f"it continues {row.prompt!r} with {got!r}, and transformers with {wanted!r}")
    unchecked = "it generated no token for any example"
    if precision is Precision.FP32:
        detail = f"its {outcome.compared} greedy tokens for {len(rows)} prompts are those of transformers"
        return outcome.check("parity", detail, unchecked)
    best = np.concatenate([case.outputs[_TOKENS] == tokens for case, tokens in pairs]).sum()
    detail = (
        f"of {outcome.compared} greedy tokens, {best / max(1, outcome.compared):.0%} are FP32's best, and "
        f"{outcome.require().outputs[0].top1:.0%} that or nearly"
    )
    return outcome.check("precision", detail, unchecked)


def _greedy(reference: Reference, prompt: str, ours: list[int], limit: int) -> tuple[Case, list[int]]:
    """Both sides' tokens. Where they part at a tie, what follows cannot be compared and is cut off."""
    theirs = reference.tokens(prompt, **{**_GREEDY, "max_new_tokens": limit})
    place = next((i for i, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), None)
    ties = [False] * len(theirs)
    if place is not None and all(
        reference.ranks(prompt, own[: place + 1])[1][-1] < _TIE for own in (ours, theirs)
    ):
        ours, theirs, ties = ours[: place + 1], theirs[: place + 1], [*ties[:place], True]
    return _case(prompt, theirs, ties), ours


def _one_by_one(reference: Reference, prompt: str, ours: list[int]) -> tuple[Case, list[int]]:
    """One other token changes all that follow, so each is judged given those before it."""
    best, gaps = reference.ranks(prompt, ours)
    return _case(prompt, best, [gap <= _NEARLY_AS_LIKELY for gap in gaps]), ours


def _case(prompt: str, tokens: list[int], ties: list[bool]) -> Case:
    slack = {_TOKENS: np.where(ties, np.inf, 0.0)}
    return Case(f"the prompt {prompt!r}", {}, {_TOKENS: np.array(tokens, np.int64)}, slack=slack)
