"""Formats a comparison as text, or as Markdown for a pull request."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from tritonbuild.checks.findings import printable
from tritonbuild.host.files import human_size
from tritonbuild.parity.cases import counted
from tritonbuild.parity.differences import OutputDiff
from tritonbuild.project.diff.result import Answers, Change, ModelDiff, Speed

_HEADER = ("model", "status", "signature", "config", "source", "size", "answers")
_MAX_CHANGES, _MAX_FLIPS, _MAX_CHARACTERS = 12, 4, 120


def as_text(models: Sequence[ModelDiff]) -> str:
    rows = [_HEADER, *((printable(model.name), *_summary(model)) for model in models)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    details = [
        f"{printable(model.name)}\n{textwrap.indent(text, '  ')}"
        for model in models
        if (text := _details(model))
    ]
    return "\n\n".join([table, *details, _verdict(models)])


def as_markdown(old: str, new: str, models: Sequence[ModelDiff]) -> str:
    """Names, labels and values come from users, so they appear only as code, where no markup or mention applies."""
    rows = [_HEADER, ("---",) * len(_HEADER)]
    rows += [(_code(model.name).replace("|", "\\|"), *_summary(model)) for model in models]
    blocks = [f"**{_verdict(models)}** This compares {_code(old)} with {_code(new)}."]
    blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    for model in models:
        if text := _details(model):
            fence = _ticks(text, 3)
            blocks += [f"#### {_code(model.name)}", f"{fence}text\n{text}\n{fence}"]
    return "\n\n".join(blocks)


def _verdict(models: Sequence[ModelDiff]) -> str:
    changed = sum(model.status != "same" for model in models)
    if not changed:
        is_partial = any(model.answers and model.answers.not_compared for model in models)
        return (
            "Nothing differs in what could be compared. See the notes." if is_partial else "Nothing differs."
        )
    breaking = sum(model.breaking for model in models)
    verdict = f"{changed} of {counted(len(models), 'model')} {'differs' if changed == 1 else 'differ'}"
    return f"{verdict}, and {breaking} can break callers." if breaking else f"{verdict}."


def _summary(model: ModelDiff) -> tuple[str, ...]:
    status = f"{model.status} (BREAKING)" if model.breaking else model.status
    old, new = (human_size(size) if size is not None else "unknown" for size in model.size)
    if model.status in ("added", "removed"):
        return status, "-", "-", "-", new if model.status == "added" else old, "-"
    changes = [counted(len(own), "change") if own else "same" for own in (model.signature, model.config)]
    source = "unknown" if model.source is None else "changed" if model.source else "same"
    return (
        status,
        *changes,
        source,
        old if old == new else f"{old} -> {new}",
        _answers_in_short(model.answers),
    )


def _answers_in_short(answers: Answers | None) -> str:
    if answers is None:
        return "identical files"
    if not answers.requests:
        return "not compared"
    if answers.differing:
        return f"{answers.differing} of {answers.requests} differ"
    return f"{answers.requests} same{', see note' if answers.not_compared else ''}"


def _details(model: ModelDiff) -> str:
    rows = []
    for label, changes in (
        ("signature", model.signature),
        ("config", model.config),
        ("source", model.source or ()),
    ):
        # Breaking changes come first, so that they are never among those that are left out.
        first = sorted(changes, key=lambda change: not change.breaking)[:_MAX_CHANGES]
        rows += [(label, _change(change)) for change in first]
        rows += [(label, f"and {len(changes) - len(first)} more")] if len(changes) > len(first) else []
    rows += _answers(model.answers) if model.answers else ()
    rows += [("speed", _speed(speed)) for speed in model.speed]
    return "\n".join(f"{label:<9} {printable(text)}" for label, text in rows)


def _change(change: Change) -> str:
    old, new = (_shortened(text) for text in (change.old, change.new))
    if old and new:
        what = f"{old} -> {new}"
    elif new:
        what = f"added {new}"
    else:
        what = f"removed {old}" if old else "changed"
    return f"{'BREAKING: ' if change.breaking else ''}{change.about}: {what}"


def _answers(answers: Answers) -> Iterator[tuple[str, str]]:
    if answers.differing:
        yield (
            "answers",
            f"{answers.differing} of {counted(answers.requests, 'request')} differ ({answers.inputs})",
        )
    yield from (("failure", text) for text in answers.failures)
    for output in (own for own in answers.outputs if own.differing):
        yield "output", _output(output)
        if output.flips:
            flips = ", ".join(
                f"{flip.old} -> {flip.new} ({flip.count})" for flip in output.flips[:_MAX_FLIPS]
            )
            flips += ", ..." * (len(output.flips) > _MAX_FLIPS)
            yield "", f"  {counted(output.flipped, 'label')} flipped: {flips}"
        for case in output.worst:
            place = f" at {case.position}" if case.position not in ("", "[]") else ""
            yield "", f"  worst: {case.old} -> {case.new}{place} in {case.request}"
    yield from (("note", text) for text in answers.not_compared)


def _output(output: OutputDiff) -> str:
    measures = (
        ("largest difference {:.3g}", output.max_error),
        ("relative error {:.3g}", output.relative_error),
        ("cosine similarity {:.5f}", output.cosine),
    )
    figures = "".join(f", {text.format(value)}" for text, value in measures if value is not None)
    return f"{output.name}: {output.differing:,} of {counted(output.rows, 'row')} differ{figures}"


def _speed(speed: Speed) -> str:
    rates = " -> ".join(f"{rate:,.1f}" for rate in speed.throughput)
    latencies = " -> ".join(f"{latency:.2f}" for latency in speed.p50_ms)
    verdict = f"{speed.ratio:.2f}x" if speed.is_clear else f"{speed.ratio:.2f}x, within the noise"
    return f"{counted(speed.concurrency, 'caller')}: {rates} requests/s ({verdict}), median {latencies} ms"


def _shortened(text: str | None) -> str | None:
    return f"{text[:_MAX_CHARACTERS]}..." if text and len(text) > _MAX_CHARACTERS else text


def _code(text: str) -> str:
    ticks, padding = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{padding}{printable(text)}{padding}{ticks}"


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
