"""A model against a release's image: its config fields, its backend, and what its files need."""

import contextlib
import difflib
import sys
from collections.abc import Iterator
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Model, is_file, is_folder, parse_code
from tritonbuild.checks.onnx_header import Header
from tritonbuild.checks.plans import version_fault
from tritonbuild.checks.rules.python_model import required_imports
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.config import type_name
from tritonbuild.repository.environments import ENV_KEY, EnvFacts, env_path, misfits, survey_env
from tritonbuild.repository.targets import FIRST_WITH_BF16, Target, load_facts

_STOCK_IMAGES = ("nvidia/tritonserver:", "/sagemaker-tritonserver:")
_ALWAYS_THERE = {
    "numpy",
    "triton_python_backend_utils",
    "c_python_backend_utils",
    "distutils",
    "imp",
    "tomllib",
}


def is_stock(target: Target) -> bool:
    """Whether it is a plain image of NVIDIA's or AWS's, whose content is known."""
    image = target.image
    return image is None or (
        any(name in image for name in _STOCK_IMAGES)
        and image.endswith(("-py3", "-py3-cpu"))
        and "-python-" not in image
    )


def fields(model: Model, target: Target) -> Iterator[Fault]:
    since = load_facts()["config_fields"]
    for path in model.parsed.positions:
        name = ".".join(part for part in path if isinstance(part, str))
        if isinstance(path[-1], str) and since.get(name, "") > target.release:
            yield Fault(
                path,
                f"Release {target.release} has no field {path[-1]}.",
                f"Remove it, or use release {since[name]} or later.",
            )


def backend(model: Model, target: Target | None) -> Iterator[Fault]:
    name, known = model.config.backend, load_facts()["backends"]
    homes = [model.folder, *(model.folder / str(version) for version in model.versions)]
    library = model.config.runtime or f"libtriton_{name}.so"
    if not name or any(is_file(home / library) for home in homes if library.endswith(".so")):
        return
    facts, at, stock = known.get(name), ("backend",), target is not None and is_stock(target)
    if facts is None:
        close = difflib.get_close_matches(name.lower(), list(known), 1)
        fix = f"Did you mean '{close[0]}'?" if close else "Serve it in an image that has it."
        yield Fault(at, f"Triton's images have no backend '{name}'.", fix, "error" if stock else "warning")
    elif target is not None and stock and "image" in facts:
        fix = f"Use the image {target.release}-{facts['image']}."
        yield Fault(
            at, f"The plain image has no backend '{name}'.", fix, "error" if target.image else "warning"
        )
    elif target is not None and stock and target.release > facts.get("until", "99"):
        yield Fault(
            at,
            f"Release {target.release} no longer has the backend '{name}'.",
            f"Use release {facts['until']} or earlier, or export the model to ONNX.",
        )
    elif (
        model.config.runtime not in ("", f"libtriton_{name}.so")
        and name in ("python", "onnxruntime")
        and stock
    ):
        yield Fault(
            ("runtime",),
            f"The backend '{name}' has no runtime '{model.config.runtime}'.",
            "Remove `runtime`.",
        )


def needs(model: Model, target: Target) -> Iterator[Fault]:
    """From the files where they tell, and else from what their build recorded."""
    for version in model.versions or sorted(model.manifest.versions if model.manifest else ()):
        record = model.manifest.versions.get(version) if model.manifest else None
        requires = dict(record.requires) if record else {}
        if model.config.backend == "onnxruntime" and isinstance(header := model.header(version), Header):
            requires.update(onnx_ir=header.ir_version, onnx_opset=header.opset)
            if any(
                type_name(t.data_type) == "TYPE_BF16" for t in (*model.config.input, *model.config.output)
            ):
                requires["release"] = FIRST_WITH_BF16
        file: Field | str = f"{version}/{model.config.default_model_filename}"
        for message, fix in _unmet(requires, target):
            yield Fault(file, message, fix)
        if model.config.backend == "tensorrt" and "tensorrt" not in requires:
            message = f"The plan loads only if TensorRT {target.tensorrt or 'of this release'} built it."
            yield Fault(file, message, "Build it inside the serving image.", "warning")
        if model.config.backend == "python" and record is None:
            yield from _foreign_code(model, version, target)


