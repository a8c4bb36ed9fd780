"""Renders the command-line reference from the commands' own help."""

import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer

from tritonbuild.cli import app

_INTRODUCTION = """\
# Command line

Run `tritonbuild COMMAND --help` to see this in a terminal, and `tritonbuild --version` for the version.

Results go to standard output. Progress, warnings and errors go to standard error. The exit status is 0 for success,
1 if the command failed, and 2 for incorrect usage.
`diff` exits with 1 if something differs, and with 2 for any error."""


def page() -> str:
    group: Any = typer.main.get_command(app)
    index = ["| Command | Summary |", "|---|---|"]
    index += [
        f"| [`{name}`](#tritonbuild-{name}) | {c.help.splitlines()[0]} |"
        for name, c in group.commands.items()
    ]
    sections = [block for name, command in group.commands.items() for block in _describe(name, command)]
    return "\n\n".join([_INTRODUCTION, "\n".join(index), *sections]) + "\n"


def _describe(name: str, command: Any) -> Iterator[str]:
    description, _, examples = inspect.cleandoc(command.help).partition("\b\nExamples:\n")
    positional = [p for p in command.params if p.param_type_name == "argument"]
    arguments = [p.metavar if p.required else f"[{p.metavar}]" for p in positional]
    yield f"## tritonbuild {name}"
    yield f"```text\n{' '.join(['tritonbuild', name, '[OPTIONS]', *arguments])}\n```"
    yield _markdown(description.strip())
    if examples:
        yield f"```sh\n{textwrap.dedent(examples)}\n```"
    hints = get_type_hints(command.callback)
    rows = [f"| {_spelling(p, hints[p.name])} | {_markdown(p.help)}{_default(p)} |" for p in command.params]
    yield "\n".join(["| Argument or option | Description |", "|---|---|", *rows])


def _spelling(parameter: Any, hint: Any) -> str:
    if parameter.param_type_name == "argument":
        return _either(parameter.metavar.split("|"))
    flags = ", ".join(f"`{flag}`" for flag in parameter.opts + parameter.secondary_opts)
    if parameter.is_flag:
        return flags
    values = get_args(hint) if get_origin(hint) is Literal else parameter.metavar.split("|")
    return f"{flags} {_either(values)}"


def _either(values: Sequence[str]) -> str:
    """A vertical bar would end a table cell, so alternatives are joined with a word."""
    return " or ".join(f"`{value}`" for value in values)


def _default(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return ""
    if parameter.required:
        return " Required."
    if parameter.default is True:
        return " On by default."
    return f" The default is `{parameter.default}`." if parameter.default else ""


def _markdown(text: str) -> str:
    """Format the flags in plain help text as code."""
    return re.sub(r"(?<![\w`=-])--[a-z][\w=-]*", r"`\g<0>`", text)
