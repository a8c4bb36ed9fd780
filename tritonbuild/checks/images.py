"""Choosing a Triton image: NVIDIA's, or SageMaker's for a region and an instance type."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tritonbuild.checks.fit import built_targets, faults_for, has_their_cuda, target_of_image
from tritonbuild.checks.plans import gpu_faults, warn_of_unknown_versions
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.config import backend_of
from tritonbuild.repository.reader import Repository, readable_config
from tritonbuild.repository.targets import WIDEST, Target, load_facts, release_in, releases, resolve_target

logger = logging.getLogger(__name__)

_FIRST_FOR_TURING_ONLY = "25.03"  # From here on a GPU needs compute capability 7.5.


@dataclass(frozen=True)
class Image:
    """`target` is None where its tag names no release. `ami` is the InferenceAmiVersion that it needs."""

    uri: str
    target: Target | None
    ami: str | None = None


def needed_driver(target: Target) -> int:
    """The oldest NVIDIA driver under which a release's CUDA runs."""
    return 580 if target.cuda >= 13 else 525


def confirmed_targets() -> list[Target]:
    """The releases to choose among, oldest first: those that both NVIDIA and AWS are known to publish."""
    tags = load_facts()["sagemaker"]["tags"]
    return [t for t in releases() if t.release >= WIDEST and tags.get(t.release, {}).get("confirmed")]


def is_gpu_instance(instance_type: str) -> bool:
    return _family(instance_type)[0] in "gp"


def nvidia_uri(release: str, backends: Iterable[str] = ()) -> str:
    """Some backends come only in an image of their own."""
    special = (load_facts()["backends"].get(backend, {}).get("image") for backend in backends)
    return f"nvcr.io/nvidia/tritonserver:{release}-{next(filter(None, special), 'py3')}"


def nvidia_image(
    repository: Repository, names: Sequence[str], chosen: str | None, driver: int | None
) -> Image:
    """The image that is `chosen`, or that the models were built for, or else the newest that they fit."""
    chosen = chosen or _built_image(repository, names)
    if chosen is None or release_in(chosen) == chosen:
        known = confirmed_targets()
        usable = [target for target in known if needed_driver(target) <= (driver or 10**6)] or known
        release = chosen or _best_release(
            repository, names, [target.release for target in usable], exact=True
        )
        chosen = nvidia_uri(release, (backend_of(readable_config(repository, name)) for name in names))
    return _checked(Image(chosen, target_of_image(chosen)), repository, names)


def sagemaker_image(
    repository: Repository,
    names: Sequence[str],
    chosen: str | None,
    region: str | None,
    instance_type: str | None,
) -> Image:
    """As `nvidia_image`, among SageMaker's. Without an instance type it is the GPU image, which runs anywhere."""
    facts = load_facts()["sagemaker"]
    built = _built_image(repository, names)
    chosen = chosen or (built if built and ".dkr.ecr." in built else None)
    if chosen is None or release_in(chosen) == chosen:
        if region is None:
            raise TritonBuildError(
                "SageMaker's image depends on the region. Set AWS_REGION, or name an image."
            )
        usable = [
            release
            for release, tag in facts["tags"].items()
            if region not in (tag["not_in"] or ()) and _runs_on(release, instance_type, facts)
            if release in built_targets(repository, names) or (release >= WIDEST and tag["confirmed"])
        ]
        if not usable and chosen is None:
            raise TritonBuildError(
                f"No SageMaker Triton image is listed for {region}. Name one with `image`."
            )
        chosen = _sagemaker_uri(
            chosen or _best_release(repository, names, usable, exact=False), region, instance_type, facts
        )
    image = Image(chosen, target_of_image(chosen))
    capability = facts["compute_capabilities"].get(_family(instance_type)) if instance_type else None
    for fault in gpu_faults(repository, names, capability, f"the GPU of {instance_type}"):
        raise TritonBuildError(fault)
    if image.target is not None and instance_type is not None and is_gpu_instance(instance_type):
        if not _runs_on(image.target.release, instance_type, facts):
            raise TritonBuildError(
                f"The GPUs of {instance_type} are too old for release {image.target.release}. "
                "Choose release 24.09 or earlier, or a newer instance type."
            )
        if not has_their_cuda(repository, names, image.target):
            raise TritonBuildError(
                f"CTranslate2 needs CUDA 12 on a GPU, and {image.uri} has {image.target.cuda}. "
                "Choose release 25.07 or earlier."
            )
        earlier = [tag for release, tag in sorted(facts["tags"].items()) if release <= image.target.release]
        # The default host's driver may be too old for the image's CUDA, and it then fails without a log.
        image = replace(image, ami=earlier[-1]["ami"] if earlier else None)
    return _checked(image, repository, names)


