"""The syntax of `java.util.Properties`."""

import re
from collections.abc import Iterator, Mapping

from tritonbuild.errors import DeployError

_SPACE = " \t\f"
_ENTRY = re.compile(r"((?:[^\\=: \t\f]|\\.)*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u.{0,4}|.)", re.DOTALL)
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def parse(text: str, origin: str) -> dict[str, str]:
    found = {}
    for number, line in _logical_lines(text):
        entry = _ENTRY.fullmatch(line)
        assert entry is not None
        found[_unescaped(entry[1], origin, number)] = _unescaped(entry[2], origin, number)
    return found


def render(properties: Mapping[str, str]) -> str:
    """In ASCII, since Java reads the file as Latin-1."""
    return "".join(
        f"{_escaped(key, r'[ =:#!]')}={_escaped(value, r'^ ')}\n" for key, value in properties.items()
    )


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """An odd number of backslashes at a line's end joins the next line to it."""
    parts: list[str] = []
    for number, raw in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = raw.lstrip(_SPACE)
        if not parts and line[:1] in ("", "#", "!"):
            continue
        if (len(line) - len(line.rstrip("\\"))) % 2:
            parts += filter(None, [line[:-1]])
        else:
            yield number, "".join([*parts, line])
            parts = []


def _unescaped(text: str, origin: str, line: int) -> str:
    def character(match: re.Match[str]) -> str:
        if match[1][0] != "u":
            return _CONTROLS.get(match[1], match[1])
        if not re.fullmatch(r"u[0-9a-fA-F]{4}", match[1]):
            raise DeployError(
                f"{origin}, line {line}: \\u must have four hex digits after it. For a backslash, write two."
            )
        return chr(int(match[1][1:], 16))

    units = _ESCAPE.sub(character, text).encode("utf-16-le", "surrogatepass")
    return units.decode("utf-16-le", "surrogatepass")


def _escaped(text: str, special: str) -> str:
    def escape(match: re.Match[str]) -> str:
        if " " <= match[0] <= "~":
            return f"\\{match[0]}"
        digits = match[0].encode("utf-16-be", "surrogatepass").hex()
        return "".join(f"\\u{digits[start : start + 4]}" for start in range(0, len(digits), 4))

    return re.sub(rf"{special}|\\|[^ -~]", escape, text)
