"""Rules for a model's folder: its backend, its versions and the files that Triton opens."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tritonbuild.checks.findings import Fault
from tritonbuild.checks.model import KNOWN_BACKENDS, Context, Model, is_file
from tritonbuild.repository.config import CONFIG_FILE

LFS_POINTER = b"version https://git-lfs"
_POINTER_BYTES = range(100, 400)
# The backends for which Triton requires the field `platform` to match.
_PLATFORM_BOUND = ("tensorflow", "tensorrt", "onnxruntime", "pytorch")
_BACKENDS = [backend for backend, _, _ in KNOWN_BACKENDS]
_NAME_A_BACKEND = (
    'Replace it with the field `backend`, such as `backend: "onnxruntime"` or `backend: "python"`.'
)


def identity(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    if config.name not in ("", model.name):
        message = f"The config names the model '{config.name}', but its folder is named '{model.name}'."
        fix = f'Change it to `name: "{model.name}"`, or remove the field `name`.'
        yield Fault("name-mismatch", ("name",), message, fix)
    platforms = [platform for backend, platform, _ in KNOWN_BACKENDS if backend == config.backend]
    if config.backend and config.platform == "ensemble":
        message = f"An ensemble cannot have a backend, but this one has the backend '{config.backend}'."
        yield Fault("not-for-ensembles", ("backend",), message, "Remove the field `backend`.")
    elif config.backend in _PLATFORM_BOUND and config.platform not in platforms:
        message = f"The backend '{config.backend}' does not support the platform '{config.platform}'."
        yield Fault("platform-mismatch", ("platform",), message, f'Set `platform: "{platforms[0]}"`.')
    elif not config.backend and config.platform not in ("", "ensemble"):
        names = [name for backend, platform, _ in KNOWN_BACKENDS for name in (backend, platform) if name]
        close = difflib.get_close_matches(config.platform, [*names, "ensemble"], 1, 0.5)
        key = "backend" if close and close[0] in _BACKENDS else "platform"
        fix = f'Replace it with `{key}: "{close[0]}"`.' if close else _NAME_A_BACKEND
        yield Fault("unknown-platform", ("platform",), f"Triton has no platform '{config.platform}'.", fix)
    elif not config.backend and not config.platform:
        yield _no_backend(model)
    if config.max_batch_size < 0:
        message = f"The field `max_batch_size` must be 0 or more, but it is {config.max_batch_size}."
        fix = "Set it to the largest batch that the model accepts, or set `max_batch_size: 0` to turn off batching."
        yield Fault("invalid-value", ("max_batch_size",), message, fix)


def versions(model: Model, context: Context) -> Iterator[Fault]:
    config, present, at = model.config, model.present_versions, ("version_policy",)
    if not (config.backend or config.platform or present or model.parsed.positions):
        return  # The folder is not a model at all, which `identity` reports.
    if not present:
        loose = [file for _, _, file in KNOWN_BACKENDS if (model.folder / file).exists()]
        action = f"move {loose[0]} into it" if loose else "put the model's files in it"
        if model.is_ensemble:
            action = "put an empty file such as .keep in it, because Git and S3 do not keep empty folders"
        fix = f"Create the folder '1' in the model's folder, and {action}."
        yield Fault("no-version", "", "The model has no version folder.", fix)
    elif not model.versions:
        message = f"The version policy selects none of the model's versions, which are {present}."
        fix = (
            f"Change it to `version_policy {{ specific {{ versions: {present} }} }}`, "
            "or remove it to load the latest version."
        )
        yield Fault("no-version-chosen", at, message, fix)
    elif missing := sorted(set(config.version_policy.specific.versions) - set(present)):
        message = (
            f"The version policy lists the versions {missing}, which have no folder, so Triton skips them."
        )
        fix = f"Add the missing version folders, or change the policy to `versions: {model.versions}`."
        yield Fault("missing-version", at, message, fix, "warning")
    for name in model.subfolders:
        if re.fullmatch(r"v\d.*|version.*|latest|0\d+|\d+\D.*", name, re.IGNORECASE):
            message = f"The folder name '{name}' is not a version number, so Triton does not load the folder."
            fix = (
                f"Rename it to a plain number without leading zeros, such as '{_free_version(model, name)}'."
            )
            yield Fault("misnamed-version", name, message, fix, "warning")
        elif name.isdecimal() and not any((model.folder / name).iterdir()) and model.is_ensemble:
            message = "The version folder is empty. Git and S3 drop empty folders, so a copy will not load."
            yield Fault(
                "empty-version", name, message, f"Create the empty file {model.name}/{name}/.keep.", "warning"
            )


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
            message = f"The label file '{output.label_filename}' of output '{output.name}' does not exist."
            fix = f"Put {output.label_filename} next to {CONFIG_FILE}, or remove the field `label_filename`."
            yield Fault("missing-label-file", ("output", index, "label_filename"), message, fix)
    needed = {model.file(version) for version in model.versions}
    for folder, _, names in os.walk(model.folder):
        for path in filter(is_pointer, (Path(folder, name) for name in names)):
            name = path.relative_to(model.folder).as_posix()
            message = "The file is a Git LFS pointer instead of the real content."
            fix = "Run `git lfs pull` to download the content."
            yield Fault("lfs-pointer", name, message, fix, "error" if path in needed else "warning")


def is_pointer(path: Path) -> bool:
    is_small = is_file(path) and path.stat().st_size in _POINTER_BYTES
    return is_small and path.read_bytes().startswith(LFS_POINTER)


def _missing_file(model: Model, version: int) -> Fault:
    wanted, folder = model.config.default_model_filename, model.folder / str(version)
    found = sorted(entry.name for entry in folder.iterdir()) if folder.is_dir() else []
    alike = [name for name in found if Path(name).suffix.lower() == Path(wanted).suffix and name != wanted]
    if wanted in found:
        fix = f"Replace {version}/{wanted}, which is a folder or a broken link, with the model file itself."
    elif alike:
        fix = f'Rename {alike[0]} to {wanted}, or set `default_model_filename: "{alike[0]}"`.'
    else:
        fix = f"Copy the model file to {version}/{wanted}."
    message = f"Version {version} does not contain the model file {wanted}."
    return Fault("missing-model-file", f"{version}/{wanted}", message, fix)


def _free_version(model: Model, name: str) -> int:
    """A number to suggest for a misnamed version folder: the one in its name, or the next one that is not in use."""
    match = re.search(r"[1-9]\d{0,17}", name)
    if match and match[0] not in model.subfolders:
        return int(match[0])
    return max(model.present_versions, default=0) + 1


def _no_backend(model: Model) -> Fault:
    if any(is_file(model.folder / name / CONFIG_FILE) for name in model.subfolders):
        message = "This folder contains models, but Triton treats the folder itself as a model."
        fix = f"Move the models up one level and remove '{model.name}', or use '{model.name}' as the repository."
        return Fault("nested-repository", "", message, fix)
    if not is_file(model.folder / CONFIG_FILE) and not model.present_versions:
        message = (
            "This folder is not a model, but Triton tries to load every folder in the repository as one."
        )
        return Fault("stray-folder", "", message, f"Move the folder '{model.name}' out of the repository.")
    near = difflib.get_close_matches(CONFIG_FILE, [entry.name for entry in model.folder.iterdir()], 1)
    is_misnamed = near not in ([], [CONFIG_FILE])
    message = (
        "Triton cannot detect the backend from the config or from the file names in the first version folder."
    )
    fix = (
        f'Set the field `backend` in {CONFIG_FILE}, such as `backend: "onnxruntime"` or `backend: "python"`.'
    )
    return Fault("no-backend", (), message, f"Rename {near[0]} to {CONFIG_FILE}." if is_misnamed else fix)
