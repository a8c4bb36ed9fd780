"""What a bundle needs of its image and its machine."""

from collections.abc import Callable, Sequence

from tritonbuild.checks.fit import built_targets, faults_for, target_of_image
from tritonbuild.checks.images import Image, confirmed_targets
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.errors import DeployError, TritonBuildError
from tritonbuild.repository.reader import Repository
from tritonbuild.server.view import needs_gpu

# Finds a platform's image for some models, given the image or release that the user chose, if any.
Catalogue = Callable[[Repository, Sequence[str], str | None], Image]


def choose_image(bundle: Bundle, chosen: str | None, catalogue: Catalogue) -> Image:
    try:
        return catalogue(bundle.repository, bundle.names, chosen)
    except TritonBuildError as error:
        raise DeployError(str(error)) from error


def gpu_models(bundle: Bundle) -> list[str]:
    """The models that load only on a machine with a GPU."""
    return [name for name in bundle.names if needs_gpu(bundle.repository.config(name))]


def require_fit(bundle: Bundle, image: str | None) -> None:
    """Without an image or a target, it must fit some release."""
    named = [image] if image else built_targets(bundle.repository, bundle.names)
    candidates = [target_of_image(text) for text in named] or confirmed_targets()
    found = [faults_for(bundle.repository, bundle.names, target) if target else [] for target in candidates]
    if all(found):
        what = named[-1] if named else "any Triton image"
        raise DeployError("\n".join([f"The repository does not fit {what}.", *found[-1]]))
