"""The parity check for a text generation model, which compares its greedy tokens with those from transformers."""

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
from tritonbuild.parity.comparator import Comparator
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
_TIE = 1e-3  # Two logits this close are equal within FP32 rounding.
_NEARLY_AS_LIKELY = 0.5  # A log-probability gap: within a factor of 1.6 of the most likely token.
_TOKENS = "tokens"


@dataclass(frozen=True)
class Reference:
    """The source model, loaded with transformers in FP32."""

    model: Any
    tokenizer: Any

    def tokens(self, prompt: str, **options: Any) -> list[int]:
        ids = self.tokenizer(prompt, return_tensors="pt").input_ids
        made = self.model.generate(ids, attention_mask=torch.ones_like(ids), use_cache=True, **options)
        return made[0, 1 if self.model.config.is_encoder_decoder else ids.shape[1] :].tolist()

    def text(self, prompt: str) -> str:
        """Generate with the model's default settings, and with 20 new tokens if those set no length."""
        own = self.model.generation_config.to_diff_dict()
        length = {} if own.get("max_length") or own.get("max_new_tokens") else {"max_new_tokens": 20}
        lead = [] if self.model.config.is_encoder_decoder else self.tokenizer(prompt).input_ids
        before, after = (
            self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            for ids in (lead, [*lead, *self.tokens(prompt, **length)])
        )
        return after[len(before) :]

    def ranks(self, prompt: str, tokens: list[int]) -> tuple[list[int], list[float]]:
        """The most likely token at each position, and the gap between its logit and that of the given token."""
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


def load_reference(snapshot: Snapshot, is_encoder_decoder: bool) -> Reference:
    model = load_model(model_class(is_encoder_decoder), snapshot)
    return Reference(model, transformers.AutoTokenizer.from_pretrained(snapshot.folder))


def check_tokens(
    generator: Generator, reference: Reference, prompts: list[str], precision: Precision, top1: float | None
) -> Check:
    """Compare the generated tokens. All prompts run as one batch, which also checks that they are independent."""
    rows = generator.rows(prompts, _GREEDY)
    generator.run(rows)
    if precision is Precision.FP32:
        pairs = [_greedy(reference, row.prompt, row.tokens, row.limit) for row in rows]
    else:
        pairs = [_teacher_forced(reference, row.prompt, row.tokens) for row in rows]
    cases, generated = [case for case, _ in pairs], iter(tokens for _, tokens in pairs)
    comparator = Comparator(Policy(Tolerance(top1=top1), reduction=precision.reduction))
    outcome = comparator.compare(lambda _: {_TOKENS: np.array(next(generated), np.int64)}, cases)
    if outcome.case is not None:
        row = rows[cases.index(outcome.case)]
        expected = reference.tokens(row.prompt, **{**_GREEDY, "max_new_tokens": row.limit})
        got, wanted = (reference.tokenizer.decode(own) for own in (row.tokens, expected))
        raise ParityError(
            f"for the prompt {row.prompt!r} it generates {got!r}, but transformers generates {wanted!r}"
        )
    unchecked = "the model generated no tokens for any example"
    if precision is Precision.FP32:
        detail = f"{outcome.compared} greedy tokens for {len(rows)} prompts match those from transformers"
        return outcome.check("parity", detail, unchecked)
    best = np.concatenate([case.outputs[_TOKENS] == tokens for case, tokens in pairs]).sum()
    detail = (
        f"of {outcome.compared} greedy tokens, {best / max(1, outcome.compared):.0%} are the FP32 model's "
        f"most likely token, and {outcome.require().outputs[0].top1:.0%} are at least nearly as likely"
    )
    return outcome.check("precision", detail, unchecked)


def _greedy(reference: Reference, prompt: str, actual: list[int], limit: int) -> tuple[Case, list[int]]:
    """Return the expected and actual tokens. If they diverge at a tie, the rest cannot be compared and is dropped."""
    expected = reference.tokens(prompt, **{**_GREEDY, "max_new_tokens": limit})
    place = next(
        (i for i, pair in enumerate(zip(actual, expected, strict=False)) if pair[0] != pair[1]), None
    )
    ties = [False] * len(expected)
    if place is not None and all(
        reference.ranks(prompt, own[: place + 1])[1][-1] < _TIE for own in (actual, expected)
    ):
        actual, expected, ties = actual[: place + 1], expected[: place + 1], [*ties[:place], True]
    return _case(prompt, expected, ties), actual


def _teacher_forced(reference: Reference, prompt: str, actual: list[int]) -> tuple[Case, list[int]]:
    """Check each token given the ones before it, because one different token changes all that follow."""
    best, gaps = reference.ranks(prompt, actual)
    return _case(prompt, best, [gap <= _NEARLY_AS_LIKELY for gap in gaps]), actual


def _case(prompt: str, tokens: list[int], ties: list[bool]) -> Case:
    allowance = {_TOKENS: np.where(ties, np.inf, 0.0)}
    return Case(f"the prompt {prompt!r}", {}, {_TOKENS: np.array(tokens, np.int64)}, allowance=allowance)
