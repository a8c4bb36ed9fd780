"""Reading config.pbtxt as Triton's C++ parser does.

protobuf's Python parser accepts other texts than that one, stops at the first fault, and does not say where
each field is.
"""

import codecs
import difflib
import re
from dataclasses import dataclass, field
from typing import Any

from tritonclient.grpc import model_config_pb2 as schema

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig

MAX_BYTES, MAX_DEPTH = 1 << 20, 32
_MAX_FAULTS = 50

_TOKEN = re.compile(
    rb"""(?:[ \t\r\n\v\f]+|\#[^\n\0]*)*
    (?: (?P<word>[A-Za-z_]\w*) | (?P<number>\.?\d(?:[eE][+-]\d|[\w.])*)
      | (?P<text>"(?:[^"\\\n\0]|\\.)*"|'(?:[^'\\\n\0]|\\.)*') | (?P<end>\Z) | (?P<sign>[\s\S]) )""",
    re.VERBOSE,
)
_INTEGER = re.compile(rb"0[xX][0-9a-fA-F]+|0[0-7]*|[1-9]\d{0,30}")
_FLOAT = re.compile(rb"(?i)((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?f?|inf|infinity|nan")
_ESCAPE = re.compile(
    rb"""\\(?:([0-7]{1,3}|x[0-9a-fA-F]{1,2}|[abfnrtv\\'"])|u(\w{4})|U(\w{8})|(.))""", re.DOTALL
)
_TRUTHS = dict.fromkeys((b"true", b"True", b"t", b"1"), True)
_TRUTHS |= dict.fromkeys((b"false", b"False", b"f", b"0"), False)
_CLOSING = {b"{": b"}", b"<": b">"}
# What people type, or their editors put in, that is not this format.
_STRANGERS = [
    (rb"\xef\xbb\xbf", "a byte-order mark", "Save the file as UTF-8 without one."),
    (rb"\xff\xfe|\xfe\xff|\0", "UTF-16 text", "Save the file as UTF-8."),
    (rb"\xe2\x80[\x98\x99\x9c\x9d]", "a curly quote", "Type a straight one."),
    (rb"\xc2\xa0|\xe2\x80[\x80-\x8b]|\xe3\x80\x80", "a space that is not a plain one", "Type a plain space."),
    (rb"\$\{[^}\n]*\}|\{\{[^}\n]*\}\}", "a placeholder that was never filled in", "Put its value there."),
    (rb"//|/\*", "a comment in C's form", "Start comments with #."),
    (rb"=", "an equals sign", "Write `field: value`."),
    (rb"<{7}|>{7}", "the marks of a merge conflict", "Resolve it."),
    (rb"""["'][^\n]*""", "a quote that is not closed on its line", "Close it."),
]


@dataclass
class Parsed:
    """`config` is None after a fault of syntax. After a bad field it holds all the others."""

    config: ModelConfig | None
    positions: dict[Field, tuple[int, int]] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    unread: set[Field] = field(default_factory=set)


class _Stop(Exception):
    pass


def parse_config(data: bytes) -> Parsed:
    if len(data) > MAX_BYTES:
        message = f"The config is over {MAX_BYTES >> 20} MB, too large to check."
        return Parsed(None, faults=[Fault("config-too-large", CONFIG_FILE, message, "Move data to a file.")])
    parser = _Parser(data)
    try:
        parser.fields(parser.result.config, (), b"")
    except _Stop:
        parser.result.config = None
    return parser.result


