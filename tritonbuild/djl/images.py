"""Chooses the DJL version and its SageMaker image."""

import logging
import re

from packaging.version import Version

from tritonbuild.checks.images import Image, aws_registry
from tritonbuild.errors import DeployError
from tritonbuild.repository.targets import load_facts

logger = logging.getLogger(__name__)


def choose_version(asked: str | None, image_uri: str | None) -> Version:
    """Return the requested version. The default is the version in the image tag, or else the newest known."""
    known = sorted({_version_of(tag) for tag in load_facts()["djl"]["tags_not_in"]})
    tagged = re.search(r"djl[\w-]*:(0\.\d+\.\d+)\b", image_uri or "")
    if asked is None:
        return Version(tagged[1]) if tagged else known[-1]
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", asked):
        raise DeployError(
            f"The argument `djl_version` must be a version number such as {known[-1]}, but it is '{asked}'."
        )
    if not image_uri and Version(asked) not in known:
        raise DeployError(
            f"The argument `djl_version` is {asked}, but tritonbuild only knows the images of the versions "
            f"{', '.join(map(str, known))}. Choose one of them, or name the image with `DJLModel(image_uri=...)`."
        )
    if tagged and Version(tagged[1]) != Version(asked):
        raise DeployError(
            f"The argument `djl_version` is {asked}, but the argument `image_uri` is an image of version "
            f"{tagged[1]}. Remove one of them."
        )
    return Version(asked)


def choose_image(uri: str | None, version: Version | None, engine: str, on_gpu: bool, region: str) -> Image:
    """Return the image to run. If `version` is None, it is the newest image that includes the engine."""
    facts = load_facts()["djl"]
    if uri is None:
        tags = [tag for tag in facts["tags_not_in"] if version in (None, _version_of(tag))]
        # A GPU image also runs on a CPU instance, so it is the fallback there.
        kinds = ["lmi", "deepspeed"] if on_gpu else ["cpu", "lmi", "deepspeed"]
        if engine == "fastertransformer":
            kinds = [engine]
        fitting = next(filter(None, ([tag for tag in tags if f"-{kind}" in tag] for kind in kinds)), None)
        registry = aws_registry(region, "current")
        if not fitting or registry is None:
            release = f"DJL {version}" if version else "DJL"
            raise DeployError(
                f"tritonbuild does not know of a {release} image with the engine {engine} in the region {region}. "
                "Name an image with `DJLModel(image_uri=...)`."
            )
        listed = [tag for tag in fitting if region not in (facts["tags_not_in"][tag] or ())]
        tag = max(listed or fitting, key=lambda tag: [int(number) for number in re.findall(r"\d+", tag)])
        uri = f"{registry}/djl-inference:{tag}"
        if not listed or facts["tags_not_in"][tag] is None:
            logger.warning(
                "tritonbuild cannot confirm that the image %s is published in %s. If SageMaker does not find it, "
                "name another image with `DJLModel(image_uri=...)`.",
                uri,
                region,
            )
    return Image(uri, None, facts["amis"].get(uri.rpartition("-")[2]) if on_gpu else None)


def _version_of(tag: str) -> Version:
    return Version(tag.partition("-")[0])
