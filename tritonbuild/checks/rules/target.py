"""A model against a release's image: its config fields, its backend, and what its files need."""

import contextlib
import difflib
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tritonbuild.checks.findings import Fault, Field, Severity
from tritonbuild.checks.model import Context, Model, is_file, is_folder, parse_code
from tritonbuild.checks.onnx_header import Header
from tritonbuild.checks.plans import version_fault
from tritonbuild.checks.rules.python_model import required_imports
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.config import type_name
from tritonbuild.repository.environments import ENV_KEY, EnvFacts, NoPython, env_path, misfits, survey_env
from tritonbuild.repository.targets import FIRST_WITH_BF16, Target, load_facts

_STOCK_IMAGES = ("nvidia/tritonserver:", "/sagemaker-tritonserver:")
_ALWAYS_THERE = {"numpy", "triton_python_backend_utils", "c_python_backend_utils"}
_IN_SOME_PYTHONS = {"distutils", "imp", "tomllib"}


def is_stock(target: Target) -> bool:
    """Whether it is a plain image of NVIDIA's or AWS's, whose content is known."""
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
            fix = f"Remove it, or use release {since[name]} or later."
            yield Fault("field-too-new", path, f"Release {target.release} has no field {path[-1]}.", fix)


def backend(model: Model, context: Context) -> Iterator[Fault]:
    name, target, known = model.config.backend, context.target, load_facts()["backends"]
    homes = [model.folder, *(model.folder / str(version) for version in model.versions)]
    library = model.config.runtime or f"libtriton_{name}.so"
    if not name or any(is_file(home / library) for home in homes if library.endswith(".so")):
        return
    facts, at, stock = known.get(name), ("backend",), target is not None and is_stock(target)
    if facts is None:
        close = difflib.get_close_matches(name.lower(), list(known), 1)
        fix = f"Did you mean '{close[0]}'?" if close else "Serve it in an image that has it."
        message = f"Triton's images have no backend '{name}'."
        yield Fault("unknown-backend", at, message, fix, "error" if stock else "warning")
    elif target is not None and stock and "image" in facts:
        message = f"The plain image has no backend '{name}'."
        fix = f"Use the image {target.release}-{facts['image']}."
        yield Fault("backend-in-other-image", at, message, fix, "error" if target.image else "warning")
    elif target is not None and stock and target.release > facts.get("until", "99"):
        message = f"Release {target.release} no longer has the backend '{name}'."
        fix = f"Use release {facts['until']} or earlier, or export the model to ONNX."
        yield Fault("backend-removed", at, message, fix)
    elif stock and name in ("python", "onnxruntime") and library != f"libtriton_{name}.so":
        message = f"The backend '{name}' has no runtime '{library}'."
        yield Fault("unknown-runtime", ("runtime",), message, "Remove `runtime`.")


def needs(model: Model, context: Context) -> Iterator[Fault]:
    """From the files where they tell, and else from what their build recorded."""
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
        yield from _unmet(requires, target, file)
        if model.config.backend == "tensorrt" and "tensorrt" not in requires:
            message = f"The plan loads only if TensorRT {target.tensorrt or 'of this release'} built it."
            yield Fault("unknown-plan", file, message, "Build it inside the serving image.", "warning")
        if model.config.backend == "python" and record is None:
            yield from _foreign_code(model, version, target)


def cuda(model: Model, context: Context) -> Iterator[Fault]:
    """Only a warning where the model may end up on a CPU."""
    target, groups = context.target, model.config.instance_group
    on_cpu = context.gpus == 0 or (groups and all(group.kind == group.KIND_CPU for group in groups))
    if target is None or model.manifest is None or on_cpu:
        return
    severity: Severity = "error" if any(group.kind == group.KIND_GPU for group in groups) else "warning"
    versions = {record.requires.get("cuda", target.cuda) for record in model.manifest.versions.values()}
    for needed in versions - {target.cuda}:
        message = f"On a GPU it needs CUDA {needed}, and release {target.release} has {target.cuda}."
        fix = "Use release 25.07 or earlier, or build it for the CPU or with another engine."
        yield Fault("cuda-version", ("instance_group",), message, fix, severity)


