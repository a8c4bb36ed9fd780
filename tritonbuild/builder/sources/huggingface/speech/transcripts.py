"""The parity check for a speech model, which compares its transcripts with those from transformers."""

import difflib
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tritonbuild._backends.speech.audio import AudioFile
from tritonbuild._backends.speech.recognizer import INPUT, OUTPUT, Recognizer
from tritonbuild.builder.artifact import Expectation
from tritonbuild.builder.examples import match_examples
from tritonbuild.builder.settings import Checking
from tritonbuild.builder.sources.huggingface.loading import trying_example
from tritonbuild.builder.sources.huggingface.speech import samples
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, tensor
from tritonbuild.errors import ParityError
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.parity.cases import Case, Origin, counted
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Policy
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Check, OutputParity

logger = logging.getLogger(__name__)

INPUTS, OUTPUTS = (tensor(INPUT, "bytes"),), (tensor(OUTPUT, "text"),)
# Thai, Japanese and Chinese have no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]*[^\W{_UNSPACED}]")
_SILENT = "transformers found no words in any of the audio"


@dataclass(frozen=True)
class Verdict:
    check: Check
    expectation: Expectation
    outputs: tuple[OutputParity, ...] = ()


class Transcripts:
    """What transformers hears in the examples and in the edge cases.

    `reference` transcribes mono samples at `rate`.
    """

    def __init__(self, reference: Callable[[Any], str], rate: int, checking: Checking) -> None:
        self._reference, self._rate, self._has_own_examples = reference, rate, checking.examples is not None
        self._policy = Policy(checking.tolerance, "FP32", {OUTPUT: "text"})
        self._policy.check([OUTPUT])
        calls = match_examples(checking.examples, INPUTS) or [{INPUT: encoded([samples.example()])}]
        logger.info("Transcribing the examples with transformers")
        self._examples = [self._example(number, call) for number, call in enumerate(calls, 1)]
        probes = {about: {INPUT: encoded([file])} for about, file in samples.edge_cases().items()}
        self._probes = [
            Case(about, call, self._source(call), Origin.RESAMPLED) for about, call in probes.items()
        ]

    def compare(self, recognizer: Recognizer, precision: Precision, description: str) -> Verdict:
        """Require equal text, unless the precision is reduced or the user has allowed some words to differ."""
        logger.info("Comparing the transcripts with those from transformers")
        comparator = Comparator(self._policy)
        expectation = Expectation(self._source, comparator, self._examples, self._probes)
        least = self._policy.given(OUTPUT).top1
        if least is None and precision.reduction:
            least = precision.reduction.limits.top1
        if least is not None:
            # A word may also change with the processor, so no text is stored.
            comparator.unstable.add(OUTPUT)
            return Verdict(self._measure(recognizer, least, precision, description), expectation)
        cases = [*self._examples, *self._probes]
        outcome = comparator.compare(lambda call: recognizer(call, {}), cases)
        if outcome.failure:
            raise ParityError(
                f"The model built for {description} does not match transformers: {outcome.failure}. Rounding can "
                "change a word that the model is unsure of. To require only 99% of the words to agree, use "
                "`tb.Tolerance(top1=0.99)`. Otherwise, load the model in an `InferenceSpec` and build that."
            ) from outcome.cause
        if not any(_words(case.outputs) for case in cases):
            return Verdict(Check("parity", "skipped", _SILENT, 0), expectation)
        detail = (
            f"the transcripts equal those from transformers on {counted(len(self._examples), 'example')} and on "
            f"these edge cases: {', '.join(case.about for case in self._probes)}"
        )
        return Verdict(outcome.check("parity", detail), expectation, outcome.outputs)

    def _measure(self, recognizer: Recognizer, least: float, precision: Precision, description: str) -> Check:
        """Count the words that differ. The built-in speech is English, so the user's own examples replace it."""
        name = "precision" if precision.reduction else "parity"
        cases = self._examples if self._has_own_examples else [*self._examples, *self._probes]
        pairs = [(_words(case.outputs), _words(recognizer(case.inputs, {}))) for case in cases]
        total = sum(len(expected) for expected, _ in pairs)
        if not total:
            return Check(name, "skipped", _SILENT, 0)
        agreement = max(0.0, 1 - sum(_differences(*pair) for pair in pairs) / total)
        detail = (
            f"{agreement:.1%} of {counted(total, 'word')} agree with the FP32 transcripts from transformers"
        )
        if agreement < least:
            full = (
                ' To keep the full precision, use `tb.build(precision="fp32")`.'
                if precision.reduction
                else ""
            )
            raise ParityError(
                f"In {precision.family.name}, {description} is not accurate enough: {detail}, but {least:.1%} are "
                f"required.{full} If the difference is acceptable, allow it with `tb.Tolerance(top1=...)`."
            )
        return Check(name, "passed", detail, total)

    def _example(self, number: int, call: Tensors) -> Case:
        with trying_example(number):
            for index, data in enumerate(call[INPUT].flat):
                AudioFile(data, index).samples(self._rate)
            return Case(f"example {number}", call, self._source(call))

    def _source(self, call: Tensors) -> Tensors:
        with quiet_logging():
            texts = [self._reference(samples.waveform(data, self._rate)) for data in call[INPUT].flat]
        return {OUTPUT: encoded([text.strip() for text in texts])}


def _words(outputs: Tensors) -> list[str]:
    """Split transcripts into words, without letter case or the punctuation that follows a word."""
    return _WORD.findall(" ".join(decoded(outputs[OUTPUT])).lower())


def _differences(expected: list[str], actual: list[str]) -> int:
    """Count the words that were replaced, dropped or added."""
    edits = difflib.SequenceMatcher(None, expected, actual, autojunk=False).get_opcodes()
    return sum(max(end - start, to - since) for kind, start, end, since, to in edits if kind != "equal")
