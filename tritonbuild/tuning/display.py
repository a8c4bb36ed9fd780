"""Results as a text table and as an SVG chart."""

import os
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import replacing

Point = tuple[float, float, str]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """The first column is text, and the others are figures."""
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
    """Latency against throughput. A point is (requests a second, milliseconds, its label)."""
    check_chart_path(path)
    from tritonbuild.tuning.chart import draw

    try:
        with replacing(Path(path)) as draft:
            draft.write_bytes(draw(title, series, joined))
    except OSError as error:
        raise TritonBuildError(f"Cannot write {path}: {error.strerror}.") from error


def check_chart_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".svg" or not Path(path).parent.is_dir():
        raise TritonBuildError(f"A chart is written as a .svg file, in a folder that exists. Got {path}.")
