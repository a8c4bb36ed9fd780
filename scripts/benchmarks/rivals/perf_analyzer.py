"""NVIDIA's load generator, as an independent measure of throughput."""

import csv
import json
import platform
import subprocess
import sys
from pathlib import Path

_FOLDER = Path(sys.prefix, "perf-analyzer")
_GLIBC = (2, 38)


def throughput(url: str, model: str, texts: list[str], callers: int, scratch: Path) -> float:
    """Return the requests per second of `callers` callers that each send one text at a time."""
    data, results = scratch / "texts.json", scratch / "results.csv"
    data.write_text(json.dumps({"data": [{"text": [text]} for text in texts]}))
    options = {
        "-m": model,
        "-u": url.removeprefix("http://"),
        "--input-data": data,
        "--concurrency-range": callers,
        "--measurement-mode": "count_windows",
        "--measurement-request-count": len(texts),
        "--stability-percentage": 20,
        "-f": results,
    }
    command = [*_install(), *(str(part) for pair in options.items() for part in pair)]
    subprocess.run(command, check=True, capture_output=True)
    [row] = csv.DictReader(results.read_text().splitlines())
    return float(row["Inferences/Second"])


def _install() -> list[str]:
    """Return the command. If the system's glibc is too old for it, it runs with conda-forge's."""
    program, root = _FOLDER / "perf_analyzer" / "bin" / "perf_analyzer", _FOLDER / "glibc"
    if not program.exists():
        wheel = [
            "--platform=manylinux_2_38_x86_64",
            "--only-binary=:all:",
            "--no-deps",
            "perf-analyzer==2.60.0",
        ]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-qq", "--target", _FOLDER, *wheel], check=True
        )
    if tuple(map(int, platform.libc_ver()[1].split("."))) >= _GLIBC:
        return [str(program)]
    if not root.exists():
        packages = ["-c", "conda-forge", "sysroot_linux-64=2.39", "libstdcxx"]
        subprocess.run(["micromamba", "create", "-qy", "-p", root, *packages], check=True)
    glibc = root / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    libraries = f"{glibc}:{root / 'lib'}:/usr/lib/x86_64-linux-gnu"
    return [str(glibc / "ld-linux-x86-64.so.2"), "--library-path", libraries, str(program)]
