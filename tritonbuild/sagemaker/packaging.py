"""`package`: a repository as the archives that SageMaker takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.deploy.bundle import Bundle, checked_bundle, served_models
from tritonbuild.deploy.image import require_fit
from tritonbuild.errors import DeployError
from tritonbuild.host.files import locked_folder
from tritonbuild.repository import archive
from tritonbuild.repository.reader import Repository, as_repository


@dataclass(frozen=True)
class Package:
    """What `package` wrote.

    Attributes:
        path: The archive, or the folder of archives.
        archives: Each archive, by the name of the model that it serves.
        environment: The variables that SageMaker's container needs for them. None is secret.
    """

    path: Path
    archives: dict[str, Path]
    environment: dict[str, str]

    def __fspath__(self) -> str:
        return str(self.path)


def package(
    repo: Repository | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    also: Sequence[str] = (),
    multi_model: bool = False,
    image: str | None = None,
) -> Package:
    """Write a model, with the models that it calls, as a model.tar.gz. The same files give the same bytes.

    Args:
        path: A file that ends in .tar.gz, or a folder.
        name: The model to serve. By default the repository's main one, or with `multi_model` all such.
        also: Further models to load, which its own Python code calls.
        multi_model: Write NAME.tar.gz for each model, for a multi-model endpoint.
        image: The image or release that it must fit. By default, the one that it was built for.

    Raises:
        SignatureError: A signed model is not what was signed.
        DeployError: It would not work in the image.
    """
    repository, path = as_repository(repo), Path(path).absolute()
    with locked_folder(repository.path):  # So that no build comes between checking and packing.
        bundle = checked_bundle(repository, choose_members(repository, name, also, multi_model), {})
        archives = write_archives(bundle, path, multi_model, image)
    served = None if multi_model else bundle.names
    environment = archive.container_environment(repository, served, bundle.digests.values())
    return Package(path if multi_model else next(iter(archives.values())), archives, environment)


def choose_members(
    repository: Repository, name: str | None, also: Sequence[str], multi_model: bool
) -> dict[str, list[str]]:
    """The models in each archive, by the one that it serves."""
    mains = served_models(repository, name, several=multi_model)
    return {main: archive.members_of(repository, main, multi_model, also) for main in mains}


def write_archives(bundle: Bundle, path: Path, multi_model: bool, image: str | None) -> dict[str, Path]:
    require_fit(bundle, image)
    if not path.name.endswith(".tar.gz"):
        archives = {main: path / f"{main if multi_model else 'model'}.tar.gz" for main in bundle.members}
    elif len(bundle.members) == 1:
        archives = dict.fromkeys(bundle.members, path)
    else:
        raise DeployError(
            f"There is an archive for each of {', '.join(bundle.members)}, so the path must be a folder."
        )
    try:
        for main, file in archives.items():
            archive.write_archive(bundle.repository, bundle.members[main], file)
    except OSError as error:
        raise DeployError(f"The archive could not be written: {error}") from error
    return archives
