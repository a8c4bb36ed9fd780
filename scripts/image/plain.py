"""Builds a plain Debian image for the tests of slim images, unless it already exists, and prints its name.

With the argument "python" the image has Debian's Python, and with "debian" it has none. Run make.py first.
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import docker.errors
from make import PYTHON, SUITE, _debian

from tritonbuild.host.cache import cached
from tritonbuild.host.tools import run_tool
from tritonbuild.server.container.engine import connect


def main(kind: str) -> None:
    tag = f"{kind}-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"
    engine = connect()
    try:
        engine.api.inspect_image(f"tritonbuild-test:{tag}")
    except docker.errors.ImageNotFound:
        with tempfile.TemporaryDirectory() as scratch:
            root, archive = Path(scratch, "root"), Path(scratch, "image.tar")
            run_tool(["cp", "-a", cached(f"debian-{SUITE}", _debian) / "root", root], "copy Debian")
            (root / f"usr/lib/libpython{PYTHON}.so.1.0").unlink()  # Debian itself does not have this link.
            if kind == "debian":
                purge = ["apt-get", "purge", "--yes", "python3*", "libpython3*", "libexpat1", "libsqlite3-0"]
                run_tool(["chroot", root, *purge], "remove Python")
            # Debian's slim images leave these out too.
            unused = [
                "usr/share/doc",
                "usr/share/man",
                "usr/share/locale",
                "var/lib/apt/lists",
                "var/cache/apt",
            ]
            excluded = [f"--exclude=./{folder}/*" for folder in unused]
            run_tool(["tar", "-cf", archive, *excluded, "-C", root, "."], "write the image")
            engine.api.import_image_from_file(str(archive), "tritonbuild-test", tag)
    print(f"tritonbuild-test:{tag}")


if __name__ == "__main__":
    main(sys.argv[1])