def cuda(model: Model, target: Target) -> Iterator[Fault]:
    """Only a warning where the model may end up on a CPU."""
    groups, records = model.config.instance_group, model.manifest.versions.values() if model.manifest else ()
    if groups and all(group.kind == group.KIND_CPU for group in groups):
        return
    for needed in {record.requires.get("cuda", target.cuda) for record in records} - {target.cuda}:
        yield Fault(
            ("instance_group",),
            f"On a GPU it needs CUDA {needed}, and release {target.release} has {target.cuda}.",
            "Use release 25.07 or earlier, or build it for the CPU or with another engine.",
            "error" if any(group.kind == group.KIND_GPU for group in groups) else "warning",
        )


def _unmet(requires: dict[str, Any], target: Target) -> Iterator[tuple[str, str]]:
    release, rebuild = f"release {target.release}", f"Build it with target='{target.release}'."
    if requires.get("onnx_ir", 0) > target.max_ir or requires.get("onnx_opset", 0) > target.max_opset:
        has = f"ONNX IR {requires['onnx_ir']} and opset {requires['onnx_opset']}"
        yield (
            f"It has {has}, and {release} reads up to IR {target.max_ir} and opset {target.max_opset}.",
            rebuild,
        )
    if "tensorrt" in requires and (fault := version_fault(requires["tensorrt"], target)):
        yield fault, rebuild
    if requires.get("release", "") > target.release:
        yield f"It needs release {requires['release']} or later, not {target.release}.", "Use a later image."
    if target.python not in requires.get("pythons", [target.python]):
        yield f"It brings packages for Python {', '.join(requires['pythons'])}, not {target.python}.", rebuild
    if requires.get("python") not in (None, target.python):
        message = f"Its code is pickled by value under Python {requires['python']}, and {release} has {target.python}."
        yield (
            message,
            f"Put the class in a file, and build it as 'file.py:Class' with target='{target.release}'.",
        )
    elif requires.get("env"):
        yield from _env_misfits(EnvFacts(**requires["env"]), target)
    if requires.get("packages") and is_stock(target):
        yield (
            f"It imports {', '.join(requires['packages'])}, which the image lacks.",
            f"{rebuild[:-1]} to pack an environment.",
        )


def _env_misfits(facts: EnvFacts, target: Target) -> Iterator[tuple[str, str]]:
    for cause, _, fix in (misfit.partition("; ") for misfit in misfits(facts, target)):
        yield f"Its environment does not fit, since {cause}.", f"{fix[0].upper()}{fix[1:]}."


def _foreign_code(model: Model, version: int, target: Target) -> Iterator[Fault]:
    path, at, installed = env_path(model.folder, model.config), ("parameters", f"[{ENV_KEY}]"), None
    if path is not None:
        if not is_file(path) and not is_folder(path):
            return
        try:
            facts, installed = survey_env(path)
        except TritonBuildError as error:
            # An environment may hold only packages, and use the image's Python.
            yield Fault(
                at,
                str(error),
                "Pack it with conda-pack.",
                "warning" if "no Python" in str(error) else "error",
            )
            return
        has_stub = is_file(model.folder / "triton_python_backend_stub")
        for message, fix in _env_misfits(facts, target):
            if not (has_stub and "has Python" in message):
                yield Fault(at, message, fix)
    if installed is not None or is_stock(target):
        with contextlib.suppress(SyntaxError, OSError):
            yield from _imports(model, version, installed)


def _imports(model: Model, version: int, installed: frozenset[str] | None) -> Iterator[Fault]:
    file = model.file(version)
    if not is_file(file) or b"sys.path" in file.read_bytes():
        return
    own = {entry.name.split(".")[0] for home in (model.folder, file.parent) for entry in home.iterdir()}
    for module, line in required_imports(parse_code(file)):
        if module not in {*sys.stdlib_module_names, *_ALWAYS_THERE, *own, *(installed or ())}:
            sure = installed is not None or module in load_facts()["not_in_images"]
            lacks = (
                "its environment lacks"
                if installed is not None
                else f"the image {'lacks' if sure else 'may lack'}"
            )
            fix = (
                "Add it to the environment."
                if installed
                else f"Pack an environment that has it, and name that in {ENV_KEY}."
            )
            yield Fault(
                f"{version}/{file.name}",
                f"It imports {module}, which {lacks}.",
                fix,
                "error" if sure else "warning",
                (line, 1),
            )
