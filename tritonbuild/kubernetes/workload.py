"""Combines a repository and the user's settings into a description of what to run."""

import os
import re
from dataclasses import dataclass

from tritonbuild.checks.api import require_valid
from tritonbuild.deploy.bundle import Bundle, served_models
from tritonbuild.errors import DeployError
from tritonbuild.kubernetes.settings import Settings
from tritonbuild.kubernetes.sizing import Size, estimate
from tritonbuild.repository import signing
from tritonbuild.repository.reader import Repository, as_repository, with_dependencies

Source = Repository | str | os.PathLike[str]


@dataclass(frozen=True)
class Workload:
    name: str
    bundle: Bundle
    size: Size
    settings: Settings

    @property
    def signed_models(self) -> list[str]:
        return [name for name in self.bundle.names if signing.is_signed(self.bundle.repository.path / name)]


def describe(repo: Source, settings: Settings) -> Workload:
    repository = as_repository(repo)
    called = settings.models or served_models(repository, None, several=True)
    bundle = Bundle(repository, {name: with_dependencies(repository, [name]) for name in called})
    require_valid(repository, bundle.names, DeployError)
    needed = estimate(bundle)
    if settings.gpus is not None and settings.gpus < needed.gpus:
        raise DeployError(
            f"The argument `gpus` is {settings.gpus}, but the models are configured to use {needed.gpus}. "
            "Remove the argument, or build the models for other devices with `tb.build(device=...)`."
        )
    size = Size(
        str(settings.cpu or needed.cpu),
        settings.memory or needed.memory,
        settings.shm_size or needed.shm,
        settings.gpus or needed.gpus,
    )
    subject = called[0] if len(called) == 1 else repository.path.resolve().name
    default = re.sub(r"[^a-z0-9]+", "-", f"tritonbuild-{subject}".lower())[:63].rstrip("-")
    return Workload(settings.name or default, bundle, size, settings)
