"""What is to be deployed, whether it came as a repository, as an archive or as an S3 URL."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from tritonbuild._backends.python import model as loader
from tritonbuild.checks.api import require_sound
from tritonbuild.errors import DeployError, SignatureError
from tritonbuild.repository import archive, signing
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.manifest import MANIFEST_FILE
from tritonbuild.repository.reader import Repository, as_repository
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws
from tritonbuild.sagemaker.packaging import all_members, choose_members, package
from tritonbuild.sagemaker.settings import Settings

Source = Repository | str | os.PathLike[str]


@dataclass(frozen=True)
class Content:
    """Models, and where their archives are.

    Attributes:
        repository: Has at least their configs, manifests and examples.
        members: The models in each archive, by the one that it serves.
        digests: Those of the signed models' manifests, which the user's key or pins vouch for.
        archives: The files to upload, by the model that each serves.
        url: Where it is already in S3.
        environment: For a server other than Triton, the variables that it needs.
    """

    repository: Repository
    members: dict[str, list[str]]
    digests: dict[str, str]
    archives: dict[str, Path] = field(default_factory=dict)
    url: str | None = None
    environment: dict[str, str] | None = None

    @property
    def names(self) -> list[str]:
        return all_members(self.members)


def open_content(source: Source, settings: Settings, aws: Aws, scratch: Path) -> Content:
    """Does not pack a repository yet, which is slow."""
    trusted = {**signing.trust(), **settings.environment}
    if isinstance(source, str) and source.startswith("s3://"):
        return _in_s3(source, settings, aws, scratch, trusted)
    packed = Path(source) if Path(source).is_file() else None
    if packed is not None:
        archive.unpack(packed, scratch / "unpacked")
        if (scratch / "unpacked" / CONFIG_FILE).exists():
            raise DeployError(f"{packed} must hold the model's folder, and it has {CONFIG_FILE} at its root.")
    repository = Repository(scratch / "unpacked") if packed else as_repository(source)
    members = choose_members(repository, settings.name, settings.also, settings.multi_model)
    if packed and len(members) > 1:
        raise DeployError(
            f"{packed} holds {', '.join(members)}. A multi-model endpoint needs an archive for each."
        )
    digests = signing.verify_models([repository.path / name for name in all_members(members)], trusted)
    require_sound(repository, all_members(members), DeployError)
    return Content(repository, members, digests, dict.fromkeys(members, packed) if packed else {})


def with_archives(content: Content, settings: Settings, image: str, scratch: Path) -> Content:
    if content.url or content.archives:
        return content
    made = package(
        content.repository,
        scratch / "packed",
        name=settings.name,
        also=settings.also,
        multi_model=settings.multi_model,
        image=image,
    )
    pinned = ",".join(
        value for name, value in made.environment.items() if name.startswith(loader.DIGESTS_VARIABLE)
    )
    if not all(digest in pinned for digest in content.digests.values()):
        raise DeployError(
            f"{content.repository.path} was rebuilt while it was being deployed. Deploy it again."
        )
    return replace(content, archives=made.archives)


def _in_s3(url: str, settings: Settings, aws: Aws, scratch: Path, trusted: dict[str, str]) -> Content:
    if settings.multi_model:  # A folder of archives, which may be anyone's and may grow.
        (scratch / "head").mkdir()
        return Content(Repository(scratch / "head"), {}, {}, url=url.rstrip("/") + "/")
    repository = storage.read_head(aws, url, scratch / "head")
    members = choose_members(repository, settings.name, settings.also, multi_model=False)
    digests = {}
    for name in all_members(members):
        file = repository.path / name / MANIFEST_FILE
        if file.is_file() and "hmac" in json.loads(file.read_bytes()):
            try:  # The backend checks the files against the manifest, so the manifest is enough here.
                digests[name] = loader.digest(loader.trusted_manifest(file.parent, trusted))
            except loader.IntegrityError as error:
                raise SignatureError(f"Model '{name}' in {url} cannot be trusted: {error}.") from None
    return Content(repository, members, digests, url=url)
