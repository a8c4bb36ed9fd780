"""`package`: a repository as the archives that SageMaker takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.checks.api import require_sound
from tritonbuild.checks.fit import built_targets, faults_for, target_of_image
from tritonbuild.checks.images import confirmed_targets
from tritonbuild.errors import DeployError
from tritonbuild.host.files import locked_folder
from tritonbuild.repository import archive, signing
from tritonbuild.repository.reader import Repository, as_repository, choose_model, outermost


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
        members = choose_members(repository, name, also, multi_model)
        names = all_members(members)
        digests = signing.verify_models([repository.path / model for model in names], signing.trust())
        require_sound(repository, names, DeployError)
        _check_fit(repository, names, image)
        if not path.name.endswith(".tar.gz"):
            archives = {main: path / f"{main if multi_model else 'model'}.tar.gz" for main in members}
        elif len(members) == 1:
            archives = dict.fromkeys(members, path)
        else:
            raise DeployError(
                f"There is an archive for each of {', '.join(members)}, so the path must be a folder."
            )
        try:
            for main, file in archives.items():
                archive.write_archive(repository, members[main], file)
        except OSError as error:
            raise DeployError(f"The archive could not be written: {error}") from error
    environment = archive.container_environment(repository, None if multi_model else names, digests.values())
    return Package(path if multi_model else next(iter(archives.values())), archives, environment)


def choose_members(
    repository: Repository, name: str | None, also: Sequence[str], multi_model: bool
) -> dict[str, list[str]]:
    """The models in each archive, by the one that it serves."""
    if not repository.models:
        raise DeployError(f"{repository.path} holds no model.")
    mains = outermost(repository) if multi_model and name is None else [choose_model(repository, name)]
    return {main: archive.members_of(repository, main, multi_model, also) for main in mains}


def all_members(members: dict[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in members.values() for name in names))


def _check_fit(repository: Repository, names: list[str], image: str | None) -> None:
    """Without an image or a target, it must fit some release."""
    named = [image] if image else built_targets(repository, names)
    candidates = [target_of_image(text) for text in named] or confirmed_targets()
    found = [faults_for(repository, names, target) if target else [] for target in candidates]
    if all(found):
        what = named[-1] if named else "any Triton image"
        raise DeployError("\n".join([f"The repository does not fit {what}.", *found[-1]]))