def aws_registry(region: str, era: str) -> str | None:
    """Where AWS publishes its images. `era` is "current" or "legacy"."""
    facts = load_facts()["sagemaker"]
    account = facts[f"{era}_accounts"].get(region)
    return account and f"{account}.dkr.ecr.{region}.{facts['domains'].get(region, 'amazonaws.com')}"


def _sagemaker_uri(release: str, region: str, instance_type: str | None, facts: dict[str, Any]) -> str:
    tag = facts["tags"].get(release)
    era = tag["accounts"] if tag else "current" if release >= WIDEST else "legacy"
    if (registry := aws_registry(region, era)) is None:
        raise TritonBuildError(
            f"No registry of SageMaker's is known for release {release} in {region}. Name an `image`."
        )
    on_cpu = instance_type is not None and not is_gpu_instance(instance_type)
    uri = f"{registry}/sagemaker-tritonserver:{release}-py3{'-cpu' if on_cpu else ''}"
    if tag is None or not tag["confirmed"] or region in (tag["not_in"] or ()):
        logger.warning("It is unverified that release %s is published in %s: %s", release, region, uri)
    elif on_cpu and not tag["cpu_confirmed"]:
        logger.warning(
            "It is unverified that the CPU image %s exists. If it does not, name the same without '-cpu'.",
            uri,
        )
    return uri


def _best_release(repository: Repository, names: Sequence[str], usable: Sequence[str], exact: bool) -> str:
    """The models' own target, or the nearest later one of `usable` unless `exact`. Else the newest that fits."""
    built = max(filter(None, map(release_in, built_targets(repository, names))), default=None)
    if built is not None and exact:
        return built
    later = sorted(release for release in usable if built is not None and release >= built)
    order = [*later, *sorted(usable, reverse=True)]
    fitting = [target for target in map(resolve_target, order) if not faults_for(repository, names, target)]
    on_gpus = [target for target in fitting if has_their_cuda(repository, names, target)]
    return next((target.release for target in (*on_gpus, *fitting)), order[0])


def _built_image(repository: Repository, names: Sequence[str]) -> str | None:
    images = [target for target in built_targets(repository, names) if release_in(target) != target]
    if len(images) > 1:
        raise TritonBuildError(
            f"The models were built for different images: {', '.join(images)}. Name one as `image`."
        )
    return images[0] if images else None


def _checked(image: Image, repository: Repository, names: Sequence[str]) -> Image:
    if image.target is not None and (faults := faults_for(repository, names, image.target)):
        raise TritonBuildError("\n".join([f"The repository does not fit {image.uri}.", *faults]))
    warn_of_unknown_versions(repository, names, image.target)
    return image


def _family(instance_type: str) -> str:
    match = re.fullmatch(r"ml\.([a-z][\w-]*)\.\w+", instance_type)
    if match is None:
        raise TritonBuildError(f"An instance type looks like 'ml.g5.xlarge'. Got {instance_type!r}.")
    if re.match(r"[cmrt]\d+g", match[1]):
        raise TritonBuildError(
            f"{instance_type} has Arm processors, and Triton's images for SageMaker are x86-64."
        )
    return match[1]


def _runs_on(release: str, instance_type: str | None, facts: dict[str, Any]) -> bool:
    capability = facts["compute_capabilities"].get(_family(instance_type)) if instance_type else None
    return capability is None or release < _FIRST_FOR_TURING_ONLY or float(capability) >= 7.5
