"""Finds the public functions and classes, by reading the source with griffe."""

import functools
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[2]
MODULES = ("tritonbuild", "tritonbuild.kubernetes", "tritonbuild.sagemaker", "tritonbuild.djl")
# Types that users receive in a result but never import, under the module whose page describes them.
RESULT_TYPES = {
    "tritonbuild": (
        "deploy.containers.api.BuiltImage",
        "project.diff.api.Diff",
        *(f"project.diff.result.{name}" for name in ("ModelDiff", "Change", "Answers", "Speed")),
        *(f"parity.differences.{name}" for name in ("OutputDiff", "Flip", "WorstCase")),
        "repository.report.Check",
        "repository.report.OutputParity",
        "tuning.load.Measurement",
        "tuning.statistics.Step",
        "tuning.result.Trial",
    ),
    "tritonbuild.sagemaker": ("sagemaker.storage.Upload",),
}


@functools.cache
def _package() -> griffe.Object | griffe.Alias:
    options: griffe.GoogleOptions = {
        "returns_multiple_items": False,
        "returns_named_value": False,
        "warnings": False,
    }
    return griffe.load(
        "tritonbuild", search_paths=[ROOT], docstring_parser="google", docstring_options=options
    )


def module(name: str) -> griffe.Module:
    return _package().modules_collection[name]


def exported(module_name: str) -> dict[str, griffe.Object]:
    """Return what the module lists in `__all__`, by full name, with functions first."""
    source = module(module_name)
    found = {f"{module_name}.{name}": _resolved(source[str(name)]) for name in source.exports or ()}
    return dict(sorted(found.items(), key=lambda item: item[1].is_class))


def result_types(module_name: str) -> dict[str, griffe.Object]:
    return {path.rpartition(".")[2]: _package()[path] for path in RESULT_TYPES.get(module_name, ())}


def members(kind: griffe.Object) -> dict[str, griffe.Object]:
    """Return a class's public methods, properties and attributes, including inherited ones."""
    everything = kind.all_members if kind.is_class else {}
    return {name: _resolved(member) for name, member in everything.items() if not name.startswith("_")}


def parameters(callable_: griffe.Object) -> list[griffe.Parameter]:
    """Return the parameters of a function, or of a class's constructor."""
    assert isinstance(callable_, griffe.Function | griffe.Class)
    return [parameter for parameter in callable_.parameters if parameter.name not in ("self", "cls")]


def _resolved(found: griffe.Object | griffe.Alias) -> griffe.Object:
    return found.final_target if isinstance(found, griffe.Alias) else found
