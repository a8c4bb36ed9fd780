"""Whether built models fit a release's image, from what their manifests say that they require."""

from collections.abc import Iterable, Iterator
from typing import Any

from tritonbuild.checks.plans import version_fault
from tritonbuild.repository.environments import EnvFacts, misfits
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.targets import Target, release_in, resolve_target

_STOCK_IMAGES = ("nvidia/tritonserver:", "/sagemaker-tritonserver:")


def target_of_image(image: str) -> Target | None:
    """The facts about an image, or None where its tag does not tell them."""
    return resolve_target(image) if release_in(image) else None


def built_targets(repository: Repository, names: Iterable[str]) -> list[str]:
    """The targets that these models were built for, without repeats."""
    manifests = filter(None, (read_manifest(repository.path / name) for name in names))
    return sorted(
        {record.target for manifest in manifests for record in manifest.versions.values() if record.target}
    )


def faults_for(repository: Repository, names: Iterable[str], target: Target) -> list[str]:
    """Why these models would not work in the target's image, each with its fix."""
    found = []
    for name in names:
        manifest = read_manifest(repository.path / name)
        for record in manifest.versions.values() if manifest else ():
            found += [f"Model '{name}': {fault}." for fault in _faults(record.requires, target)]
    return list(dict.fromkeys(found))


def _faults(requires: dict[str, Any], target: Target) -> Iterator[str]:
    rebuild = f"build it with target='{target.release}'"
    if requires.get("onnx_ir", 0) > target.max_ir or requires.get("onnx_opset", 0) > target.max_opset:
        yield (
            f"it has ONNX IR {requires['onnx_ir']} and opset {requires['onnx_opset']}, and release "
            f"{target.release} reads up to IR {target.max_ir} and opset {target.max_opset}; {rebuild}"
        )
    if "tensorrt" in requires and (fault := version_fault(requires["tensorrt"], target)):
        yield f"{fault}; {rebuild}"
    if requires.get("release", "") > target.release:
        yield f"it needs release {requires['release']} or later, not {target.release}"
    if target.python not in requires.get("pythons", [target.python]):
        yield f"it brings packages for Python {', '.join(requires['pythons'])}, not {target.python}; {rebuild}"
    if requires.get("python") not in (None, target.python):
        yield (
            f"its code is pickled by value under Python {requires['python']}, and release {target.release} has "
            f"{target.python}; put the class in a file, build it as 'file.py:Class', and {rebuild}"
        )
    elif requires.get("env"):
        for fault in misfits(EnvFacts(**requires["env"]), target):
            yield f"its environment does not fit, since {fault}, or {rebuild}"
    is_stock = target.image is None or any(name in target.image for name in _STOCK_IMAGES)
    if requires.get("packages") and is_stock:
        yield f"it imports {', '.join(requires['packages'])}, which the image lacks; {rebuild} to pack an environment"
