"""Selects the models to deploy, verifies their signatures, and checks that Triton would load them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tritonbuild.checks.api import require_valid
from tritonbuild.errors import DeployError
from tritonbuild.repository import signing
from tritonbuild.repository.reader import Repository, choose_model, outermost


@dataclass(frozen=True)
class Bundle:
    """The models to deploy from one repository. The whole folder of each model is packaged.

    Attributes:
        members: For each model that clients call, the models that must be loaded for it, starting with itself.
        digests: The manifest digest of each signed model. A server that has them does not need the signing key.
    """

    repository: Repository
    members: dict[str, list[str]] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.members.values() for name in names))


def served_models(repository: Repository, name: str | None, several: bool) -> list[str]:
    """Return the models that clients will call.

    That is `name` if it is given. The default is the main model or, with `several`, every model that no other
    model calls.
    """
    if not repository.models:
        raise DeployError(
            f"The repository {repository.path} does not contain any models. It must have a folder for each model. "
            "Check the path, or create a model with `tb.build()`."
        )
    return outermost(repository) if several and name is None else [choose_model(repository, name)]


def checked_bundle(
    repository: Repository, members: dict[str, list[str]], variables: Mapping[str, str]
) -> Bundle:
    """Verify and check the models.

    `variables` are the server's environment variables. Digests that they pin are trusted in addition to the
    user's signing key.

    Raises:
        SignatureError: A signed model does not match its signature.
        DeployError: Triton would fail to load a model.
    """
    names = Bundle(repository, members).names
    folders = [repository.path / name for name in names]
    digests = signing.verify_models(folders, {**signing.trust(), **variables})
    require_valid(repository, names, DeployError)
    return Bundle(repository, members, digests)
