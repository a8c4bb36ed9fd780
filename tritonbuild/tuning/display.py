"""Formats results as a text table or as an SVG chart."""

import os
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import replacing

Point = tuple[float, float, str]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Format a table. The first column is left-aligned text, and the other columns are right-aligned numbers."""
    lines = [list(header), *([_figure(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    )


def _figure(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
    return "-" if value is None else str(value)


def write_chart(
    path: str | os.PathLike[str], title: str, series: dict[str, list[Point]], joined: bool
) -> None:
    """Write a chart of latency against throughput. Each point is (requests per second, milliseconds, label)."""
    check_chart_path(path)
    from tritonbuild.tuning.chart import draw

    try:
        with replacing(Path(path)) as draft:
            draft.write_bytes(draw(title, series, joined))
    except OSError as error:
        raise TritonBuildError(f"Failed to write the chart to {path}: {error.strerror}.") from error


def check_chart_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".svg":
        raise TritonBuildError(
            f"Cannot write the chart to {path}, because only SVG is supported. Use a file name that ends in .svg."
        )
    if not Path(path).parent.is_dir():
        raise TritonBuildError(
            f"Cannot write the chart to {path}, because there is no folder {Path(path).parent}. Create it first."
        )
