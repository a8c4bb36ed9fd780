"""Rules that compare a model with the target release: its config fields, its backend and its requirements."""

import contextlib
import difflib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tritonbuild.checks.findings import Fault, Field, Severity
from tritonbuild.checks.model import Context, Model, is_file, is_folder, parse_code
from tritonbuild.checks.onnx_header import Header
from tritonbuild.checks.plans import version_mismatch
from tritonbuild.checks.rules.python_model import required_imports
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.config import type_name
from tritonbuild.repository.environments import (
    ENV_KEY,
    MODEL_DIRECTORY,
    EnvFacts,
    NoPython,
    env_path,
    mismatches,
    survey_env,
)
from tritonbuild.repository.targets import FIRST_WITH_BF16, Target, load_facts, oldest_release_for

_STOCK_IMAGES = ("nvidia/tritonserver:", "/sagemaker-tritonserver:")
_ALWAYS_INSTALLED = {"numpy", "triton_python_backend_utils", "c_python_backend_utils"}
# Standard library modules that only some Python versions have, so the Python that runs the check may not list them.
_IN_SOME_PYTHONS = {"distutils", "imp", "tomllib"}


def is_stock(target: Target) -> bool:
    """Whether the target is a standard image from NVIDIA or AWS, so that its backends and packages are known."""
    image = target.image
    return image is None or (
        any(name in image for name in _STOCK_IMAGES)
        and image.endswith(("-py3", "-py3-cpu"))
        and "-python-" not in image
    )


def fields(model: Model, context: Context) -> Iterator[Fault]:
    if (target := context.target) is None:
        return
    since = load_facts()["config_fields"]
    for path in model.parsed.positions:
        name = ".".join(part for part in path if isinstance(part, str))
        if isinstance(path[-1], str) and since.get(name, "") > target.release:
            message = f"The field `{path[-1]}` does not exist in release {target.release}."
            fix = f"Remove the field, or use release {since[name]} or later."
            yield Fault("field-too-new", path, message, fix)


def backend(model: Model, context: Context) -> Iterator[Fault]:
    name, target, known = model.config.backend, context.target, load_facts()["backends"]
    homes = [model.folder, *(model.folder / str(version) for version in model.versions)]
    library = model.config.runtime or f"libtriton_{name}.so"
    if not name or any(is_file(home / library) for home in homes if library.endswith(".so")):
        return
    facts, at, stock = known.get(name), ("backend",), target is not None and is_stock(target)
    if facts is None:
        close = difflib.get_close_matches(name.lower(), list(known), 1)
        custom = f"Serve the model in an image that has this backend, or put {library} in the model's folder."
        fix = f'Change it to `backend: "{close[0]}"`.' if close else custom
        if name == "ensemble":
            fix = 'Change it to `platform: "ensemble"`.'
        message = f"Triton's standard images have no backend '{name}'."
        yield Fault("unknown-backend", at, message, fix, "error" if stock else "warning")
    elif target is not None and stock and "image" in facts:
        message = f"The standard image of release {target.release} does not contain the backend '{name}'."
        fix = f"Use the image nvcr.io/nvidia/tritonserver:{target.release}-{facts['image']}."
        yield Fault("backend-in-other-image", at, message, fix, "error" if target.image else "warning")
    elif target is not None and stock and target.release > facts.get("until", "99"):
        message = (
            f"The backend '{name}' was removed from Triton, so release {target.release} does not have it."
        )
        fix = f"Use release {facts['until']} or earlier, or export the model to ONNX."
        yield Fault("backend-removed", at, message, fix)
    elif stock and name in ("python", "onnxruntime") and library != f"libtriton_{name}.so":
        message = f"The backend '{name}' has no runtime '{library}'."
        yield Fault(
            "unknown-runtime", ("runtime",), message, "Remove the field `runtime` to use the default."
        )


def needs(model: Model, context: Context) -> Iterator[Fault]:
    """Check each version's requirements. They are read from its files if possible, and otherwise from its manifest."""
    if (target := context.target) is None:
        return
    for version in model.versions or sorted(model.manifest.versions if model.manifest else ()):
        record = model.manifest.versions.get(version) if model.manifest else None
        requires = dict(record.requires) if record else {}
        if model.config.backend == "onnxruntime" and isinstance(header := model.header(version), Header):
            requires.update(onnx_ir=header.ir_version, onnx_opset=header.opset)
            if "TYPE_BF16" in (type_name(t.data_type) for t in (*model.config.input, *model.config.output)):
                requires["release"] = FIRST_WITH_BF16
        file = f"{version}/{model.config.default_model_filename}"
        yield from _unmet_requirements(requires, target, file)
        if model.config.backend == "tensorrt" and "tensorrt" not in requires:
            message = (
                f"The plan only loads if it was built with the TensorRT version of release {target.release} "
                f"({target.tensorrt or 'not known'}), and tritonbuild cannot tell which version built it."
            )
            fix = (
                "Make sure that the plan was built inside the serving image, or build it from the source model with "
                f'`tb.build(format="tensorrt", target="{target.release}")`.'
            )
            yield Fault("unknown-plan", file, message, fix, "warning")
        if model.config.backend == "python" and record is None:
            yield from _unrecorded_code(model, version, target)


