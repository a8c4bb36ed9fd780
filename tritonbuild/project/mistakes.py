"""Explains what is wrong with a project file, in terms of its keys."""

import datetime
import difflib
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from jsonschema import Draft7Validator, ValidationError, validators

from tritonbuild.project.schema import LIMITS, MODEL, PLATFORMS, SCHEMA, TOP, Schema
from tritonbuild.project.toml_text import KeyPath, dotted, leaves, literal

_TYPES = {
    "string": "text in quotes",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a table",
}
_FOUND = {
    str: "text",
    int: "a number",
    float: "a decimal number",
    bool: "a boolean",
    list: "a list",
    dict: "a table",
}
# Words that are nearer to a key in meaning than in spelling.
_SYNONYMS = {
    "pipelines": "models",
    "pipeline": "models",
    "path": "source",
    "model": "source",
    "output": "repository",
    "batch_size": "max_batch_size",
    "platform": "to",
    "env": "environment",
}
# JSON Schema counts 2.0 as an integer, but `build` does not.
_Validator = validators.extend(
    Draft7Validator,
    type_checker=Draft7Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int),
)


def find_mistakes(table: Mapping[str, Any]) -> list[str]:
    """Return a sentence or two for each mistake in a parsed project file."""
    errors = list(_Validator(SCHEMA).iter_errors(table))
    # A misspelled key also leaves the right one missing, which is not a second mistake.
    wrong = {tuple(e.absolute_path) for e in errors if e.validator in ("additionalProperties", "type")}
    errors = [
        e for e in errors if e.validator not in ("required", "oneOf") or tuple(e.absolute_path) not in wrong
    ]
    found = [mistake for error in errors for mistake in _explain(error)]
    return list(dict.fromkeys(found or _beyond_the_schema(table)))


def nearest(word: str, choices: Iterable[str]) -> str:
    plain, choices = word.lower().replace("-", "_").replace(" ", "_"), list(choices)
    if plain not in choices and f"{plain}s" not in choices and _SYNONYMS.get(plain) in choices:
        return _SYNONYMS[plain]
    return max(choices, key=lambda choice: difflib.SequenceMatcher(None, plain, choice.lower()).ratio())


def _explain(error: ValidationError) -> Iterator[str]:
    path, rule = tuple(error.absolute_path), error.validator
    schemas = _schemas_above(error)
    schema = schemas[-1]
    value: Any = error.instance
    wanted: Any = error.validator_value
    key = f"The key `{dotted(path)}`"
    if rule == "additionalProperties":
        yield from (
            _unknown(path, name, value[name], schema) for name in value if name not in schema["properties"]
        )
    elif rule == "type" and schema["type"] == "object" and schemas[-2].get("properties") is LIMITS:
        # In a tolerance, any key that is not a limit is taken for the name of an output.
        yield _unknown(path[:-1], str(path[-1]), value, schemas[-2])
    elif "propertyNames" in error.absolute_schema_path:
        yield f"The key `{dotted((*path, value))}` must be {schema['description']}."
    elif rule == "required":
        yield from (_missing(path, name, schema) for name in wanted if name not in value)
    elif rule == "oneOf":
        problem = "Remove one of them" if "source" in value else "Add one of them"
        yield f"The table `{dotted(path)}` needs either the key `source` or the key `steps`. {problem}."
    elif rule == "dependencies":
        yield f"The key `{dotted((*path, 'outputs'))}` applies only together with the key `steps`. Remove it."
    elif rule == "type":
        kinds = " or ".join(_TYPES[kind] for kind in ([wanted] if isinstance(wanted, str) else wanted))
        yield f"{key} must be {kinds}, but it is {_FOUND.get(type(value), 'a date')}.{_example(path, schemas)}"
    elif rule == "enum":
        if isinstance(value, str):
            near = literal(nearest(value, wanted))
            yield f"{key} must be one of {literal(wanted)}. The nearest to {literal(value)} is {near}."
    elif rule == "minimum":
        yield f"{key} must be at least {wanted}, but it is {value}."
    elif value:
        count = " or ".join(map(str, sorted({schema["minItems"], schema["maxItems"]})))
        yield f"{key} must have {count} numbers, but it has {len(value)}.{_example(path, schemas)}"
    else:
        yield f"{key} is empty.{_example(path, schemas)}"


def _schemas_above(error: ValidationError) -> list[Schema]:
    """Return the parts of the schema that lead to the rule that failed, from the whole schema down."""
    path = list(error.absolute_schema_path)[:-1]
    parts = (_at(SCHEMA, path[:length]) for length in range(len(path) + 1))
    return [part for part in parts if isinstance(part, dict)]


def _at(value: Any, path: Iterable[str | int]) -> Any:
    for key in path:
        value = value[key]
    return value


def _example(path: KeyPath, schemas: list[Schema]) -> str:
    """Return an example of the innermost key on the path that has one."""
    for above, schema in reversed(list(pairwise(schemas))):
        if isinstance(schema.get("examples"), list):
            name = next(name for name, own in above.items() if own is schema and name in path)
            if name in ("models", "deployments") and schema is TOP[name]:
                [(title, keys)] = schema["examples"][0].items()
                [(key, value)] = keys.items()
                return f" For example, write `[{name}.{title}]`, and under it `{key} = {literal(value)}`."
            return f" For example: `{name} = {literal(schema['examples'][0])}`."
    return ""


def _unknown(path: KeyPath, name: str, value: Any, schema: Schema) -> str:
    valid = schema["properties"]
    near = f"The nearest valid key is `{nearest(name, valid)}`."
    owner = next((to for to, keys in PLATFORMS.items() if name in keys), None)
    if path and name in SCHEMA["properties"] and (valid is MODEL or "to" in valid):
        near += " If you meant the key of the whole project, move it above the first table."
    elif not path and name in MODEL:
        near = "It belongs to one model, so move it under a table such as `[models.ranker]`."
    elif "to" in valid and owner:
        near = f"It applies only to the platform {literal(owner)}. {near}"
    elif valid is MODEL and isinstance(value, dict) and value.keys() & {"source", "steps"}:
        title = dotted(("models", f"{path[-1]}.{name}"))
        near = f"If the model's name has a dot in it, put the name in quotes: `[{title}]`."
    elif valid is MODEL and name == "name":
        near = "A model has the name of its table, so remove the key."
    return f"The key `{dotted((*path, name))}` is not valid. {near}"


def _missing(path: KeyPath, name: str, schema: Schema) -> str:
    example = _example((*path, name), [schema["properties"], schema["properties"][name]])
    return f"The key `{dotted((*path, name))}` is missing.{example}"


def _beyond_the_schema(table: Mapping[str, Any]) -> Iterator[str]:
    for path, value in leaves(table):
        if isinstance(value, datetime.date | datetime.time):
            yield f"The key `{dotted(path)}` is a date or a time, which is not supported. Put it in quotes."
        is_limit = path[-2:-1] == ("tolerance",) and path[-1] in LIMITS
        if is_limit and not _at(table, path[:-1]).keys() <= LIMITS.keys():
            yield (
                f"The key `{dotted(path[:-1])}` has both limits for all outputs and tables for single outputs. "
                "Keep one kind."
            )
    for name, deployment in table.get("deployments", {}).items():
        for model in deployment.get("models", ()):
            if model not in table["models"]:
                yield (
                    f"The key `{dotted(('deployments', name, 'models'))}` lists {literal(model)}, which is not a "
                    f"model in this file. The nearest is {literal(nearest(model, table['models']))}."
                )