class _Parser:
    def __init__(self, data: bytes) -> None:
        self.result = Parsed(schema.ModelConfig())
        self._data = data
        self._line, self._counted, self._line_start = 1, 0, 0
        self._start = self._end = 0
        self._advance()

    def fields(self, message: Any, path: Field, closing: bytes, depth: int = 0) -> None:
        """`message` is None inside a field that is unknown, whose content is only skipped."""
        opened = self.result.positions.get(path)
        while not self._take(closing):
            if self._kind == "end" and opened:
                problem = f"The bracket of '{_name(path)}' is never closed."
                self._stop("unclosed-bracket", problem, f"Add a '{closing.decode()}'.", opened)
            if self._kind != "word":
                self._unexpected("a field's name")
            self._field(message, path, depth)
            self._take(b",") or self._take(b";")

    def _field(self, message: Any, parent: Field, depth: int) -> None:
        name, position = self._text.decode(), self._position()
        described = message.DESCRIPTOR.fields_by_name.get(name) if message is not None else None
        if described is None and message is not None:
            self._unknown(name, message.DESCRIPTOR, parent, position)
        path = (*parent, name)
        self.result.positions.setdefault(path, position)
        self._advance()
        value = None if described is None else getattr(message, name)
        repeated = described is None or hasattr(value, "clear") or hasattr(value, "extend")
        if not self._take(b":") and described is not None and described.message_type is None:
            self._unexpected(f"':' after '{name}'")
        if described is not None and not repeated:
            self._check_single(message, described, position)
        if self._text == b"[" and not repeated:
            self._stop(
                "syntax-error", f"'{name}' takes one value, not a list.", "Remove the square brackets."
            )
        if not self._take(b"["):
            self._value(message, described, repeated, path, depth)
            return
        more = not self._take(b"]")
        while more:
            self._value(message, described, repeated, path, depth)
            more = self._take(b",")
            if not more and not self._take(b"]"):
                self._unexpected(f"',' or ']' in the list '{name}'")
            if more and self._text == b"]":
                self._stop("trailing-comma", f"The list '{name}' ends with a comma.", "Remove it.")

    def _value(self, message: Any, described: Any, repeated: bool, path: Field, depth: int) -> None:
        target: Any = getattr(message, described.name) if described is not None else None
        if described is None or described.message_type is not None:
            if described is None and self._text not in _CLOSING:
                self._scalar_token()
            else:
                self._message(target, described, repeated, path, depth + 1)
            return
        position = self._position()
        kind, text = self._scalar_token()
        try:
            value = _convert(described, kind, text)
            target.append(value) if repeated else setattr(message, described.name, value)
        except (ValueError, TypeError, KeyError):
            self.result.unread.add(path)
            self._fault("invalid-value", *_bad_value(described, text.decode(errors="replace")), position)

    def _message(self, target: Any, described: Any, repeated: bool, path: Field, depth: int) -> None:
        if depth > MAX_DEPTH:
            message = f"The config is nested over {MAX_DEPTH} levels deep."
            self._stop("config-too-deep", message, "No field of a config is. Remove that part.")
        if (closing := _CLOSING.get(self._text)) is None or self._data.startswith(b"{{", self._start):
            self._unexpected(f"'{{' to open '{_name(path)}'")
        is_map = described is not None and described.message_type.GetOptions().map_entry
        if described is not None and repeated:
            path = (*path, len(target))
            self.result.positions[path] = self._position()
        self._advance()
        if not is_map:
            inner = None if described is None else target.add() if repeated else target
            if inner is not None:
                inner.SetInParent()
            self.fields(inner, path, closing or b"", depth)
            return
        entry = target.GetEntryClass()()
        self.fields(entry, path, closing or b"", depth)
        self.result.positions[(*path[:-1], f"[{entry.key}]")] = self.result.positions.pop(path)
        if isinstance(entry.value, str):
            target[entry.key] = entry.value
        else:
            target[entry.key].CopyFrom(entry.value)

    def _scalar_token(self) -> tuple[str, bytes]:
        sign = b"-" if self._take(b"-") else b""
        kind, text = self._kind, self._text
        if kind not in ("word", "number", "text"):
            self._unexpected("a value")
        self._advance()
        while kind == self._kind == "text":  # Neighbouring strings are one.
            text = text[:-1] + self._text[1:]
            self._advance()
        return kind, sign + text

    def _check_single(self, message: Any, described: Any, position: tuple[int, int]) -> None:
        name, group = described.name, described.containing_oneof
        other = message.WhichOneof(group.name) if group else None
        if other not in (None, name):
            problem = f"'{name}' and '{other}' exclude each other."
            self._fault("conflicting-fields", problem, "Keep one of the two.", position)
        elif other or (message.HasField(name) if described.message_type else getattr(message, name)):
            self._fault("duplicate-field", f"'{name}' is given twice.", "Keep one.", position)

    def _unknown(self, name: str, descriptor: Any, parent: Field, position: tuple[int, int]) -> None:
        known = list(descriptor.fields_by_name)
        close = difflib.get_close_matches(name.lower(), known, 1)
        fix = f"Did you mean '{close[0]}'?" if close else f"Its fields are: {', '.join(known)}."
        if parent and not close and name in schema.ModelConfig.DESCRIPTOR.fields_by_name:
            fix = f"It belongs at the top level. Is a bracket of '{_name(parent)}' still open?"
        owner = f"'{_name(parent)}'" if parent else "A config"
        self._fault("unknown-field", f'{owner} has no field named "{name}".', fix, position)

    def _unexpected(self, wanted: str) -> None:
        for pattern, what, fix in _STRANGERS if self._kind == "sign" else ():
            if re.compile(pattern).match(self._data, self._start):
                self._stop("stray-character", f"Triton cannot read {what}.", fix)
        end = max(self._end, self._start + 4) if self._text >= b"\x80" else self._end  # A whole character.
        text = self._data[self._start : end].decode(errors="replace")
        found = "the end of the file" if self._kind == "end" else repr(text[:30])
        fix = "Write fields as `name: value` or `name { ... }`, and close every bracket."
        self._stop("syntax-error", f"Expected {wanted}, and found {found}.", fix)

    def _stop(self, code: str, message: str, fix: str, position: tuple[int, int] | None = None) -> None:
        self._fault(code, message, fix, position or self._position())
        raise _Stop

    def _fault(self, code: str, message: str, fix: str, position: tuple[int, int]) -> None:
        self.result.faults.append(Fault(code, CONFIG_FILE, message, fix, "error", position))
        if len(self.result.faults) >= _MAX_FAULTS:
            raise _Stop

    def _take(self, text: bytes) -> bool:
        found = self._text == text
        if found and text:
            self._advance()
        return found

    def _advance(self) -> None:
        match = _TOKEN.match(self._data, self._end)
        assert match is not None and match.lastgroup is not None
        self._kind, self._text = match.lastgroup, match[match.lastgroup]
        self._start, self._end = match.span(match.lastgroup)

    def _position(self) -> tuple[int, int]:
        """Counted on from the last one, so that a long file takes linear time."""
        if newlines := self._data.count(b"\n", self._counted, self._start):
            self._line += newlines
            self._line_start = self._data.rindex(b"\n", self._counted, self._start) + 1
        self._counted = self._start
        return self._line, self._start - self._line_start + 1


