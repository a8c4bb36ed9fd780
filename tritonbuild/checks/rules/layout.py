"""A model's folder: its backend, its versions and the files that Triton opens."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tritonbuild.checks.findings import Fault
from tritonbuild.checks.model import KNOWN, Context, Model, is_file
from tritonbuild.repository.config import CONFIG_FILE

LFS_POINTER = b"version https://git-lfs"
_POINTER_BYTES = range(100, 400)
_PLATFORM_BOUND = ("tensorflow", "tensorrt", "onnxruntime", "pytorch")
_BACKENDS = [backend for backend, _, _ in KNOWN]


def identity(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    if config.name not in ("", model.name):
        message = f"The config names the model '{config.name}', and its folder is '{model.name}'."
        yield Fault("name-mismatch", ("name",), message, "Make them equal, or leave `name` out.")
    platforms = [platform for backend, platform, _ in KNOWN if backend == config.backend]
    if config.backend and config.platform == "ensemble":
        yield Fault("not-for-ensembles", ("backend",), "An ensemble has no backend.", "Remove `backend`.")
    elif config.backend in _PLATFORM_BOUND and config.platform not in platforms:
        message = f"The backend '{config.backend}' does not go with the platform '{config.platform}'."
        yield Fault("platform-mismatch", ("platform",), message, f'Set `platform: "{platforms[0]}"`.')
    elif not config.backend and config.platform not in ("", "ensemble"):
        names = [name for backend, platform, _ in KNOWN for name in (backend, platform) if name]
        close = difflib.get_close_matches(config.platform, [*names, "ensemble"], 1, 0.5)
        key = "backend" if close and close[0] in _BACKENDS else "platform"
        fix = f'Write `{key}: "{close[0]}"`.' if close else "Name a `backend` instead."
        yield Fault("unknown-platform", ("platform",), f"Triton has no platform '{config.platform}'.", fix)
    elif not config.backend and not config.platform:
        yield _no_backend(model)
    if config.max_batch_size < 0:
        fix = "Write 0 for a model that does not batch."
        yield Fault("invalid-value", ("max_batch_size",), "max_batch_size is negative.", fix)


def versions(model: Model, context: Context) -> Iterator[Fault]:
    config, present, at = model.config, model.present_versions, ("version_policy",)
    if not (config.backend or config.platform or present or model.parsed.positions):
        return  # The folder is no model at all, which `identity` reports.
    if not present:
        loose = [file for _, _, file in KNOWN if (model.folder / file).exists()]
        fix = f"Move {loose[0]} into a folder called 1." if loose else "Put its files in a folder called 1."
        if model.is_ensemble:
            fix = "Make a folder called 1, with a file such as .keep in it, since git and S3 drop empty ones."
        yield Fault("no-version", "", "The model has no version folder.", fix)
    elif not model.versions:
        message = f"The version policy chooses none of the versions {present}."
        yield Fault("no-version-chosen", at, message, "Change it, or remove it.")
    elif missing := sorted(set(config.version_policy.specific.versions) - set(present)):
        message = f"The versions {missing} are not there, so Triton leaves them out."
        yield Fault("missing-version", at, message, "Add them, or take them from the policy.", "warning")
    for name in model.subfolders:
        if re.fullmatch(r"v\d.*|version.*|latest|0\d+|\d+\D.*", name, re.IGNORECASE):
            message = f"'{name}' is not a version's name, so Triton does not load it."
            yield Fault("misnamed-version", name, message, "Name it with a plain number.", "warning")
        elif name.isdecimal() and not any((model.folder / name).iterdir()) and model.is_ensemble:
            message = "The version folder is empty, so git and S3 will drop it."
            yield Fault("empty-version", name, message, "Put a file such as .keep in it.", "warning")


def files(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    has_one_file = config.default_model_filename and not config.cc_model_filenames
    if (config.backend in _BACKENDS and has_one_file) or config.backend == "python":
        for version in model.versions:
            path = model.file(version)
            if not (is_file(path) or (config.backend == "tensorflow" and path.is_dir())):
                yield _missing_file(model, version)
    for index, output in enumerate(config.output):
        if output.label_filename and not is_file(model.folder / output.label_filename):
            at, fix = ("output", index, "label_filename"), f"Put it beside {CONFIG_FILE}."
            yield Fault("missing-label-file", at, f"There is no label file '{output.label_filename}'.", fix)
    needed = {model.file(version) for version in model.versions}
    for folder, _, names in os.walk(model.folder):
        for path in filter(is_pointer, (Path(folder, name) for name in names)):
            name = path.relative_to(model.folder).as_posix()
            message, fix = "The file is a Git LFS pointer, not its content.", "Run `git lfs pull`."
            yield Fault("lfs-pointer", name, message, fix, "error" if path in needed else "warning")


def is_pointer(path: Path) -> bool:
    is_small = is_file(path) and path.stat().st_size in _POINTER_BYTES
    return is_small and path.read_bytes().startswith(LFS_POINTER)


def _missing_file(model: Model, version: int) -> Fault:
    wanted, folder = model.config.default_model_filename, model.folder / str(version)
    found = sorted(entry.name for entry in folder.iterdir()) if folder.is_dir() else []
    alike = [name for name in found if Path(name).suffix.lower() == Path(wanted).suffix and name != wanted]
    fix = f"Rename {alike[0]}, or set `default_model_filename`." if alike else "Put the model's file there."
    if wanted in found:
        fix = "It is there, but as a folder or as a link to nothing. Put the file itself there."
    return Fault("missing-model-file", f"{version}/{wanted}", f"Version {version} has no file {wanted}.", fix)


def _no_backend(model: Model) -> Fault:
    if any(is_file(model.folder / name / CONFIG_FILE) for name in model.subfolders):
        fix = "Move them up, or name this folder as the repository."
        return Fault("nested-repository", "", "This folder holds models, and Triton takes it for one.", fix)
    if not is_file(model.folder / CONFIG_FILE) and not model.present_versions:
        message = "Triton takes every folder for a model, and this is none."
        return Fault("stray-folder", "", message, "Remove it from the repository.")
    near = difflib.get_close_matches(CONFIG_FILE, [entry.name for entry in model.folder.iterdir()], 1)
    is_misnamed = near not in ([], [CONFIG_FILE])
    fix = f"Rename {near[0]} to {CONFIG_FILE}." if is_misnamed else f"Set `backend` in {CONFIG_FILE}."
    return Fault("no-backend", (), "Neither the config nor the first folder's files tell the backend.", fix)
