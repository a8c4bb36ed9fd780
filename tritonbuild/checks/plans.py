"""Whether a TensorRT plan will load. It needs the TensorRT version and the kind of GPU that it was built with."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.targets import Target

logger = logging.getLogger(__name__)


def plans_in(repository: Repository, names: Iterable[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the model's name and the recorded build information for each TensorRT plan."""
    for name in names:
        manifest = read_manifest(repository.path / name)
        for record in manifest.versions.values() if manifest else ():
            if "tensorrt" in record.requires:
                yield name, record.requires["tensorrt"]


def same_version(built: str, offered: str | None) -> bool | None:
    """Whether two TensorRT versions match, or None if `offered` is unknown or only partly known, as in "11.x".

    Only the parts that both versions have are compared, because trtexec reports three of the four parts.
    """
    parts = list(zip(built.split("."), (offered or "x").split("."), strict=False))
    if any(available not in (needed, "x") for needed, available in parts):
        return False
    return None if any(available == "x" for _, available in parts) else True


def version_mismatch(plan: dict[str, Any], target: Target) -> str | None:
    if plan["release"] == target.release or same_version(plan["version"], target.tensorrt) is not False:
        return None
    return (
        f"The plan was built with TensorRT {plan['version']}, "
        f"but release {target.release} has TensorRT {target.tensorrt}."
    )


def warn_of_unknown_versions(repository: Repository, names: Iterable[str], target: Target | None) -> None:
    for name, plan in plans_in(repository, names):
        if target is None or (
            plan["release"] != target.release and not same_version(plan["version"], target.tensorrt)
        ):
            logger.warning(
                "Model '%s' only loads in TensorRT %s, and tritonbuild does not know the image's TensorRT version. "
                "If the model fails to load, build it for this image with `tb.build(target=...)`.",
                name,
                plan["version"],
            )


def gpu_incompatibilities(
    repository: Repository, names: Iterable[str], capability: str | None, gpu: str
) -> list[str]:
    """The reasons why these models would not run on a GPU with this compute capability. `gpu` names that GPU."""
    return [
        f"The TensorRT plan of model '{name}' was built on {plan['gpu']} (compute capability "
        f"{plan['compute_capability']}), but {gpu} has compute capability {capability}. Build the model again on "
        f"a GPU with compute capability {capability}, or build it as ONNX with "
        '`tb.build(format="onnx", accelerator="tensorrt")`, so that TensorRT compiles it on the server.'
        for name, plan in plans_in(repository, names)
        if None not in (capability, plan["compute_capability"]) and capability != plan["compute_capability"]
    ]
