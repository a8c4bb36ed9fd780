"""The problems that `check` reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]
# The path to a field of a config, such as ("input", 0, "dims").
Field = tuple[str | int, ...]


@dataclass(frozen=True)
class Finding:
    """A problem that `check` found in a model repository, with its location and its fix.

    `str(finding)` returns two lines. The first has the location, severity, message and code, and the second
    has the fix.

    Attributes:
        severity: `"error"` if Triton will reject the model or return wrong results. `"warning"` if the model
            loads but may be slow, or may fail on another server.
        model: The name of the model, or None for a problem with the repository as a whole.
        file: The path of the affected file, relative to the repository. It can also be a folder, or a file that
            is missing.
        message: What is wrong. The wording can change between versions of tritonbuild.
        fix: The change that solves the problem.
        line: The line number in `file`, starting at 1, or None if the problem is not at one place in the file.
        column: The column number, starting at 1, or None if `line` is None.
        code: The kind of problem, such as `"unknown-field"`. Codes stay the same between versions of
            tritonbuild, so programs should test the code instead of the message.

    Examples:
        >>> from pathlib import Path
        >>> Path("other/ranker").mkdir(parents=True)
        >>> _ = Path("other/ranker/config.pbtxt").write_text('backend: "onnxruntime"')
        >>> [finding, *_] = tb.check("other", ignore="too-many-threads")
        >>> finding.severity, finding.model, finding.code
        ('error', 'ranker', 'no-version')
        >>> print(finding)
        ranker: error: The model has no version folder. [no-version]
            Create the folder '1' in the model's folder, and put the model's files in it.
    """

    severity: Severity
    model: str | None
    file: str
    message: str
    fix: str
    line: int | None = None
    column: int | None = None
    code: str = ""

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        code = f" [{self.code}]" if self.code else ""
        return printable(f"{place}: {self.severity}: {self.message}{code}") + f"\n    {printable(self.fix)}"


class Fault(NamedTuple):
    """A problem that a rule found in one model. `Model.finding` turns it into a `Finding`.

    `where` is the path to a config field, or a file's path within the model's folder. `position` is the line and
    column. For a config field it can be left out, and is then looked up in the parsed config.
    """

    code: str
    where: Field | str
    message: str
    fix: str
    severity: Severity = "error"
    position: tuple[int, int] | None = None


def quoted(names: Iterable[str]) -> str:
    """List the user's own names in a message, as in 'x', 'y'."""
    return ", ".join(f"'{name}'" for name in names)


def printable(text: str) -> str:
    """Escape control characters, which can reach a message through names in the repository."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
