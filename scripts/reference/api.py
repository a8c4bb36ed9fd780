"""Renders the Python API reference from the docstrings."""

import re
import textwrap
from collections.abc import Iterator

import griffe

from reference import public

SET_UP = """\
import numpy as np
import torch
import tritonbuild as tb

model = torch.nn.Linear(4, 2)
x = np.ones((3, 4), np.float32)
repo = tb.build(model, "models", examples=[x])
server = tb.serve(repo)
"""
# Users receive these from a function, so their constructors are not shown.
NOT_CONSTRUCTED = {
    *(f"tritonbuild.{name}" for name in ("Benchmark", "Finding", "Report", "Server", "Tuning")),
    *(f"tritonbuild.sagemaker.{name}" for name in ("Package", "Plan")),
    *(name for module in public.MODULES for name in public.result_types(module)),
}
_INTRODUCTIONS = {
    "tritonbuild": (
        "Python API",
        "This page describes the `tritonbuild` package. Deployment is in\n"
        "[`tritonbuild.kubernetes`](api-kubernetes.md), [`tritonbuild.sagemaker`](api-sagemaker.md) and\n"
        "[`tritonbuild.djl`](api-djl.md). Names that are not on these four pages are private.\n\n"
        f"The examples assume this set-up:\n\n```py\n{SET_UP}```",
    ),
    "tritonbuild.kubernetes": (
        "Python API: Kubernetes",
        "This page describes `tritonbuild.kubernetes`. Everything but `manifests` needs the `kubernetes` extra. For a\n"
        "walk-through, see [Deploy to Kubernetes](../how-to/deploy-to-kubernetes.md).\n\n"
        "The examples assume the [set-up of the main page](api.md), `from tritonbuild import kubernetes`, and that\n"
        "`image` is the name of an image that `tb.containerize` has built from `repo` and pushed.",
    ),
    "tritonbuild.sagemaker": (
        "Python API: SageMaker",
        "This page describes `tritonbuild.sagemaker`, which needs the `sagemaker` extra. For a walk-through, see\n"
        "[Deploy to SageMaker](../how-to/deploy-to-sagemaker.md).\n\n"
        "The examples assume the [set-up of the main page](api.md), and `from tritonbuild import sagemaker`.\n"
        "They are tested against a mock of AWS only.",
    ),
    "tritonbuild.djl": (
        "Python API: DJL Serving",
        "This page describes `tritonbuild.djl`, which needs the `sagemaker` extra. For a walk-through, see\n"
        "[Deploy a large model with DJL Serving](../how-to/deploy-with-djl.md).\n\n"
        "The examples assume `from tritonbuild import djl`. They are tested against mocks of AWS and DJL Serving only.",
    ),
}
_LISTS = {
    "parameters": "Arguments",
    "other parameters": "Keyword arguments",
    "attributes": "Attributes",
    "raises": "Raises",
}


def page(module: str) -> str:
    title, introduction = _INTRODUCTIONS[module]
    exported = public.exported(module)
    errors = {name: value for name, value in exported.items() if "errors.py" in str(value.filepath)}
    groups = {
        "Functions": {name: value for name, value in exported.items() if value.is_function},
        "Classes": {name: value for name, value in exported.items() if value.is_class and name not in errors},
        "Result types": public.result_types(module),
        "Errors": errors,
    }
    blocks = [f"# {title}", introduction, _index(exported)]
    for heading, group in groups.items():
        if group:
            blocks.append(f"## {heading}")
            blocks += [block for name, value in group.items() for block in _describe(name, value)]
    return "\n\n".join(blocks) + "\n"


def _index(exported: dict[str, griffe.Object]) -> str:
    rows = ["| Name | Summary |", "|---|---|"]
    for name, value in exported.items():
        assert value.docstring is not None
        summary = " ".join(value.docstring.value.partition("\n\n")[0].split())
        rows.append(f"| [`{value.name}`](#{_short(name).replace('.', '').lower()}) | {summary} |")
    return "\n".join(rows)


def _short(name: str) -> str:
    """Return the name as users write it, such as `tb.build` or `sagemaker.deploy`."""
    return name.removeprefix("tritonbuild.") if name.count(".") > 1 else name.replace("tritonbuild.", "tb.")


def _describe(name: str, value: griffe.Object) -> Iterator[str]:
    yield f"### `{_short(name)}`"
    if "errors.py" in str(value.filepath) and isinstance(value, griffe.Class):
        yield f"A subclass of {' and '.join(f'`{base}`' for base in value.bases)}."
    elif name not in NOT_CONSTRUCTED:
        yield _signature(_short(name), value)
    yield from _docstring(value)
    for key, member in public.members(value).items():
        if member.is_function or "property" in member.labels:
            yield f"#### `{_short(name).removeprefix('tb.')}.{key}`"
            yield _signature(key, member)
            yield from _docstring(member)


def _signature(name: str, value: griffe.Object) -> str:
    if isinstance(value, griffe.Attribute):
        return f"```py\n{name}: {_unquoted(value.annotation)}\n```"
    parts: list[str] = []
    for parameter in public.parameters(value):
        stars = {"var_positional": "*", "var_keyword": "**"}.get(
            parameter.kind.name if parameter.kind else "", ""
        )
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part[0] == "*" for part in parts):
            parts.append("*")
        default = "" if stars or parameter.default is None else f" = {parameter.default}"
        parts.append(f"{stars}{parameter.name}: {_unquoted(parameter.annotation)}{default}")
    start = f"{'async ' * ('async' in value.labels)}{name}("
    end = f") -> {_unquoted(value.returns)}" if isinstance(value, griffe.Function) else ")"
    text = start + ", ".join(parts) + end
    if len(text) > 100:
        text = "\n".join([start, *(f"    {part}," for part in parts), end])
    return f"```py\n{text}\n```"


def _unquoted(annotation: object) -> str:
    return re.sub(r"^'(.*)'$", r"\1", str(annotation))


def _docstring(value: griffe.Object) -> Iterator[str]:
    assert value.docstring is not None, value.path
    for section in value.docstring.parsed:
        kind = section.kind.value
        if kind == "text":
            yield section.value
        elif kind in _LISTS:
            yield f"**{_LISTS[kind]}**"
            yield "\n".join(
                _item(getattr(i, "name", None) or i.annotation, i.description) for i in section.value
            )
        elif kind in ("returns", "yields"):
            yield f"**{kind.capitalize()}**"
            yield section.value[0].description
        elif kind == "examples":
            yield "**Example**"
            for part, text in section.value:
                yield text if part.value == "text" else f"```pycon\n{text}\n```"
        else:
            raise ValueError(f"The docstring of {value.path} has a section that cannot be rendered: {kind}.")


def _item(name: object, description: str) -> str:
    return f"- `{name}`: {textwrap.indent(description, '    ').lstrip()}"