def _convert(described: Any, kind: str, text: bytes) -> Any:
    """Raises `ValueError` or `KeyError`. protobuf itself checks an integer's range."""
    digits, sign = text.removeprefix(b"-"), -1 if text.startswith(b"-") else 1
    if described.type == described.TYPE_STRING:
        if kind != "text" or sign < 0:
            raise ValueError
        return _ESCAPE.sub(_unescape, text[1:-1]).decode(errors="replace")
    if described.type == described.TYPE_BOOL:
        return _TRUTHS[text]
    if described.enum_type is not None and kind == "word":
        return described.enum_type.values_by_name[text.decode()].number
    if described.type in (described.TYPE_FLOAT, described.TYPE_DOUBLE):
        if not _FLOAT.fullmatch(digits):
            raise ValueError
        return sign * float(digits if kind == "word" else digits.rstrip(b"fF"))
    if not _INTEGER.fullmatch(digits):
        raise ValueError
    return sign * int(digits, 16 if digits[:2] in (b"0x", b"0X") else 8 if digits[:1] == b"0" else 10)


def _unescape(match: re.Match[bytes]) -> bytes:
    if match[1]:
        is_short_hex = match[1][:1] == b"x" and len(match[1]) == 2
        escape = b"\\x0" + match[1][1:] if is_short_hex else match[0]
        return codecs.decode(escape, "unicode_escape").encode("latin-1")
    if match[4] and match[4] != b"?":
        raise ValueError
    return match[4] or chr(int(match[2] or match[3], 16)).encode(errors="replace")


def _bad_value(described: Any, text: str) -> tuple[str, str]:
    message = f"{text[:40]} is not a value of '{described.name}'."
    if described.enum_type is not None:
        names = list(described.enum_type.values_by_name)
        bare = text.strip("\"'").upper().replace("FLOAT", "FP").replace("BYTES", "STRING")
        close = [name for name in names if name.endswith(f"_{bare}")]
        close = close or difflib.get_close_matches(bare, names, 1)
        return message, f"Did you mean {close[0]}?" if close else f"It takes: {', '.join(names)}."
    if described.type == described.TYPE_STRING:
        return message, "Put text in quotes, and double each backslash in it."
    if described.type == described.TYPE_BOOL:
        return message, "Write true or false."
    return message, "Write a number without quotes. Counts and sizes are whole, and some cannot be negative."


def _name(path: Field) -> str:
    return next(str(part) for part in reversed(path) if isinstance(part, str))
