"""What a check reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]
# The way to a field of a config, such as ("input", 0, "dims").
Field = tuple[str | int, ...]


@dataclass(frozen=True)
class Finding:
    """One fault.

    Attributes:
        severity: An "error" means that Triton will refuse the model or answer wrongly. With a "warning" it works.
        model: None for a fault of the repository as a whole.
        file: Its path within the repository. It may be a folder, or a file that is missing.
        line: From 1, as is `column`. None where the fault has no one place in the file.
        code: The kind of fault, such as "unknown-field". It stays the same when messages are reworded.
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
        text = f"{place}: {self.severity}: {self.message}"
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) + f"\n    {self.fix}"


class Fault(NamedTuple):
    """What a rule finds in one model. `where` is a field of its config, or a path within its folder."""

    code: str
    where: Field | str
    message: str
    fix: str
    severity: Severity = "error"
    position: tuple[int, int] | None = None
