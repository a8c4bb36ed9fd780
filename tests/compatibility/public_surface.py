"""Describes the public API (names, signatures and commands), and detects changes that would break its users.

To record the API of a release, unpack the release and run this file with its folder on PYTHONPATH:

    PYTHONPATH=/path/to/release python public_surface.py > surfaces/RELEASE.yaml
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import importlib.util
import inspect
import textwrap
import typing
from pathlib import Path

import typer
import yaml

MODULES = ("tritonbuild", "tritonbuild.sagemaker", "tritonbuild.djl", "tritonbuild.kubernetes")
PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__fspath__", "__iter__", "__call__"}
# Users get a Server from `serve`. Its constructor requires internal values, so it is not part of the API.
NOT_CONSTRUCTED_BY_USERS = {"tritonbuild.Server"}
HEADER = "# Written by public_surface.py, and never edited. A name without a module is a type that is only returned."


def describe():
    """Describe the public API of the tritonbuild that is on the import path, with one entry for each name."""
    modules = [importlib.import_module(name) for name in MODULES if importlib.util.find_spec(name)]
    surface = describe_modules(modules)
    for name, options in _keyword_options().items():
        surface[name]["options"] = options
    return surface | describe_commands(importlib.import_module("tritonbuild.cli").app, "tritonbuild")


def describe_modules(modules):
    exported = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    package = modules[0].__name__
    surface, waiting, seen = {}, list(exported.items()), list(exported.values())
    for name, value in waiting:
        if inspect.isclass(value):
            members = _members(value, package)
            surface[name] = _class(value, is_called=name in exported and name not in NOT_CONSTRUCTED_BY_USERS)
            surface |= {f"{name}.{key}": entry for key, (entry, _) in members.items()}
            hints = [hint for _, hint in members.values()]
        else:
            surface[name], hints = _function(value), [_returned(value)]
        for kind in _classes_in(hints):
            if _is_in(package, kind) and kind not in seen:
                seen.append(kind)
                waiting.append((kind.__name__, kind))
    return surface


def describe_commands(app, program):
    group = typer.main.get_command(app)
    commands = {program: group} | {f"{program} {name}": command for name, command in group.commands.items()}
    surface = {}
    for name, command in commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        surface[f"$ {name}"] = {"is": "command", "arguments": list(map(_argument, arguments))}
        for option in (p for p in command.params if p.param_type_name == "option"):
            kind = "flag" if option.is_flag else "repeatable option" if option.multiple else "option"
            entry = {"is": kind, "required": True} if option.required else {"is": kind, **_default(option)}
            entry["spellings"] = list(option.opts)
            if option.secondary_opts:
                entry["opposites"] = list(option.secondary_opts)
            surface[f"$ {name} {option.opts[0]}"] = entry
    return surface


def breaks(promised, present):
    """Return the changes in `present` that would break a program written for `promised`.

    Each change is a pair of a name and the part of it that changed.
    """
    aliases = {}
    for name, entry in present.items():
        for spelling in entry.get("spellings", ()):
            aliases[f"{name.rpartition(' ')[0]} {spelling}"] = entry
        for module in MODULES:  # A type that one release only returns may be exported by a later release.
            aliases.setdefault(name.removeprefix(f"{module}."), entry)
    found = []
    for name, old in promised.items():
        new = present.get(name) or aliases.get(name)
        changes = ["missing"] if new is None else _changes(old, new)
        found += [(name, change) for change in changes]
    for name, new in present.items():
        if new.get("required") and name.rpartition(" ")[0] in promised and name not in promised:
            found.append((name, "required"))
    return found


def _changes(old, new):
    if old["is"] != new["is"] and (old["is"], new["is"]) != ("option", "repeatable option"):
        return ["kind"]
    changes = []
    for key in ("bases", "fields", "options", "spellings", "opposites"):
        changes += [f"{key}: {item}" for item in old.get(key, ()) if item not in new.get(key, ())]
    if "default" in old and new.get("required"):
        changes.append("required")
    elif "default" in old and old["default"] != new["default"]:
        changes.append("default")
    if "takes" in old:
        changes += _call_changes(old["takes"], new["takes"], new.get("options", ()))
    if "arguments" in old:
        changes += _argument_changes(old["arguments"], new["arguments"])
    return changes


def _call_changes(old_texts, new_texts, new_options):
    old, new = _parse(old_texts), _parse(new_texts)
    for name, _, default in (text.partition("=") for text in new_options):
        new.setdefault(name, _Parameter(None, True, default))
    changes, kept = [], set()
    for name, before in old.items():
        # The name of a positional-only parameter does not matter to a caller.
        if not before.by_name and before.position is not None:
            name = next((key for key, p in new.items() if p.position == before.position), name)
        after = new.get(name)
        kept.add(name)
        if after is None or (before.by_name and not after.by_name):
            changes.append(f"{name}: missing")
        elif before.position not in (None, after.position):
            changes.append(f"{name}: position")
        elif before.default not in (None, after.default):
            changes.append(f"{name}: default")
    added = [name for name in new if name not in kept]
    for name in added:
        if new[name].default is None:
            changes.append(f"{name}: required")
        elif "*" in old and new[name].position is not None:
            changes.append(f"{name}: position")
    return changes


def _argument_changes(old, new):
    """Compare the arguments of a command. They are matched by position, not by name."""
    changes = []
    for position, before in enumerate(old):
        after = new[position] if position < len(new) else None
        if after is None or (before.get("many") and not after.get("many")):
            changes.append(f"{before['name']}: missing")
        elif after["name"] != before["name"] and before["name"] in [argument["name"] for argument in new]:
            changes.append(f"{before['name']}: position")
        elif "default" in before and before["default"] != after.get("default", ...):
            changes.append(f"{before['name']}: default")
    return changes + [f"{added['name']}: required" for added in new[len(old) :] if "default" not in added]


class _Parameter(typing.NamedTuple):
    position: int | None
    by_name: bool
    default: str | None


def _parse(texts):
    """Parse parameters as they are written in a `def`. `*args` and `**options` get the keys "*" and "**"."""
    parameters, by_position = {}, True
    for position, text in enumerate(text for text in texts if text != "/"):
        if text.startswith("*"):
            by_position = False
            if text != "*":
                parameters["*" * text.count("*")] = _Parameter(None, False, "")
            continue
        name, has_default, default = text.partition("=")
        by_name = "/" not in texts[position + 1 :]
        parameters[name] = _Parameter(
            position if by_position else None, by_name, default if has_default else None
        )
    return parameters


def _class(kind, is_called):
    entry = {"is": "class"}
    if issubclass(kind, BaseException):
        return entry | {"bases": [base.__name__ for base in kind.__mro__[1:-2]]}
    if dataclasses.is_dataclass(kind):
        entry["fields"] = [field.name for field in dataclasses.fields(kind)]
    if is_called:
        entry["takes"] = _takes(kind)
    return entry


def _members(kind, package):
    """Return the entry of each public member, with the member's type or return type."""
    members = {}
    for owner in reversed([owner for owner in kind.__mro__ if _is_in(package, owner)]):
        for name, hint in [*typing.get_type_hints(owner).items(), *_assigned(owner)]:
            members[name] = {"is": "attribute"}, hint
        for name, member in vars(owner).items():
            if isinstance(member, property | functools.cached_property):
                members[name] = {"is": "attribute"}, _returned(getattr(member, "fget", None) or member.func)
            elif isinstance(member, classmethod | staticmethod):
                members[name] = _function(getattr(owner, name)), _returned(member.__func__)
            elif inspect.isfunction(member) and (name in PROTOCOLS or not name.startswith("_")):
                members[name] = _function(member, skip=1), _returned(member)
            else:
                members.setdefault(name, ({"is": "attribute"}, None))
    return {name: member for name, member in members.items() if name in PROTOCOLS or not name.startswith("_")}


