"""Facts about Triton releases and their images. They are data, which a user can extend or correct."""

import functools
import json
import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import read_typed_text

logger = logging.getLogger(__name__)

WIDEST = "23.12"  # Without a target, a build aims to load in this release and all later ones.
EMBEDDED = "24.10"
FIRST_WITH_BF16 = "26.03"  # At the edges of an ONNX model.

_RELEASE = re.compile(r"r?(\d\d\.\d\d)(?!\d)")


@dataclass(frozen=True)
class Target:
    """A Triton release, and the image that it was named by, if any."""

    release: str
    python: str
    onnxruntime: str
    max_ir: int
    max_opset: int
    stub_accepts_numpy2: bool
    tensorrt: str | None = None
    image: str | None = None

    @property
    def cuda(self) -> int:
        """Its major version."""
        return 13 if self.release >= "25.08" else 12


def load_facts() -> dict[str, Any]:
    """The shipped data, with the file that TRITONBUILD_IMAGES names merged over it."""
    override = os.environ.get("TRITONBUILD_IMAGES")
    return _facts(override, read_typed_text(Path(override)) if override else "")


@functools.lru_cache(4)
def _facts(override: str | None, text: str) -> dict[str, Any]:
    facts = json.loads((Path(__file__).parent / "data" / "images.json").read_bytes())
    if override:
        try:
            _merge(facts, json.loads(text))
        except (ValueError, AttributeError) as error:
            raise TritonBuildError(
                f"{override} (TRITONBUILD_IMAGES) is not a JSON object: {error}"
            ) from error
    return facts


def releases() -> list[Target]:
    """Every release in the data, oldest first. A fact that one lacks is taken from the release before."""
    found = []
    inherited: dict[str, Any] = {}
    for release, facts in sorted(load_facts()["releases"].items()):
        for key in ("python", "onnxruntime", "max_ir", "max_opset", "stub_accepts_numpy2"):
            if facts.get(key) is not None:
                inherited[key] = facts[key]
        found.append(Target(release, tensorrt=facts.get("tensorrt"), **inherited))
    return found


def release_in(text: str) -> str | None:
    """The release that a text is, or that an image's tag starts with."""
    match = _RELEASE.match(text.split("@")[0].rsplit(":", 1)[-1])
    return match[1] if match else None


def resolve_target(target: str) -> Target:
    """The facts for a release such as "25.09", or for an image whose tag starts with a release."""
    if not isinstance(target, str):
        raise TritonBuildError(f"target must be text such as '25.09', not {target!r}.")
    image = target if ":" in target or "/" in target else None
    named = release_in(target)
    if named is None and image is None:
        raise TritonBuildError(
            f"target must be a Triton release such as '25.09', or an image's name with its tag. Got '{target}'."
        )
    release = named or WIDEST
    known = releases()
    nearest = ([known[0], *(facts for facts in known if facts.release <= release)])[-1]
    exact = nearest.release == named
    if not exact:
        logger.warning(
            "'%s' is not a Triton release that tritonbuild knows, so the facts of %s are used. "
            "A file named by TRITONBUILD_IMAGES can add it.",
            target,
            nearest.release,
        )
    return replace(nearest, release=release, image=image, tensorrt=nearest.tensorrt if exact else None)


def oldest_release_for(ir: int, opset: int) -> str | None:
    """The first release whose ONNX Runtime reads this IR version and opset."""
    return next((t.release for t in releases() if t.max_ir >= ir and t.max_opset >= opset), None)


def _merge(into: dict[str, Any], update: dict[str, Any]) -> None:
    for key, value in update.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        else:
            into[key] = value
