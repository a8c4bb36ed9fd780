"""The layers that run the models: Python, the embedded Triton, Python packages and tritonbuild's own code."""

import json
from pathlib import Path, PurePosixPath

import tritonbuild
from tritonbuild._backends.python import model as verifier
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.containers import entrypoint, packages
from tritonbuild.deploy.containers.base import Base, slim_pythons
from tritonbuild.deploy.containers.entrypoint import EMBEDDED_BACKENDS, EMBEDDED_TRITON, HOME, PACKAGES
from tritonbuild.deploy.containers.files import Files, is_cache, tree
from tritonbuild.errors import DeployError
from tritonbuild.repository.config import backend_of
from tritonbuild.repository.environments import env_path, stub_mismatches, survey_env
from tritonbuild.repository.manifest import MANIFEST_FILE
from tritonbuild.repository.targets import EMBEDDED, resolve_target
from tritonbuild.server import health
from tritonbuild.server.installation import STUB, stub_launcher
from tritonbuild.server.interpreter import PYTHONS
from tritonbuild.server.python_models import needed_packages
from tritonbuild.server.wheel import download_triton

OWN_PYTHON = f"{HOME}/python"
_SOURCE = Path(tritonbuild.__file__).parent
_USED_BY_GATEWAY = ("_backends", "client", "gateway", "host", "repository", "server")
_UNUSED_IN_PYTHON = (
    "conda-meta",
    "include",
    "man",
    "share",
    "ensurepip",
    "idlelib",
    "site-packages",
    "tkinter",
)


def server_layers(bundle: Bundle, base: Base, slim: bool, gateway: bool) -> dict[str, Files]:
    """Return the layers by name, starting with the one that changes least often."""
    layers: dict[str, Files] = {}
    usable = slim_pythons(bundle) if slim else PYTHONS
    python = base.python or ""
    if base.python is None or (gateway and python not in usable) or (slim and not base.has_libpython):
        python = usable[0]
        prefix = packages.standalone_python(python, base.machine, base.image)
        layers["python"] = tree(prefix, OWN_PYTHON, _is_unused_in_python, keep_links=True)
    requirements = packages.gateway_requirements() if gateway else []
    if slim:
        _check_environments(bundle)
        layers["triton"] = _embedded_triton(base.machine)
        requirements += packages.model_requirements(_needed_by_models(bundle))
    if gateway:
        folder = packages.installed_packages(requirements, python, base.machine, 35 if slim else 28)
        layers["packages"] = tree(folder, PACKAGES)
    layers["tritonbuild"] = _own_code(slim, gateway)
    return layers


def settings_file(bundle: Bundle, slim: bool, gateway: bool) -> Files:
    """Return the file that tells the entry point what to verify and what to start."""
    repository = bundle.repository
    # The configs that tritonbuild writes are complete, and auto-completion costs Triton a second per model.
    is_complete = all(
        (repository.path / name / MANIFEST_FILE).is_file()
        and config.input
        and config.output
        and backend_of(config) != "vllm"
        for name, config in zip(bundle.names, map(repository.config, bundle.names), strict=True)
    )
    flags = ["--disable-auto-complete-config"] if is_complete else []
    settings = {"slim": slim, "gateway": gateway, "signed": sorted(bundle.digests), "flags": flags}
    return {entrypoint.SETTINGS.lstrip("/"): json.dumps(settings, indent=2).encode()}


def _own_code(slim: bool, gateway: bool) -> Files:
    files: Files = {}
    for name, module in {"entrypoint": entrypoint, "health": health, "verifier": verifier}.items():
        files |= tree(Path(str(module.__file__)), f"{HOME}/{name}.py")
    if gateway:
        for source in (*_SOURCE.glob("*.py"), *(_SOURCE / name for name in _USED_BY_GATEWAY)):
            files |= tree(source, f"{PACKAGES}/tritonbuild/{source.name}", is_cache)
    if slim:
        files |= tree(_SOURCE / "_backends/onnxruntime", f"{EMBEDDED_BACKENDS}/onnxruntime", is_cache)
    return files


def _embedded_triton(machine: str) -> Files:
    triton = download_triton(machine)
    wheel, home = triton.parents[1], PurePosixPath(EMBEDDED_TRITON).parents[1]
    backend = f"{EMBEDDED_BACKENDS}/python"
    files = tree(triton / "backends/python", backend, is_cache)
    files[f"{backend}/{STUB}".lstrip("/")] = stub_launcher(
        PurePosixPath(EMBEDDED_TRITON, "python_backend_stubs")
    ).encode()
    files |= tree(triton, EMBEDDED_TRITON, lambda path: is_cache(path) or path == triton / "backends")
    for source in (*wheel.glob("*.libs"), *wheel.glob("*.dist-info/LICENSE*")):
        files |= tree(source, f"{home}/{source.name}")
    return files


def _needed_by_models(bundle: Bundle) -> set[str]:
    configs = {bundle.repository.path / name: bundle.repository.config(name) for name in bundle.names}
    has_onnx = any(backend_of(config) in ("onnxruntime", "") for config in configs.values())
    return needed_packages(configs) | ({"onnxruntime"} if has_onnx else set())


def _check_environments(bundle: Bundle) -> None:
    """Refuse a packed environment that would crash the embedded Triton or corrupt its tensors."""
    for name in bundle.names:
        path = env_path(bundle.repository.path / name, bundle.repository.config(name))
        if (
            path
            and path.exists()
            and (found := stub_mismatches(survey_env(path)[0], resolve_target(EMBEDDED)))
        ):
            raise DeployError(
                f"A slim image cannot use the packed environment of model '{name}': "
                f"{'. Also, '.join(map(str, found))}."
            )


def _is_unused_in_python(path: Path) -> bool:
    return path.name in _UNUSED_IN_PYTHON or path.suffix == ".a"
