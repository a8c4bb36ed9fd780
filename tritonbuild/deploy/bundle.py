"""The models that a deployment ships, verified and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tritonbuild.checks.api import require_sound
from tritonbuild.errors import DeployError
from tritonbuild.repository import signing
from tritonbuild.repository.reader import Repository, choose_model, outermost


@dataclass(frozen=True)
class Bundle:
    """Models of a repository. Each ships as its whole folder.

    Attributes:
        members: For each model that callers use, the models to load for it, with that one first.
        digests: Those of the signed models' manifests. With them a server needs no signing key.
    """

    repository: Repository
    members: dict[str, list[str]] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.members.values() for name in names))


def served_models(repository: Repository, name: str | None, several: bool) -> list[str]:
    """The one that is named. Otherwise the main one, or with `several` all that no other model calls."""
    if not repository.models:
        raise DeployError(f"{repository.path} holds no model.")
    return outermost(repository) if several and name is None else [choose_model(repository, name)]


def checked_bundle(
    repository: Repository, members: dict[str, list[str]], variables: Mapping[str, str]
) -> Bundle:
    """`variables` are the server's, and may pin digests beside the user's key.

    Raises:
        SignatureError: A signed model is not what was signed.
        DeployError: Triton would refuse a model.
    """
    names = Bundle(repository, members).names
    folders = [repository.path / name for name in names]
    digests = signing.verify_models(folders, {**signing.trust(), **variables})
    require_sound(repository, names, DeployError)
    return Bundle(repository, members, digests)
