"""Draws latency against throughput as SVG, with the leather charting library."""

from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import leather

_WIDTH, _HEIGHT = 760, 440
_COLORS = ("#1f6fb2", "#d9730d", "#b3261e")


class _Points(leather.Dots):  # type: ignore[misc]
    """Dots that are labeled with the third value of each row. leather's own dots have no labels."""

    def to_svg(self, width: float, height: float, xs: Any, ys: Any, series: Any, palette: Any) -> Any:
        group = super().to_svg(width, height, xs, ys, series, palette)
        for dot, point in zip(list(group), series.data(), strict=True):
            label = ElementTree.SubElement(group, "text", x=dot.get("cx"), y=dot.get("cy"), dx="8", dy="-4")
            label.text = _printable(point.row[2])
        return group


class _Joins(leather.Line):  # type: ignore[misc]
    """A line that connects dots. It has no legend entry, because the dots already have one."""

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []


def draw(title: str, series: Mapping[str, Sequence[tuple[float, float, str]]], joined: bool) -> bytes:
    chart = leather.Chart(_printable(title))
    points = [point for own in series.values() for point in own]
    chart.add_x_scale(0, 1.15 * max(x for x, _, _ in points))  # Leave room for the last label.
    chart.add_y_scale(0, 1.05 * max(y for _, y, _ in points))
    chart.add_x_axis(name="throughput (requests/s)")
    chart.add_y_axis(name="latency (ms)")
    for (name, own), color in zip(series.items(), _COLORS, strict=False):
        if joined:
            chart.add_series(leather.Series(own), _Joins(color))
        chart.add_series(leather.Series(own, name=name), _Points(color, radius=4))
    # Create the root element here, because leather's own document refers to a DTD on the internet.
    page = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}")
    page.set("style", "font: 12px sans-serif")
    page.append(chart.to_svg_group(_WIDTH, _HEIGHT))
    return ElementTree.tostring(page, "utf-8")


def _printable(text: str) -> str:
    """Replace control characters with spaces, because XML does not allow them."""
    return "".join(character if character.isprintable() else " " for character in text)
