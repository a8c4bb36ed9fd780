"""Chooses the base image, and the Python that runs the entry point, the gateway and a slim image's models."""

import json
import platform
import re
import sys
from dataclasses import dataclass
from typing import Any

import docker.errors
from packaging.version import Version

from tritonbuild.checks.images import nvidia_image
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.containers.names import check_name
from tritonbuild.deploy.image import gpu_models
from tritonbuild.errors import DeployError, TritonBuildError
from tritonbuild.repository.config import backend_of
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.targets import release_in, resolve_target
from tritonbuild.server.container.engine import ensure_image
from tritonbuild.server.installation import EMBEDDED_BACKENDS
from tritonbuild.server.interpreter import PYTHONS
from tritonbuild.server.wheel import MIN_GLIBC

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_OFFICIAL_PYTHON = re.compile(r"(?:.*/)?python:(3\.\d+)\b")
_DESCRIBE_PYTHON = (
    "import json, os, sys, sysconfig; version = '%d.%d' % sys.version_info[:2];"
    "folders = [sys.base_prefix + '/lib', sysconfig.get_config_var('LIBDIR')];"
    "print(json.dumps([version, any(os.path.isfile('%s/libpython%s.so.1.0' % (f, version)) for f in folders)]))"
)
_DESCRIBE = f'getconf GNU_LIBC_VERSION || echo; python3 -c "{_DESCRIBE_PYTHON}" || echo "[null, false]"'
_USE_STOCK = "To build on a stock Triton image instead, remove the argument `slim`."


@dataclass(frozen=True)
class Base:
    """A base image.

    Attributes:
        machine: The processor architecture, such as "x86_64".
        python: The version of its `python3`. It is None if there is none, and "" if the version is unknown.
        has_libpython: Whether that Python has the shared library that the embedded Triton needs.
    """

    image: str
    machine: str
    python: str | None
    has_libpython: bool


def choose_base(bundle: Bundle, chosen: str | None, slim: bool) -> str:
    if chosen is not None:
        check_name(chosen, "base")
    if not slim:
        try:
            image = nvidia_image(bundle.repository, bundle.names, chosen, driver=None)
        except TritonBuildError as error:
            raise DeployError(str(error).replace("argument `image`", "argument `base`")) from error
        return check_name(image.uri, "base")  # The name may have come from a model's manifest.
    if chosen is not None and release_in(chosen) == chosen:
        raise DeployError(
            f"The argument `base` is the Triton release {chosen}, but a slim image needs a plain Debian or Python "
            f"image, such as debian:bookworm-slim. {_USE_STOCK}"
        )
    for name in bundle.names:
        backend = backend_of(bundle.repository.config(name))
        if backend not in (*EMBEDDED_BACKENDS, "ensemble", ""):
            raise DeployError(
                f"Model '{name}' requires the {backend} backend, but a slim image has only the "
                f"{' and '.join(sorted(EMBEDDED_BACKENDS))} backends. {_USE_STOCK}"
            )
    for name in gpu_models(bundle):
        raise DeployError(
            f"Model '{name}' is configured for a GPU, but a slim image runs only on the CPU. Build the model again "
            f'with `tb.build(device="cpu")`. {_USE_STOCK}'
        )
    return chosen or f"python:{slim_pythons(bundle)[0]}-slim-bookworm"


def slim_pythons(bundle: Bundle) -> list[str]:
    """Return the Python versions in which all the models without a packed environment work, best first."""
    running = "{}.{}".format(*sys.version_info)
    usable = sorted(PYTHONS, key=lambda version: version != running)
    for name in bundle.names:
        manifest = read_manifest(bundle.repository.path / name)
        for needs in (record.requires for record in (manifest.versions.values() if manifest else ())):
            wanted = [needs["python"]] if needs.get("python") else needs.get("pythons")
            if not wanted or needs.get("env"):
                continue
            if not set(usable) & set(wanted):
                raise DeployError(
                    f"Model '{name}' runs only under Python {' or '.join(wanted)}, but a slim image of these models "
                    f"needs Python {' or '.join(usable)}. Build the model again under that Python."
                )
            usable = [version for version in usable if version in wanted]
    return usable


def guess_base(image: str, slim: bool) -> Base:
    """Describe an image from its name alone, for this machine's processor architecture."""
    machine = _MACHINES.get(own := platform.machine().lower(), own)
    if official := _OFFICIAL_PYTHON.match(image):
        return Base(image, machine, official[1], True)
    if slim:
        return Base(image, machine, None, False)
    return Base(image, machine, resolve_target(image).python if release_in(image) else "", False)


def inspect_base(engine: Any, image: str, slim: bool) -> Base:
    """Describe an image by running it. It is pulled first if necessary, so that the build itself never pulls."""
    ensure_image(engine, image)
    architecture = engine.api.inspect_image(image)["Architecture"]
    container = engine.containers.create(image, entrypoint=["sh", "-c", _DESCRIBE], network_mode="none")
    try:
        container.start()
        container.wait()
        libc, python = container.logs(stderr=False).decode().splitlines()[-2:]
    except (docker.errors.APIError, ValueError) as error:
        raise DeployError(
            f"The base image {image} cannot run a shell: {getattr(error, 'explanation', 'it printed nothing')}. "
            "Use a Linux image for this machine's processor that has sh and bash, which Triton needs."
        ) from error
    finally:
        container.remove(force=True, v=True)
    if slim and not (libc.startswith("glibc ") and Version(libc.split()[1]) >= Version(MIN_GLIBC)):
        raise DeployError(
            f"The embedded Triton requires glibc {MIN_GLIBC} or later, but the base image {image} has "
            f"{libc or 'another C library'}. Use an image that is based on Debian 12 or Ubuntu 22.04, or later."
        )
    return Base(image, _MACHINES.get(architecture, architecture), *json.loads(python))