def _unmet(requires: dict[str, Any], target: Target, file: str) -> Iterator[Fault]:
    release, for_target = f"release {target.release}", f"with target='{target.release}'"
    rebuild = f"Build it {for_target}."
    if requires.get("onnx_ir", 0) > target.max_ir or requires.get("onnx_opset", 0) > target.max_opset:
        has = f"ONNX IR {requires['onnx_ir']} and opset {requires['onnx_opset']}"
        message = f"It has {has}, and {release} reads up to IR {target.max_ir} and opset {target.max_opset}."
        yield Fault("onnx-too-new", file, message, rebuild)
    if "tensorrt" in requires and (fault := version_fault(requires["tensorrt"], target)):
        yield Fault("tensorrt-version", file, fault, rebuild)
    if requires.get("release", "") > target.release:
        message = f"It needs release {requires['release']} or later, not {target.release}."
        yield Fault("release-too-old", file, message, "Use a later image.")
    if target.python not in requires.get("pythons", [target.python]):
        message = f"It brings packages for Python {', '.join(requires['pythons'])}, not {target.python}."
        yield Fault("python-version", file, message, rebuild)
    if (python := requires.get("python")) not in (None, target.python):
        message = f"Its code is pickled by value under Python {python}, and {release} has {target.python}."
        fix = f"Put the class in a file, and build it as 'file.py:Class' {for_target}."
        yield Fault("python-version", file, message, fix)
    elif requires.get("env"):
        yield from _env_misfits(EnvFacts(**requires["env"]), target, file)
    if requires.get("packages") and is_stock(target):
        message = f"It imports {', '.join(requires['packages'])}, which the image lacks."
        yield Fault("missing-package", file, message, f"Build it {for_target} to pack an environment.")


def _env_misfits(facts: EnvFacts, target: Target, at: Field | str) -> Iterator[Fault]:
    for cause, fix in misfits(facts, target):
        message = f"Its environment does not fit, since {cause}."
        yield Fault("env-mismatch", at, message, f"{fix[0].upper()}{fix[1:]}.")


def _foreign_code(model: Model, version: int, target: Target) -> Iterator[Fault]:
    path, at, installed = env_path(model.folder, model.config), ("parameters", f"[{ENV_KEY}]"), None
    if path is not None:
        if not is_file(path) and not is_folder(path):
            return
        try:
            facts, installed = survey_env(path)
        except TritonBuildError as error:
            # An environment may hold only packages, and use the image's Python.
            severity: Severity = "warning" if isinstance(error, NoPython) else "error"
            yield Fault("invalid-env", at, str(error), "Pack it with conda-pack.", severity)
            return
        if is_file(model.folder / "triton_python_backend_stub"):  # Its own stub lets it have any Python.
            facts = replace(facts, python=target.python)
        yield from _env_misfits(facts, target, at)
    if installed is not None or is_stock(target):
        with contextlib.suppress(SyntaxError, OSError):
            yield from _imports(model, version, installed)


def _imports(model: Model, version: int, installed: frozenset[str] | None) -> Iterator[Fault]:
    file = model.file(version)
    if not is_file(file) or b"sys.path" in file.read_bytes():
        return
    own = {entry.name.split(".")[0] for home in (model.folder, file.parent) for entry in home.iterdir()}
    there = {*sys.stdlib_module_names, *_IN_SOME_PYTHONS, *_ALWAYS_THERE, *own, *(installed or ())}
    pack = f"Pack an environment that has it, and name that in {ENV_KEY}."
    fix = "Add it to the environment." if installed else pack
    owner = "the image" if installed is None else "its environment"
    for module, line in required_imports(parse_code(file)):
        if module not in there:
            sure = installed is not None or module in load_facts()["not_in_images"]
            message = f"It imports {module}, which {owner} {'lacks' if sure else 'may lack'}."
            severity: Severity = "error" if sure else "warning"
            yield Fault("missing-package", f"{version}/{file.name}", message, fix, severity, (line, 1))
