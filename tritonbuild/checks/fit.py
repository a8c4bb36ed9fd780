"""Whether models are compatible with the image of a Triton release."""

import contextlib
from collections.abc import Iterable

from tritonbuild.checks.model import Context, read_model
from tritonbuild.checks.rules.table import RULES, About
from tritonbuild.checks.rules.target import cuda
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.targets import Target, release_in, resolve_target


def target_of_image(image: str) -> Target | None:
    """The `Target` for an image, or None if the image's tag does not contain a release."""
    return resolve_target(image) if release_in(image) else None


def built_targets(repository: Repository, names: Iterable[str]) -> list[str]:
    """The targets that these models were built for, without duplicates."""
    manifests = filter(None, (read_manifest(repository.path / name) for name in names))
    records = (record for manifest in manifests for record in manifest.versions.values())
    return sorted({record.target for record in records if record.target})


def incompatibilities(repository: Repository, names: Iterable[str], target: Target) -> list[str]:
    """The reasons why these models would not work in the target's image, each followed by its fix."""
    rules = [rule for rule, about in RULES.items() if about is About.IMAGE]
    found = []
    for name in names:
        with contextlib.suppress(OSError):
            model = read_model(repository.path / name)
            faults = [fault for rule in rules for fault in rule(model, Context(target))]
            found += [f"Model '{name}': {f.message} {f.fix}" for f in faults if f.severity == "error"]
    return list(dict.fromkeys(found))


def cuda_matches(repository: Repository, names: Iterable[str], target: Target) -> bool:
    """Whether the target has the CUDA version that these models need to run on a GPU."""
    return not any(any(cuda(read_model(repository.path / name), Context(target))) for name in names)