def cuda(model: Model, context: Context) -> Iterator[Fault]:
    """A different CUDA version is an error if the model requires a GPU, and a warning if it can also run on a CPU."""
    target, groups = context.target, model.config.instance_group
    on_cpu = context.gpus == 0 or (groups and all(group.kind == group.KIND_CPU for group in groups))
    if target is None or model.manifest is None or on_cpu:
        return
    severity: Severity = "error" if any(group.kind == group.KIND_GPU for group in groups) else "warning"
    versions = {record.requires.get("cuda", target.cuda) for record in model.manifest.versions.values()}
    for needed in versions - {target.cuda}:
        message = (
            f"On a GPU, the model needs CUDA {needed}, but release {target.release} has CUDA {target.cuda}."
        )
        fix = (
            'Use release 25.07 or earlier, build the model for the CPU with `tb.build(device="cpu")`, '
            "or choose another engine with `tb.build(engine=...)`."
        )
        yield Fault("cuda-version", ("instance_group",), message, fix, severity)


def _unmet_requirements(requires: dict[str, Any], target: Target, file: str) -> Iterator[Fault]:
    release, build = f"release {target.release}", f'`tb.build(target="{target.release}")`'
    rebuild = f"Build the model for this release with {build}"
    ir, opset = requires.get("onnx_ir", 0), requires.get("onnx_opset", 0)
    if ir > target.max_ir or opset > target.max_opset:
        message = (
            f"The model uses ONNX IR version {ir} and opset {opset}, "
            f"but {release} only supports up to IR version {target.max_ir} and opset {target.max_opset}."
        )
        oldest = oldest_release_for(ir, opset)
        fix = f"{rebuild}, or use release {oldest} or later." if oldest else f"{rebuild}."
        yield Fault("onnx-too-new", file, message, fix)
    if "tensorrt" in requires and (mismatch := version_mismatch(requires["tensorrt"], target)):
        yield Fault("tensorrt-version", file, mismatch, f"{rebuild}.")
    if requires.get("release", "") > target.release:
        message = (
            f"The model needs release {requires['release']} or later, but the target is {target.release}."
        )
        yield Fault(
            "release-too-old", file, message, f"Use an image of release {requires['release']} or later."
        )
    if target.python not in requires.get("pythons", [target.python]):
        message = (
            f"The model includes packages for Python {', '.join(requires['pythons'])}, "
            f"but {release} has Python {target.python}."
        )
        yield Fault("python-version", file, message, f"{rebuild}.")
    if (python := requires.get("python")) not in (None, target.python):
        message = (
            f"The model's code is pickled by value, so it only loads in Python {python}, "
            f"but {release} has Python {target.python}."
        )
        fix = f"Move the class to its own file, and build it as 'file.py:Class' with {build}."
        yield Fault("python-version", file, message, fix)
    elif requires.get("env"):
        yield from _env_mismatches(EnvFacts(**requires["env"]), target, file)
    if requires.get("packages") and is_stock(target):
        message = f"The model imports {', '.join(requires['packages'])}, which the image does not contain."
        yield Fault("missing-package", file, message, f"{rebuild}, which packs an environment for it.")


def _env_mismatches(facts: EnvFacts, target: Target, at: Field | str) -> Iterator[Fault]:
    for cause, fix in mismatches(facts, target):
        message = f"The packed environment does not work with the target: {cause}."
        yield Fault("env-mismatch", at, message, f"{fix[0].upper()}{fix[1:]}.")


def _unrecorded_code(model: Model, version: int, target: Target) -> Iterator[Fault]:
    """Check the environment and the imports of a Python model that tritonbuild did not build."""
    path, at, installed = env_path(model.folder, model.config), ("parameters", f"[{ENV_KEY}]"), None
    if path is not None:
        if not is_file(path) and not is_folder(path):
            return
        try:
            facts, installed = survey_env(path)
        except TritonBuildError as error:
            # An environment without Python can still work, if it only adds packages to the image's Python.
            severity: Severity = "warning" if isinstance(error, NoPython) else "error"
            fix = (
                f"Create a conda environment with Python {target.python} and NumPy, "
                "and pack it with `conda pack -n ENV_NAME -o env.tar.gz`."
            )
            yield Fault("invalid-env", at, str(error), fix, severity)
            return
        # A model that includes its own Python backend stub can use any Python version.
        if is_file(model.folder / "triton_python_backend_stub"):
            facts = replace(facts, python=target.python)
        yield from _env_mismatches(facts, target, at)
    if installed is not None or is_stock(target):
        with contextlib.suppress(SyntaxError, OSError):
            yield from _imports(model, version, installed)


def _imports(model: Model, version: int, installed: frozenset[str] | None) -> Iterator[Fault]:
    file = model.file(version)
    if not is_file(file) or b"sys.path" in file.read_bytes():
        return
    local = {entry.name.split(".")[0] for home in (model.folder, file.parent) for entry in home.iterdir()}
    available = {*sys.stdlib_module_names, *_IN_SOME_PYTHONS, *_ALWAYS_INSTALLED, *local, *(installed or ())}
    owner = "the image" if installed is None else "its packed environment"
    for module, line in required_imports(parse_code(file)):
        if module not in available:
            is_certain = installed is not None or module in load_facts()["not_in_images"]
            message = (
                f"The model imports '{module}', which {owner} {'does' if is_certain else 'may'} not contain."
            )
            fix = f"Install the package that provides '{module}' in the environment, and pack it again."
            if not installed:
                fix = (
                    f"Pack a conda environment that has '{module}' as env.tar.gz in the model's folder, "
                    f"and set the parameter '{ENV_KEY}' to '{MODEL_DIRECTORY}/env.tar.gz'."
                )
            severity: Severity = "error" if is_certain else "warning"
            yield Fault("missing-package", f"{version}/{file.name}", message, fix, severity, (line, 1))
