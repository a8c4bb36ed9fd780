"""Makes the test image, unless the engine has it, and prints its name. Pulls nothing.

It is Debian with the real Triton binary, our ONNX backend and `serve`. Making it takes root and debootstrap.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import docker.errors

import tritonbuild
from tritonbuild.host.cache import cached
from tritonbuild.host.tools import run_tool
from tritonbuild.host.wheels import install_wheels
from tritonbuild.server.container.engine import connect
from tritonbuild.server.installation import write_backends
from tritonbuild.server.interpreter import NUMPY
from tritonbuild.server.wheel import fetch_triton

HERE = Path(__file__).parent
SUITE, PYTHON = "bookworm", "3.11"


def main() -> None:
    backend = sorted(Path(tritonbuild.__file__).parent.glob("_backends/onnxruntime/*.py"))
    recipe = b"".join(file.read_bytes() for file in (Path(__file__), HERE / "serve", *backend))
    tag = f"v{hashlib.sha256(recipe).hexdigest()[:12]}"
    engine = connect()
    try:
        engine.api.inspect_image(f"tritonbuild-test:{tag}")
    except docker.errors.ImageNotFound:
        if os.geteuid() != 0 or not shutil.which("debootstrap"):
            sys.exit(
                "Making the test image takes root and debootstrap: sudo .venv/bin/python scripts/image/make.py"
            )
        with tempfile.TemporaryDirectory() as scratch:
            root, archive = Path(scratch, "root"), Path(scratch, "image.tar")
            run_tool(["cp", "-a", cached(f"debian-{SUITE}", _debian) / "root", root], "copy Debian")
            _add_triton(root)
            run_tool(["tar", "-cf", archive, "-C", root, "."], "write the image")
            path = "/opt/tritonserver/bin:/usr/local/bin:/usr/bin:/bin"
            engine.api.import_image_from_file(str(archive), "tritonbuild-test", tag, [f"ENV PATH={path}"])
    print(f"tritonbuild-test:{tag}")


def _debian(folder: Path) -> None:
    # The mirror that this machine's apt uses, where it has one for the suite.
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {SUITE}"]
    mirror = subprocess.run(listing, capture_output=True, text=True).stdout.split()[:1]
    options = ["--variant=minbase", f"--include=python3,libpython{PYTHON}"]
    run_tool(["debootstrap", *options, SUITE, folder / "root", *mirror], "install Debian")
    shutil.rmtree(folder / "root/var/cache/apt/archives")
    # Where the stub's launcher looks for it.
    library = next((folder / "root/usr/lib").glob(f"*/libpython{PYTHON}.so.1.0"))
    (folder / "root/usr/lib" / library.name).symlink_to(library.relative_to(folder / "root/usr/lib"))


def _add_triton(root: Path) -> None:
    triton = fetch_triton()
    home = root / "opt/tritonserver"
    shutil.copytree(triton, home, ignore=shutil.ignore_patterns("backends"))
    write_backends(home / "backends", triton, Path("/opt/tritonserver"))
    # The binaries look for this folder three or four levels up, which from /opt is the root.
    shutil.copytree(triton.parent.parent / "nvidia_pytriton.libs", root / "nvidia_pytriton.libs")
    shutil.copy(HERE / "serve", home / "bin")
    install_wheels(
        [f"numpy=={NUMPY}", "onnxruntime"], root / f"usr/local/lib/python{PYTHON}/dist-packages", PYTHON
    )


if __name__ == "__main__":
    main()
