"""Results as a text table and as an SVG chart."""

import math
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import replacing

Point = tuple[float, float, str]

_FONT = 'font-family="sans-serif" font-size="12"'
_COLOURS = ("#1f6fb2", "#d9730d", "#b3261e")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 440, 70, 170, 50, 55


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The first column is text, and the others are figures."""
    lines = [list(header), *([figure(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    )


def figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
    return "-" if value is None else str(value)


def write_chart(
    path: str | os.PathLike[str], title: str, series: dict[str, list[Point]], joined: bool
) -> None:
    """Latency against throughput. A point is (requests a second, milliseconds, its label)."""
    check_chart_path(path)
    points = [point for own in series.values() for point in own]
    x_ticks, y_ticks = _ticks(max(x for x, _, _ in points)), _ticks(max(y for _, y, _ in points))
    right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def place(x: float, y: float) -> tuple[float, float]:
        return round(_LEFT + x / x_ticks[-1] * (right - _LEFT), 1), round(
            bottom - y / y_ticks[-1] * (bottom - _TOP), 1
        )

    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        _text(_LEFT, 28, title, 'font-size="16" font-weight="bold"'),
        _text((_LEFT + right) / 2, _HEIGHT - 14, "requests a second", 'text-anchor="middle"'),
        _text(-(_TOP + bottom) / 2, 20, "latency, ms", 'text-anchor="middle" transform="rotate(-90)"'),
    ]
    for tick in x_ticks:
        x = place(tick, 0)[0]
        parts += [
            f'<path d="M{x} {_TOP}V{bottom}" stroke="#ddd"/>',
            _text(x, bottom + 18, f"{tick:g}", 'text-anchor="middle"'),
        ]
    for tick in y_ticks:
        y = place(0, tick)[1]
        parts += [
            f'<path d="M{_LEFT} {y}H{right}" stroke="#ddd"/>',
            _text(_LEFT - 8, y + 4, f"{tick:g}", 'text-anchor="end"'),
        ]
    for number, ((name, own), colour) in enumerate(zip(series.items(), _COLOURS, strict=False)):
        placed = [(*place(x, y), label) for x, y, label in own]
        if joined:
            line = " ".join(f"{x},{y}" for x, y, _ in placed)
            parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for x, y, label in [*placed, (right + 30, _TOP + 6 + 20 * number, name)]:
            parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>', _text(x + 8, y + 4, label, "")]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" {_FONT}>'
    try:
        with replacing(Path(path)) as draft:
            draft.write_text("\n".join([head, *parts, "</svg>\n"]), encoding="utf-8")
    except OSError as error:
        raise TritonBuildError(f"Cannot write {path}: {error.strerror}.") from error


def check_chart_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".svg" or not Path(path).parent.is_dir():
        raise TritonBuildError(f"A chart is written as a .svg file, in a folder that exists. Got {path}.")


def _text(x: float, y: float, content: str, style: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in content)
    return f'<text x="{x}" y="{y}" {style}>{escape(printable)}</text>'


def _ticks(largest: float) -> list[float]:
    unit = 10 ** math.floor(math.log10(max(largest, 1e-6) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= largest)
    return [step * number for number in range(int(largest / step) + 2)]
