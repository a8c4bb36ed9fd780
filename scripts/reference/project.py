"""Renders the reference of the project file, and its JSON Schema, from the schema that validates it."""

import json
from collections.abc import Mapping

from tritonbuild.project import schema
from tritonbuild.project.toml_text import literal

_INTRODUCTION = """\
# The project file

This page lists the keys of `tritonbuild.toml`. [Keep several models in a project](../how-to/manage-a-project.md) shows
how to use it. Paths are relative to the file. The keys are also available as a [JSON Schema](tritonbuild.schema.json),
which `tritonbuild init --schema` prints."""


def page() -> str:
    own = {key: value for key, value in schema.MODEL.items() if key not in schema.OPTIONS}
    step = {key: value for key, value in schema.STEP.items() if key not in schema.OPTIONS}
    shared = ", ".join(f"`{key}`" for key in schema.STEP if key in schema.OPTIONS)
    blocks = [
        _INTRODUCTION,
        "## The top of the file",
        _table(schema.TOP),
        "## Models",
        "Each `[models.NAME]` table needs either `source` or `steps`.",
        _table(own),
        "The following keys can be set in a model's table, or at the top of the file as defaults. All but the last "
        "are arguments of [`tb.build`](api.md#tbbuild), which describes them in full.",
        _table(schema.OPTIONS),
        "### Steps",
        f"A step's table has the arguments of [`tb.Step`](api.md#tbstep): those below, and {shared}.",
        _table(step),
        "### Tolerance",
        "These are the arguments of [`tb.Tolerance`](api.md#tbtolerance).",
        _table(schema.LIMITS),
        "## Deployments",
        "Each `[deployments.NAME]` table needs `to`. The other keys stand for options of "
        "[`tritonbuild deploy`](cli.md#tritonbuild-deploy).",
        _table(schema.DEPLOYMENT),
        "### SageMaker",
        _table(schema.PLATFORMS["sagemaker"]),
        "### Kubernetes",
        _table(schema.PLATFORMS["kubernetes"]),
    ]
    return "\n\n".join(blocks) + "\n"


def json_schema() -> str:
    return json.dumps(schema.SCHEMA, indent=2) + "\n"


def _table(keys: Mapping[str, schema.Schema]) -> str:
    rows = ["| Key | Description | Example |", "|---|---|---|"]
    for key, own in keys.items():
        choices = own.get("enum", ())
        values = (
            f" It is one of {', '.join(f'`{literal(value)}`' for value in choices)}." if choices[1:] else ""
        )
        rows.append(f"| `{key}` | {own['description']}{values} | `{literal(own['examples'][0])}` |")
    return "\n".join(rows)