def _assigned(kind):
    """Return the attributes that the constructor sets, each with its annotation if it has one."""
    if dataclasses.is_dataclass(kind) or "__init__" not in vars(kind):
        return []
    hints = {}
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind.__init__)))):
        target = node.target if isinstance(node, ast.AnnAssign) else node
        is_set = isinstance(target, ast.Attribute) and isinstance(target.ctx, ast.Store)
        if is_set and ast.unparse(target.value) == "self" and not target.attr.startswith("_"):
            annotation = ast.unparse(node.annotation) if target is not node else "None"
            hints.setdefault(target.attr, eval(annotation, kind.__init__.__globals__))
    return hints.items()


def _function(function, skip=0):
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return {"is": "async function" if is_async else "function", "takes": _takes(function)[skip:]}


def _takes(function):
    texts, previous = [], None
    for p in inspect.signature(function).parameters.values():
        if previous == p.POSITIONAL_ONLY != p.kind:
            texts.append("/")
        if p.kind == p.KEYWORD_ONLY and previous not in (p.KEYWORD_ONLY, p.VAR_POSITIONAL):
            texts.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        default = p.default
        if repr(default) == "<factory>":
            default = function.__dataclass_fields__[p.name].default_factory()
        texts.append(stars + p.name if default is p.empty else f"{p.name}={_plain(default)!r}")
        previous = p.kind
    return [*texts, "/"] if previous == inspect.Parameter.POSITIONAL_ONLY else texts


def _keyword_options():
    """Return the options that are accepted through `**options`, which a signature does not list."""
    import tritonbuild as tb
    from tritonbuild.djl import options as djl
    from tritonbuild.sagemaker.settings import Settings

    for_a_step = []
    for name, parameter in inspect.signature(tb.build).parameters.items():
        if parameter.kind == parameter.KEYWORD_ONLY and name != "name":
            with contextlib.suppress(tb.BuildError):
                tb.Step(len, **{name: parameter.default})
                for_a_step.append(name)
    return {
        "tritonbuild.Step": for_a_step,
        "tritonbuild.sagemaker.deploy": _takes(Settings),
        "tritonbuild.djl.DJLModel": [*djl._KEYS, *djl._OWN],
    }


def _argument(argument):
    entry = {"name": argument.name, **({"many": True} if argument.nargs == -1 else {})}
    return entry if argument.required else entry | _default(argument)


def _default(parameter):
    return {"default": _plain(parameter.default)}


def _plain(value):
    return value.value if isinstance(value, enum.Enum) else str(value) if isinstance(value, Path) else value


def _returned(function):
    hint = function.__annotations__.get("return")
    return eval(hint, inspect.unwrap(function).__globals__) if isinstance(hint, str) else hint


def _classes_in(hints):
    for hint in hints:
        if typing.get_origin(hint):
            yield from _classes_in([typing.get_origin(hint), *typing.get_args(hint)])
        elif inspect.isclass(hint):
            yield hint


def _is_in(package, kind):
    return kind.__module__.partition(".")[0] == package


if __name__ == "__main__":
    print(HEADER)
    print(yaml.safe_dump(describe(), sort_keys=False, default_flow_style=None, width=110), end="")
