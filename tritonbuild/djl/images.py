"""DJL's versions, and their images."""

import logging
import re

from packaging.version import Version

from tritonbuild.checks.images import Image, aws_registry
from tritonbuild.errors import DeployError
from tritonbuild.repository.targets import load_facts

logger = logging.getLogger(__name__)


def choose_version(asked: str | None, image_uri: str | None) -> Version:
    """The one asked for, else the one in the image's tag, else the newest."""
    known = sorted({_version_of(tag) for tag in load_facts()["djl"]["tags_not_in"]})
    tagged = re.search(r"djl[\w-]*:(0\.\d+\.\d+)\b", image_uri or "")
    if asked is None:
        return Version(tagged[1]) if tagged else known[-1]
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", asked) or (not image_uri and Version(asked) not in known):
        raise DeployError(
            f"djl_version must be one of {', '.join(map(str, known))}, not '{asked}'. For another, give its image_uri."
        )
    if tagged and Version(tagged[1]) != Version(asked):
        raise DeployError(f"djl_version is {asked}, and image_uri is of version {tagged[1]}. Keep one.")
    return Version(asked)


def choose_image(uri: str | None, version: Version | None, engine: str, on_gpu: bool, region: str) -> Image:
    """Without a version, the newest image that has the engine."""
    facts = load_facts()["djl"]
    if uri is None:
        tags = [tag for tag in facts["tags_not_in"] if version in (None, _version_of(tag))]
        kinds = ["lmi", "deepspeed"] if on_gpu else ["cpu", "lmi", "deepspeed"]  # A GPU's runs on a CPU too.
        if engine == "fastertransformer":
            kinds = [engine]
        fitting = next(filter(None, ([tag for tag in tags if f"-{kind}" in tag] for kind in kinds)), None)
        registry = aws_registry(region, "current")
        if not fitting or registry is None:
            raise DeployError(
                f"No image of DJL {version or ''} with {engine} is known in {region}. Give an image_uri."
            )
        listed = [tag for tag in fitting if region not in (facts["tags_not_in"][tag] or ())]
        tag = max(listed or fitting, key=lambda tag: [int(number) for number in re.findall(r"\d+", tag)])
        uri = f"{registry}/djl-inference:{tag}"
        if not listed or facts["tags_not_in"][tag] is None:
            logger.warning("It is unverified that %s is published in %s.", uri, region)
    return Image(uri, None, facts["amis"].get(uri.rpartition("-")[2]) if on_gpu else None)


def _version_of(tag: str) -> Version:
    return Version(tag.partition("-")[0])
