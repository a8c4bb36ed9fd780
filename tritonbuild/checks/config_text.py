"""A parser for config.pbtxt that accepts the same text as Triton's C++ parser.

protobuf's Python parser is not used, because it accepts a slightly different syntax, stops at the first error, and
does not record the position of each field.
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
_GENERAL_SYNTAX_FIX = (
    "Write each field as `name: value` or `name { ... }`, and make sure that the brackets match."
)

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
_BOOLEANS = dict.fromkeys((b"true", b"True", b"t", b"1"), True)
_BOOLEANS |= dict.fromkeys((b"false", b"False", b"f", b"0"), False)
_CLOSING = {b"{": b"}", b"<": b">"}
# Text that people type, or that editors insert, but that Triton cannot parse: its pattern, its name and its fix.
_COMMON_MISTAKES = [
    (rb"\xef\xbb\xbf", "a byte-order mark (BOM)", "Save the file as UTF-8 without a BOM."),
    (rb"\xff\xfe|\xfe\xff|\0", "UTF-16 text", "Save the file as UTF-8."),
    (rb"\xe2\x80[\x98\x99\x9c\x9d]", "a curly quote", 'Replace it with a straight quote (").'),
    (
        rb"\xc2\xa0|\xe2\x80[\x80-\x8b]|\xe3\x80\x80",
        "a special Unicode space, such as a non-breaking space",
        "Replace it with a plain space.",
    ),
    (
        rb"\$\{[^}\n]*\}|\{\{[^}\n]*\}\}",
        "a template placeholder that was never filled in",
        "Replace the placeholder with its value.",
    ),
    (rb"//|/\*", "a C-style comment", "Start each comment line with `#`."),
    (rb"=", "an equals sign", "Replace `=` with `:`, as in `max_batch_size: 8`."),
    (rb"<{7}|>{7}", "a merge conflict marker", "Resolve the merge conflict, and remove its marker lines."),
    (
        rb"""["'][^\n]*""",
        "a string that is not closed on its line",
        "Add the closing quote on the same line.",
    ),
]


@dataclass
class Parsed:
    """The result of parsing a config.

    Attributes:
        config: None after a syntax error. After an unknown field or an invalid value, it has all other fields.
        positions: The line and column of each field. A map's entry has its key in the path, as "[key]".
        faults: The errors that the parser found.
        unread: The fields whose values were invalid.
        misspelled: The fields that unknown fields were probably meant to be.
    """

    config: ModelConfig | None
    positions: dict[Field, tuple[int, int]] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    unread: set[Field] = field(default_factory=set)
    misspelled: set[Field] = field(default_factory=set)

    def is_lost(self, path: Field) -> bool:
        """Whether the config tries to set this field, but its name or its value has an error."""
        return path in self.unread or (path in self.misspelled and path not in self.positions)


class _Stop(Exception):
    """Ends the parsing after a syntax error, or after too many other errors."""


