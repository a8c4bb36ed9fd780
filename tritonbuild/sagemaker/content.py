"""Loads the models to deploy from a repository, an archive or an S3 URL."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from tritonbuild._backends.python import model as loader
from tritonbuild.deploy.bundle import Bundle, checked_bundle
from tritonbuild.errors import DeployError, SignatureError
from tritonbuild.host.files import locked_folder
from tritonbuild.repository import archive, signing
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.manifest import MANIFEST_FILE
from tritonbuild.repository.reader import Repository, as_repository
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws
from tritonbuild.sagemaker.packaging import choose_members, write_archives
from tritonbuild.sagemaker.settings import Settings

Source = Repository | str | os.PathLike[str]


@dataclass(frozen=True)
class Content:
    """The models to deploy and the location of their archives.

    Attributes:
        bundle: The models. Its repository contains at least their configs, manifests and examples.
        archives: The files to upload, by the name of the model that each one serves.
        url: The location of the archive, if it is already in S3.
        environment: The environment variables that the server needs, if the server is not Triton.
    """

    bundle: Bundle
    archives: dict[str, Path] = field(default_factory=dict)
    url: str | None = None
    environment: dict[str, str] | None = None


def open_content(source: Source, settings: Settings, aws: Aws, scratch: Path) -> Content:
    """Open and check the models. A repository is not packaged until `with_archives`, because that is slow."""
    if isinstance(source, str) and source.startswith("s3://"):
        return _in_s3(source, settings, aws, scratch)
    packed = Path(source) if Path(source).is_file() else None
    if packed is not None:
        archive.unpack(packed, scratch / "unpacked")
        if (scratch / "unpacked" / CONFIG_FILE).exists():
            raise DeployError(
                f"The archive {packed} has {CONFIG_FILE} at its root, but it must contain the model's folder. "
                f"Create it again from the parent folder, so that it contains MODEL/{CONFIG_FILE}."
            )
    repository = Repository(scratch / "unpacked") if packed else as_repository(source)
    members = choose_members(repository, settings.name, settings.also, settings.multi_model)
    if packed and len(members) > 1:
        raise DeployError(
            f"The archive {packed} contains several models ({', '.join(members)}), but a multi-model endpoint "
            "needs a separate archive for each one. Deploy the repository folder instead of the archive."
        )
    bundle = checked_bundle(repository, members, settings.environment)
    return Content(bundle, dict.fromkeys(members, packed) if packed else {})


def with_archives(content: Content, settings: Settings, image: str, scratch: Path) -> Content:
    if content.url or content.archives:
        return content
    repository = content.bundle.repository
    with locked_folder(repository.path):  # Keeps a build from running between checking and packaging.
        members = choose_members(repository, settings.name, settings.also, settings.multi_model)
        if checked_bundle(repository, members, settings.environment) != content.bundle:
            raise DeployError(
                f"The repository {repository.path} was rebuilt while it was being deployed. Deploy it again."
            )
        archives = write_archives(content.bundle, scratch / "packed", settings.multi_model, image)
    return replace(content, archives=archives)


def _in_s3(url: str, settings: Settings, aws: Aws, scratch: Path) -> Content:
    if settings.multi_model:
        # The URL is a folder. Its archives are not checked, because anyone may have made them or add more.
        return Content(Bundle(Repository(scratch)), url=url.rstrip("/") + "/")
    repository = storage.read_head(aws, url, scratch / "head")
    bundle = Bundle(repository, choose_members(repository, settings.name, settings.also, multi_model=False))
    trusted = {**signing.trust(), **settings.environment}
    for name in bundle.names:
        file = repository.path / name / MANIFEST_FILE
        if file.is_file() and "hmac" in json.loads(file.read_bytes()):
            try:  # The backend checks the files against the manifest, so only the manifest is verified here.
                bundle.digests[name] = loader.digest(loader.trusted_manifest(file.parent, trusted))
            except loader.IntegrityError as error:
                raise SignatureError(
                    f"The signature of model '{name}' in {url} could not be verified: {error}."
                ) from None
    return Content(bundle, url=url)
