"""Runs `tritonserver` directly in a container, as opposed to a SageMaker rehearsal."""

import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild.checks.images import Image, needed_driver, nvidia_image
from tritonbuild.errors import ServeError, TritonBuildError
from tritonbuild.host.files import remove_tree
from tritonbuild.host.gpus import Gpu
from tritonbuild.repository.config import backend_of
from tritonbuild.repository.signing import digest_variables
from tritonbuild.server import health
from tritonbuild.server.container.engine import connect, engine_gpus
from tritonbuild.server.container.running import Blueprint, Container
from tritonbuild.server.container.weights import hub_variables, weight_mounts
from tritonbuild.server.flags import check_flags
from tritonbuild.server.runtime import Launch, Ports
from tritonbuild.server.view import (
    choose_gpus,
    cpu_advice,
    moved_to_cpu,
    update_copies,
    update_views,
    write_view,
)

_MODELS = PurePosixPath("/tritonbuild/models")
_ORIGINALS = PurePosixPath("/tritonbuild/originals")
_COPIES = PurePosixPath("/tritonbuild/copies")
_HEALTH = "/tritonbuild/health.py"
# An image without Python has no Python models to watch, so Triton runs in it without a supervisor.
_SUPERVISED = f'if command -v python3 >/dev/null; then exec python3 -E -S {_HEALTH} "$@"; else exec "$@"; fi'
# This is a limit, not an allocation. All tensors of a Python model instance pass through shared memory.
_SHARED_MEMORY_EACH = 256 << 20


class _Plain(Container):
    def refresh(self, launch: Launch, changed: Sequence[str]) -> None:
        _write_watched(launch, changed, self._folder)


def start_container(launch: Launch) -> Container:
    check_flags(launch, "0.0.0.0", 8000)
    engine = connect()

    def plan(folder: Path) -> Blueprint:
        gpus = container_gpus(engine, launch)
        try:
            image = nvidia_image(launch.repository, list(launch.configs), launch.image, _driver(gpus))
        except TritonBuildError as error:
            raise ServeError(str(error)) from error
        check_driver(image, gpus, launch)
        return Blueprint(
            image.uri,
            ["sh", "-c", _SUPERVISED, "sh", "tritonserver", f"--model-repository={_MODELS}", *launch.args],
            # Pass the digests that `serve` has just verified, so that code in the image never sees the signing key.
            {**digest_variables(launch.digests.values()), **hub_variables(launch), **launch.env},
            {
                **weight_mounts(launch),
                **_mounts(launch, folder),
                _HEALTH: Path(shutil.copy(health.__file__, folder)),
            },
            Ports(8000, 8001, 8002),
            _SHARED_MEMORY_EACH * (1 + _python_instances(launch, len(gpus))),
            [gpu.index for gpu in gpus],
        )

    return _Plain(engine, launch, plan)


def container_gpus(engine: Any, launch: Launch) -> list[Gpu]:
    return choose_gpus(launch, [] if launch.device == "cpu" else engine_gpus(engine), "the Docker engine")


def check_driver(image: Image, gpus: Sequence[Gpu], launch: Launch) -> None:
    driver = _driver(gpus)
    is_enforced = "NVIDIA_DISABLE_REQUIRE" not in launch.env
    if is_enforced and image.target and driver and driver < needed_driver(image.target):
        raise ServeError(
            f"The image {image.uri} requires NVIDIA driver {needed_driver(image.target)} or later, but this machine "
            f"has {gpus[0].driver}. Upgrade the driver, or choose an older release with `tb.serve(image=...)`. "
            f"{cpu_advice(launch)} On a data center GPU with CUDA forward compatibility, you can skip this check "
            'with `tb.serve(env={"NVIDIA_DISABLE_REQUIRE": "1"})`.'
        )


def _driver(gpus: Sequence[Gpu]) -> int | None:
    return gpus[0].driver_branch if gpus else None


def _mounts(launch: Launch, folder: Path) -> dict[str, Path]:
    if launch.watch:
        # Mount the parent folders. A changed model's folder is replaced, and a mount would keep the old one.
        _write_watched(launch, list(launch.configs), folder)
        return {
            str(_MODELS): folder / "view",
            str(_COPIES): folder / "copies",
            str(_ORIGINALS): launch.repository.path,
        }
    mounts = {}
    for name, config in launch.configs.items():
        model = launch.repository.path / name
        changed = moved_to_cpu(config) if launch.device == "cpu" else None
        if changed is not None:
            write_view(folder / "view" / name, model, changed, _ORIGINALS / name)
            mounts[str(_ORIGINALS / name)] = model
        mounts[str(_MODELS / name)] = model if changed is None else folder / "view" / name
        # Hide cached bytecode. The signature does not cover it, and Triton would run it in place of model.py.
        for cache in model.glob("*/__pycache__") if name in launch.digests else ():
            (folder / "empty").mkdir(exist_ok=True)
            home = _MODELS if changed is None else _ORIGINALS
            mounts[str(home / name / cache.relative_to(model))] = folder / "empty"
    return mounts


def _write_watched(launch: Launch, names: Sequence[str], folder: Path) -> None:
    for name in launch.digests:
        raise ServeError(
            f"Model '{name}' is signed, so it cannot be watched in a container, which trusts only the version that "
            "it was started with. Remove the argument `watch`, or serve the model in the embedded runtime with "
            '`tb.serve(runtime="embedded")` and no image.'
        )
    remove_tree(folder / "drafts")
    for name in names:
        changed = moved_to_cpu(launch.configs[name]) if launch.device == "cpu" else None
        write_view(folder / "drafts" / name, launch.repository.path / name, changed, _COPIES / name)
    update_copies(launch, names, folder / "copies", _ORIGINALS)
    update_views(folder / "view", folder / "drafts", launch.configs)


def _python_instances(launch: Launch, gpus: int) -> int:
    total = 0
    for config in launch.configs.values():
        if backend_of(config) in ("python", ""):
            for group in config.instance_group or [ModelInstanceGroup()]:
                copies = 1 if group.kind == ModelInstanceGroup.KIND_CPU else len(group.gpus) or gpus or 1
                total += (group.count or 1) * copies
    return total
