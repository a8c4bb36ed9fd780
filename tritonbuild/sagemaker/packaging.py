"""`package`, which writes a repository as the archives that SageMaker loads."""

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
    """The archives that `package` wrote. It can be used wherever a path is accepted.

    Attributes:
        path: The archive or, with `multi_model`, the path that was passed to `package`.
        archives: The path of each archive, by the name of the model that it serves.
        environment: The environment variables that the SageMaker container needs to serve the archives. They
            contain no secrets.

    Examples:
        >>> package = sagemaker.package(repo, "dist")
        >>> {name: path.name for name, path in package.archives.items()}
        {'model': 'model.tar.gz'}
        >>> package.environment["SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"]
        'model'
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
    """Write a model and the models that it calls as a model.tar.gz for SageMaker.

    Signatures are verified first, and the models are checked against the image's ONNX versions, Python version
    and packages. The archive is reproducible, so the same files always produce the same bytes.

    Args:
        repo: The model repository, or its path.
        path: A file name that ends in .tar.gz, or a folder to write model.tar.gz into. It must be outside the
            repository.
        name: The model to serve. The default is the repository's main model or, with `multi_model`, every model
            that no other model calls.
        also: Additional models to package and load. List the models that handwritten Python code calls. The
            steps of a pipeline are included automatically.
        multi_model: If True, write a separate NAME.tar.gz for each model, for a multi-model endpoint.
        image: The image URI or Triton release that the models must be compatible with. The default is the
            target that they were built for. Without a target, they must work in at least one known release.

    Returns:
        A `Package` with the paths of the archives and the environment variables that the container needs.

    Raises:
        SignatureError: A signed model does not match its signature.
        DeployError: A model would not work in the image, or the archive could not be written.

    Examples:
        >>> sagemaker.package(repo, "dist").path.name
        'model.tar.gz'
    """
    repository, path = as_repository(repo), Path(path).absolute()
    with locked_folder(repository.path):  # Keeps a build from running between checking and packaging.
        bundle = checked_bundle(repository, choose_members(repository, name, also, multi_model), {})
        archives = write_archives(bundle, path, multi_model, image)
    served = None if multi_model else bundle.names
    environment = archive.container_environment(repository, served, bundle.digests.values())
    return Package(path if multi_model else next(iter(archives.values())), archives, environment)


def choose_members(
    repository: Repository, name: str | None, also: Sequence[str], multi_model: bool
) -> dict[str, list[str]]:
    """Return the models in each archive, by the name of the model that the archive serves."""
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
            f"The output path {path} is a single file, but each of the models {', '.join(bundle.members)} "
            "needs its own archive. Use a folder as the output path."
        )
    try:
        for main, file in archives.items():
            archive.write_archive(bundle.repository, bundle.members[main], file)
    except OSError as error:
        raise DeployError(f"Failed to write the archive to {path}: {error}") from error
    return archives
