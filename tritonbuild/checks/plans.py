"""Whether a TensorRT plan will load: it takes the TensorRT and the kind of GPU that built it."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.targets import Target

logger = logging.getLogger(__name__)


def plans_in(repository: Repository, names: Iterable[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each plan's model, and what its build recorded."""
    for name in names:
        manifest = read_manifest(repository.path / name)
        for record in manifest.versions.values() if manifest else ():
            if "tensorrt" in record.requires:
                yield name, record.requires["tensorrt"]


def same_version(built: str, offered: str | None) -> bool | None:
    """None where `offered` is unknown, or known only as far as "11.x". trtexec gives three parts of the four."""
    parts = list(zip(built.split("."), (offered or "x").split("."), strict=False))
    if any(theirs not in (ours, "x") for ours, theirs in parts):
        return False
    return None if any(theirs == "x" for _, theirs in parts) else True


def version_fault(plan: dict[str, Any], target: Target) -> str | None:
    if plan["release"] == target.release or same_version(plan["version"], target.tensorrt) is not False:
        return None
    return f"Its plan is for TensorRT {plan['version']}, and release {target.release} has {target.tensorrt}."


def warn_of_unknown_versions(repository: Repository, names: Iterable[str], target: Target | None) -> None:
    for name, plan in plans_in(repository, names):
        if target is None or (
            plan["release"] != target.release and not same_version(plan["version"], target.tensorrt)
        ):
            logger.warning(
                "Model '%s' loads only in TensorRT %s, and the image's version is not known.",
                name,
                plan["version"],
            )


def gpu_faults(repository: Repository, names: Iterable[str], capability: str | None, gpu: str) -> list[str]:
    """Why these models would not run on a GPU of this compute capability, which `gpu` describes."""
    return [
        f"The plan of model '{name}' was built on {plan['gpu']} (compute capability {plan['compute_capability']}), "
        f"and {gpu} has {capability}. Build it on that kind of GPU, or with accelerator='tensorrt'."
        for name, plan in plans_in(repository, names)
        if None not in (capability, plan["compute_capability"]) and capability != plan["compute_capability"]
    ]
