"""Splits the models' files into layers, so that changing a small file does not push the large ones again."""

import filecmp
import logging
import os
from pathlib import Path

from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.containers.entrypoint import MODELS
from tritonbuild.deploy.containers.files import Files, is_cache, tree
from tritonbuild.errors import DeployError
from tritonbuild.repository.config import CONFIG_FILE, backend_of, parameter
from tritonbuild.repository.environments import ENV_KEY, MODEL_DIRECTORY, env_path
from tritonbuild.repository.examples import EXAMPLES_FILE
from tritonbuild.repository.manifest import MANIFEST_FILE
from tritonbuild.repository.signing import key_path

logger = logging.getLogger(__name__)

_LARGE_BYTES = 100_000


def model_layers(bundle: Bundle) -> dict[str, Files]:
    """Return the layers by name, starting with the one that changes least often."""
    layers: dict[str, Files] = {
        name: {} for name in ("environments", "weights", "files", "examples", "configs")
    }
    key = key_path()
    for name in bundle.names:
        folder, environment = bundle.repository.path / name, _environment(bundle, name)
        if backend_of(bundle.repository.config(name)) == "vllm":
            logger.warning(
                "The weights of model '%s' are not in the repository, so the image does not hold them. vLLM loads "
                "them when the container starts, from the Hub or from the path in the model's model.json.",
                name,
            )
        for path, file in tree(folder, f"{MODELS}/{name}", is_cache).items():
            if not isinstance(file, Path):
                layers["files"][path] = file
            elif key.is_file() and filecmp.cmp(file, key, shallow=False):
                raise DeployError(
                    f"The file {file} is your signing key, which must not be in an image. Move it out of the "
                    "model's folder."
                )
            else:
                layers[_layer_of(file, folder, environment)][path] = file
    return layers


def _layer_of(file: Path, model: Path, environment: Path | None) -> str:
    if file in (model / CONFIG_FILE, model / MANIFEST_FILE) or file.parent == model / "configs":
        return "configs"
    if environment is not None and file.is_relative_to(environment):
        return "environments"
    if file.name == EXAMPLES_FILE or file.parent == model / "warmup":
        return "examples"
    return "weights" if file.stat().st_size >= _LARGE_BYTES else "files"


def _environment(bundle: Bundle, name: str) -> Path | None:
    """Return the path of a model's packed environment, which must be among the files that the image gets."""
    root, config = bundle.repository.path, bundle.repository.config(name)
    if (path := env_path(root / name, config)) is None:
        return None
    path, written = Path(os.path.normpath(path)), str(parameter(config, ENV_KEY))
    is_included = any(path.is_relative_to(os.path.normpath(root / other)) for other in bundle.names)
    # Any other absolute path refers to the base image.
    if path.exists() and not (is_included and written.startswith(MODEL_DIRECTORY)):
        raise DeployError(
            f"Model '{name}' expects its packed environment at {written}, which would not be in the image. Move it "
            f"into the model's folder, and set the config parameter {ENV_KEY} to '{MODEL_DIRECTORY}/{path.name}'."
        )
    return root / os.path.relpath(path, root)