def parse_config(data: bytes) -> Parsed:
    if len(data) > MAX_BYTES:
        message = f"The config is larger than {MAX_BYTES >> 20} MB, which is too large to check."
        fix = "Move large data, such as long parameter values, to separate files in the model's folder."
        return Parsed(None, faults=[Fault("config-too-large", CONFIG_FILE, message, fix)])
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
        """Parse fields up to `closing`. Inside an unknown field, `message` is None and the content is skipped."""
        opened = self.result.positions.get(path)
        while not self._take(closing):
            if self._kind == "end" and opened:
                problem = f"The bracket that opens `{_name(path)}` is never closed."
                fix = f"Add `{closing.decode()}` after the last field of `{_name(path)}`."
                self._stop("unclosed-bracket", problem, fix, opened)
            if self._kind != "word":
                self._unexpected("a field name")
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
            self._unexpected(f"`:` after `{name}`", f"Add a colon after the field name: `{name}:`.")
        if described is not None and not repeated:
            self._check_single(message, described, position)
        if self._text == b"[" and not repeated:
            problem = f"The field `{name}` accepts one value, but it has a list."
            self._stop("syntax-error", problem, "Remove the square brackets, and keep one value.")
        if not self._take(b"["):
            self._value(message, described, repeated, path, depth)
            return
        more = not self._take(b"]")
        while more:
            self._value(message, described, repeated, path, depth)
            more = self._take(b",")
            if not more and not self._take(b"]"):
                fix = "Put a comma between the items of the list, and end it with `]`."
                self._unexpected(f"`,` or `]` in the list `{name}`", fix)
            if more and self._text == b"]":
                problem = f"The list `{name}` ends with a comma, which Triton does not accept."
                self._stop("trailing-comma", problem, "Remove the comma before `]`.")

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
            written = text.decode(errors="replace")
            problem = f"The field `{described.name}` has the invalid value {written[:40]}."
            self._fault("invalid-value", problem, _value_fix(described, written), position)

    def _message(self, target: Any, described: Any, repeated: bool, path: Field, depth: int) -> None:
        if depth > MAX_DEPTH:
            message = f"The config is nested more than {MAX_DEPTH} levels deep, which no valid config is."
            self._stop("config-too-deep", message, f"Remove `{path[0]}` and everything nested in it.")
        if (closing := _CLOSING.get(self._text)) is None or self._data.startswith(b"{{", self._start):
            name = _name(path)
            self._unexpected(
                f"`{{` after `{name}`", f"Put the fields of `{name}` in braces: `{name} {{ ... }}`."
            )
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
        while kind == self._kind == "text":  # Adjacent strings are concatenated.
            text = text[:-1] + self._text[1:]
            self._advance()
        return kind, sign + text

    def _check_single(self, message: Any, described: Any, position: tuple[int, int]) -> None:
        name, group = described.name, described.containing_oneof
        other = message.WhichOneof(group.name) if group else None
        if other not in (None, name):
            problem = f"The fields `{name}` and `{other}` cannot be used together."
            self._fault("conflicting-fields", problem, f"Remove either `{name}` or `{other}`.", position)
        elif other or (message.HasField(name) if described.message_type else getattr(message, name)):
            problem = f"The field `{name}` is set more than once."
            self._fault("duplicate-field", problem, f"Keep one `{name}`, and remove the others.", position)

    def _unknown(self, name: str, descriptor: Any, parent: Field, position: tuple[int, int]) -> None:
        known = list(descriptor.fields_by_name)
        close = difflib.get_close_matches(name.lower(), known, 1)
        fix = f"Remove it, or change it to one of {', '.join(known)}." if known else "Remove it."
        if close:
            fix = f"Change it to `{close[0]}`."
            self.result.misspelled.add((*parent, close[0]))
        elif parent and name in schema.ModelConfig.DESCRIPTOR.fields_by_name:
            fix = f"Move it to the top level of the config. A closing bracket of `{_name(parent)}` may be missing."
        owner = f"The block `{_name(parent)}`" if parent else "The config"
        self._fault("unknown-field", f"{owner} has an unknown field `{name}`.", fix, position)

    def _unexpected(self, wanted: str, fix: str = _GENERAL_SYNTAX_FIX) -> None:
        for pattern, mistake, specific_fix in _COMMON_MISTAKES if self._kind == "sign" else ():
            if re.compile(pattern).match(self._data, self._start):
                self._stop(
                    "stray-character",
                    f"The config contains {mistake}, which Triton cannot parse.",
                    specific_fix,
                )
        # A non-ASCII token is a single byte, so include the rest of its UTF-8 character.
        end = max(self._end, self._start + 4) if self._text >= b"\x80" else self._end
        text = self._data[self._start : end].decode(errors="replace")
        found = "the end of the file" if self._kind == "end" else repr(text[:30])
        self._stop("syntax-error", f"Expected {wanted}, but found {found}.", fix)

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
        """The line and column of the current token. Counting resumes at the last call, to keep parsing linear."""
        if newlines := self._data.count(b"\n", self._counted, self._start):
            self._line += newlines
            self._line_start = self._data.rindex(b"\n", self._counted, self._start) + 1
        self._counted = self._start
        return self._line, self._start - self._line_start + 1


def _convert(described: Any, kind: str, text: bytes) -> Any:
    """Convert a token to the field's type, or raise `ValueError` or `KeyError`. protobuf checks integer ranges."""
    digits, sign = text.removeprefix(b"-"), -1 if text.startswith(b"-") else 1
    if described.type == described.TYPE_STRING:
        if kind != "text" or sign < 0:
            raise ValueError
        return _ESCAPE.sub(_unescape, text[1:-1]).decode(errors="replace")
    if described.type == described.TYPE_BOOL:
        return _BOOLEANS[text]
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


def _value_fix(described: Any, text: str) -> str:
    """How to correct the invalid value `text` of a field."""
    name, bare = described.name, text.strip("\"'")
    if described.enum_type is not None:
        names = list(described.enum_type.values_by_name)
        bare = bare.upper().replace("FLOAT", "FP").replace("BYTES", "STRING")
        close = [option for option in names if option.endswith(f"_{bare}")]
        close = close or difflib.get_close_matches(bare, names, 1)
        return f"Change it to `{name}: {close[0]}`." if close else f"Change it to one of {', '.join(names)}."
    if described.type == described.TYPE_STRING:
        if bare == text:
            return f'Put the value in quotes: `{name}: "{text[:40]}"`.'
        return "Write the value as one quoted string, and double each backslash in it."
    if described.type == described.TYPE_BOOL:
        return f"Change it to `{name}: true` or `{name}: false`."
    if bare != text and bare.isdecimal():
        return f"Remove the quotes: `{name}: {bare[:40]}`."
    if described.type in (described.TYPE_FLOAT, described.TYPE_DOUBLE):
        return f"Change it to a number, such as `{name}: 0.5`."
    bits = 32 if described.type in (described.TYPE_INT32, described.TYPE_UINT32) else 64
    sign = "non-negative " if described.type in (described.TYPE_UINT32, described.TYPE_UINT64) else ""
    return f"Change it to a {sign}whole number that fits in {bits} bits, such as `{name}: 1`."


def _name(path: Field) -> str:
    return next(str(part) for part in reversed(path) if isinstance(part, str))
