"""The build context: a Dockerfile, and one folder for each layer that it copies."""

import contextlib
import json
import tempfile
from pathlib import Path

from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.containers.base import Base
from tritonbuild.deploy.containers.entrypoint import HOME, PROBE_PORT, PUBLIC_PORTS
from tritonbuild.deploy.containers.files import Files, write_folder
from tritonbuild.deploy.containers.model_layers import model_layers
from tritonbuild.deploy.containers.server_layers import OWN_PYTHON, server_layers, settings_file
from tritonbuild.errors import DeployError
from tritonbuild.host.files import remove_tree

# This line marks a folder whose Dockerfile and layers may be replaced.
_HEADER = "# Written by tritonbuild. Writing the context again replaces this file and the folder layers/."
_DOCKERFILE, _LAYERS = "Dockerfile", "layers"


def build_context(bundle: Bundle, base: Base, slim: bool, gateway: bool) -> Files:
    models = model_layers(bundle)
    layers = {**server_layers(bundle, base, slim, gateway), **models}
    layers["configs"] |= settings_file(bundle, slim, gateway)
    layers = {name: files for name, files in layers.items() if files}
    context: Files = {_DOCKERFILE: _dockerfile(base.image, list(layers), gateway).encode()}
    for name, files in layers.items():
        context |= {f"{_LAYERS}/{name}/{path}": content for path, content in files.items()}
    return context


def _dockerfile(base: str, layers: list[str], gateway: bool) -> str:
    """The base's name is the only text from the user, and it has been validated."""
    python = f"{OWN_PYTHON}/bin/python3" if "python" in layers else "python3"
    ports = [PUBLIC_PORTS["http"]] if gateway else PUBLIC_PORTS.values()
    probe = [python, "-I", "-S", f"{HOME}/health.py", "--probe", str(PROBE_PORT)]
    lines = [
        _HEADER,
        f"FROM {base}",
        *(f"COPY {_LAYERS}/{name}/ /" for name in layers),
        # Libraries look for the user's name, and the base image may have no user 1000.
        "ENV HOME=/tmp USER=triton ORT_DISABLE_TELEMETRY=1",
        "WORKDIR /tmp",
        "USER 1000:1000",
        f"EXPOSE {' '.join(map(str, [*ports, PROBE_PORT]))}",
        f"HEALTHCHECK --interval=10s --start-period=10m CMD {json.dumps(probe)}",
        f"ENTRYPOINT {json.dumps([python, '-B', f'{HOME}/entrypoint.py'])}",
    ]
    return "\n".join(lines) + "\n"


def check_destination(folder: Path, repository: Path) -> None:
    if folder.resolve().is_relative_to(repository.resolve()):
        raise DeployError(
            f"The build context cannot be written to {folder}, because that is inside the model repository. "
            f"Choose a folder outside {repository}."
        )
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    dockerfile = folder / _DOCKERFILE
    is_ours = dockerfile.is_file() and dockerfile.read_bytes().startswith(_HEADER.encode())
    if not is_ours or repository.resolve().is_relative_to((folder / _LAYERS).resolve()):
        raise DeployError(
            f"The build context cannot be written to {folder}, because that would replace or mix with files that "
            "tritonbuild did not write. Choose a new or empty folder."
        )


def save_context(context: Files, folder: Path) -> None:
    """Write the context, or replace an earlier one. If writing fails, the folder is left as it was."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder))
    try:
        write_folder(context, draft)
        with contextlib.suppress(FileNotFoundError):
            (folder / _LAYERS).rename(draft / "earlier")
        for name in (_DOCKERFILE, _LAYERS):
            (draft / name).replace(folder / name)
    except BaseException:
        if is_new:
            remove_tree(folder)
        raise
    finally:
        remove_tree(draft)
