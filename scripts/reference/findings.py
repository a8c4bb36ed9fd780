"""The page of finding codes. For each code, it shows a failing example, the real finding and the fix."""

import difflib
import json
from collections.abc import Iterator
from pathlib import PurePosixPath

from reference.finding_data import ARCHIVE, CORES, ONNX_TEXT, REQUIRES, ROOT, Example, State, load_groups
from tritonbuild.checks.codes import CODES

_INTRODUCTION = f"""\
# Finding codes

`tritonbuild check` and `tb.check` report each problem in a model repository as a *finding*. A finding has a
location, a severity, a message, a *code* in square brackets, and a fix on the next line. The code identifies the
kind of problem. Codes stay the same between versions of tritonbuild while messages can change, so a script should
test the code.

- An **error** means that Triton will reject the model or return wrong results. `tritonbuild check` exits with
  status 1 if it finds an error.
- A **warning** means that the model loads, but may be slow or may fail on another server. Warnings only change the
  exit status with `--strict`.

Some codes can have either severity, depending on the cause.

```sh
tritonbuild check models --target 25.09       # Also check the models against a Triton release.
tritonbuild check models --ignore no-batcher  # Leave out the findings that have this code.
tritonbuild check models --json               # Print {{"findings": [...]}}, with a "code" in each finding.
```

In Python, `tb.check("models", ignore=["no-batcher"])` leaves out the same findings, and `finding.code` is the code.

This page has one failing example for every code, although many codes have several causes. Each finding below is
the real output of `tb.check` for its example, assuming a machine with {CORES} cores. Where a fix names a Python call
such as `tb.sign()`, the command line prints the equivalent command. The examples show only the relevant files, and
`<N bytes>` stands for data of that size. A fix that lists paths shows the files to add (`+`) and remove (`-`).
"""
_LANGUAGES = {".pbtxt": "protobuf", ".py": "py", ".json": "json"}


def page() -> str:
    groups = load_groups()
    contents = "\n".join(f"- [{title}](#{title.lower().replace(' ', '-')})" for title in groups)
    blocks = [_INTRODUCTION.rstrip(), contents]
    for title, examples in groups.items():
        blocks.append(f"## {title}")
        blocks += [block for example in examples for block in _section(example)]
    return "\n\n".join(blocks) + "\n"


def _section(example: Example) -> Iterator[str]:
    failing, fixed = example.failing, example.fixed
    findings = example.check(failing)
    edited = [name for name, text in failing.files.items() if fixed.files.get(name, text) != text]
    located = [finding.file for finding in findings if finding.line is not None]
    shown = dict.fromkeys([*example.show, *edited, *located])

    yield f"### {example.code}"
    yield f"{CODES[example.code]} {example.intro}".rstrip()
    if _listing(failing) != _listing(fixed) or not shown:
        yield f"The files in `{ARCHIVE if failing.path == ARCHIVE else ROOT}`:"
        yield _block("text", _listing(failing) or ["(none)"])
    for name in shown:
        yield _caption(name, failing.files[name])
        yield _block(_LANGUAGES.get(PurePosixPath(name).suffix, "text"), failing.files[name].splitlines())
    yield f"`{_call(failing)}` reports:"
    yield _block("text", [str(finding) for finding in findings])

    yield f"**Fix.** {example.note}" if example.note else "**Fix:**"
    changes = [_diff([_call(failing)], [_call(fixed)]), _diff(_listing(failing), _listing(fixed))]
    for name in edited:
        header = [f"--- {name}"] if len(shown) > 1 or any(changes) else []
        changes.append(header + _diff(failing.files[name].splitlines(), fixed.files[name].splitlines()))
    yield from (_block("diff", lines) for lines in changes if lines)


def _listing(state: State) -> list[str]:
    return [name + "  (no read permission)" * (name == state.unreadable) for name in sorted(state.files)]


def _caption(name: str, text: str) -> str:
    if text.startswith(ONNX_TEXT):
        return f"`{name}`, in ONNX's text format:"
    if name.endswith(".tar.gz"):
        return f"The main files in `{name}`:"
    if text.startswith(REQUIRES):
        return f"What the build recorded for version 1 in `{name}`:"
    return f"`{name}`:"


def _call(state: State) -> str:
    target = f", target={json.dumps(state.target)}" if state.target else ""
    return f"tb.check({json.dumps(state.path)}{target})"


def _diff(before: list[str], after: list[str]) -> list[str]:
    """The changed lines with one line of context, and without the headers of a unified diff."""
    lines = list(difflib.unified_diff(before, after, n=1, lineterm=""))[3:]
    return [" ..." if line.startswith("@@") else line for line in lines if line.strip()]


def _block(language: str, lines: list[str]) -> str:
    return "\n".join([f"```{language}", *(line.rstrip() for line in lines), "```"])
