"""Latency against throughput as SVG, drawn by leather."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import leather

_WIDTH, _HEIGHT = 760, 440
_COLOURS = ("#1f6fb2", "#d9730d", "#b3261e")


class _Points(leather.Dots):  # type: ignore[misc]
    """Dots with the label that is third in each row. leather's own have none."""

    def to_svg(self, width: float, height: float, xs: Any, ys: Any, series: Any, palette: Any) -> Any:
        group = super().to_svg(width, height, xs, ys, series, palette)
        for dot, point in zip(list(group), series.data(), strict=True):
            label = ElementTree.SubElement(group, "text", x=dot.get("cx"), y=dot.get("cy"), dx="8", dy="-4")
            label.text = _printable(point.row[2])
        return group


class _Joins(leather.Line):  # type: ignore[misc]
    """A line between dots, which are in the legend already."""

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []


def draw(title: str, series: Mapping[str, Sequence[tuple[float, float, str]]], joined: bool) -> bytes:
    chart = leather.Chart(_printable(title))
    points = [point for own in series.values() for point in own]
    chart.add_x_scale(0, 1.15 * max(x for x, _, _ in points))  # With room for the last label.
    chart.add_y_scale(0, 1.05 * max(y for _, y, _ in points))
    chart.add_x_axis(name="requests a second")
    chart.add_y_axis(name="latency, ms")
    for (name, own), colour in zip(series.items(), _COLOURS, strict=False):
        if joined:
            chart.add_series(leather.Series(own), _Joins(colour))
        chart.add_series(leather.Series(own, name=name), _Points(colour, radius=4))
    # Not leather's own document, which names a DTD on the internet.
    page = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}")
    page.set("style", "font: 12px sans-serif")
    page.append(chart.to_svg_group(_WIDTH, _HEIGHT))
    return ElementTree.tostring(page, "utf-8")


def _printable(text: str) -> str:
    """XML cannot hold control characters."""
    return "".join(character if character.isprintable() else " " for character in text)
