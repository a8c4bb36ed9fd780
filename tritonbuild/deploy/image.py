"""Checks the requirements that a bundle has for its image and its hardware."""

from collections.abc import Callable, Sequence

from tritonbuild.checks.fit import built_targets, incompatibilities, target_of_image
from tritonbuild.checks.images import Image, confirmed_targets
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.errors import DeployError, TritonBuildError
from tritonbuild.repository.reader import Repository
from tritonbuild.server.view import needs_gpu

# A function that finds a platform's image for some models. Its last argument is the user's image or release.
Catalog = Callable[[Repository, Sequence[str], str | None], Image]


def choose_image(bundle: Bundle, chosen: str | None, catalog: Catalog) -> Image:
    try:
        return catalog(bundle.repository, bundle.names, chosen)
    except TritonBuildError as error:
        raise DeployError(str(error)) from error


def gpu_models(bundle: Bundle) -> list[str]:
    """Return the models that require a GPU."""
    return [name for name in bundle.names if needs_gpu(bundle.repository.config(name))]


def require_fit(bundle: Bundle, image: str | None) -> None:
    """Raise `DeployError` unless the models work in `image`, which defaults to the target they were built for.

    If there is neither an image nor a target, they must work in at least one known release.
    """
    named = [image] if image else built_targets(bundle.repository, bundle.names)
    candidates = [target_of_image(text) for text in named] or confirmed_targets()
    found = [
        incompatibilities(bundle.repository, bundle.names, target) if target else [] for target in candidates
    ]
    if all(found):
        what = named[-1] if named else "any Triton image"
        summary = f"The repository {bundle.repository.path} is not compatible with {what}."
        raise DeployError("\n".join([summary, *found[-1]]))
