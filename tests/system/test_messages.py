"""The library's messages name arguments in the two forms that tritonbuild/cli/flags.py can turn into flags."""

import ast
import dataclasses
import inspect
import re
import shlex

import pytest
import typer
from support import ROOT

import tritonbuild as tb
from tritonbuild import djl, kubernetes, sagemaker
from tritonbuild.cli import app
from tritonbuild.cli.flags import ADVICE, ARGUMENTS, parse_call
from tritonbuild.kubernetes.settings import SETTING_NAMES
from tritonbuild.sagemaker.settings import Settings

pytestmark = pytest.mark.fast

FILES = [
    path.relative_to(ROOT).as_posix()
    for folder in ("tritonbuild", "backends")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if not {"cli", "_backends"} & set(path.relative_to(ROOT).parts)
]
COMMANDS = typer.main.get_command(app).commands
FLAGS = {
    name: {flag for option in command.params for flag in option.opts + option.secondary_opts}
    for name, command in COMMANDS.items()
}
VALUE = "\N{OBJECT REPLACEMENT CHARACTER}"  # Stands for each {value} of an f-string.


def arguments_of(function):
    """Return the keywords that a public function accepts, or None if any keyword may be valid."""
    roots = {
        "tb": tb,
        "sagemaker": sagemaker,
        "kubernetes": kubernetes,
        "client": tb.Client,
        "DJLModel": djl.DJLModel,
    }
    found = roots[function.partition(".")[0]]
    for part in function.split(".")[1:]:
        found = getattr(found, part)
    parameters = inspect.signature(found).parameters
    more = {
        "sagemaker.deploy": [field.name for field in dataclasses.fields(Settings)],
        "sagemaker.register": [field.name for field in dataclasses.fields(Settings)],
        "kubernetes.deploy": SETTING_NAMES,
        "kubernetes.manifests": SETTING_NAMES,
        "tb.Step": inspect.signature(tb.build).parameters,
    }
    is_open = any(p.kind == p.VAR_KEYWORD for p in parameters.values()) and function not in more
    return None if is_open else {*parameters, *more.get(function, ())}


OUR_ARGUMENTS = set().union(*map(arguments_of, ("tb.build", "tb.serve", "tb.Tolerance", "sagemaker.deploy")))
OUR_ARGUMENTS -= {"name", "path", "options"}


def messages(source):
    """Yield the line and text of each string with a space in it, other than docstrings."""
    tree = ast.parse(source)
    skipped = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    skipped |= {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr | ast.Constant) and node not in skipped:
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(str(part.value) if isinstance(part, ast.Constant) else VALUE for part in parts)
            if " " in text or "`" in text:
                yield node.lineno, text


def problems(text):
    for call in ADVICE.findall(text):
        try:
            function, arguments = parse_call(call.replace(VALUE, "0"))
            accepted = arguments_of(function)
        except AttributeError:
            yield f"`{call}` is not a public function"
        except (SyntaxError, ValueError):
            if VALUE not in call and re.match(
                r"tb\.(build|serve|bench|tune|check)\(|(sagemaker|kubernetes)\.[a-z]+\(", call
            ):
                yield f"`{call}` must have only keyword arguments with literal values"
        else:
            if accepted is not None and not set(arguments) <= accepted:
                yield f"`{call}` names an argument that the function does not have"
    for command in re.findall(r"`tritonbuild ([a-z][^`]*)`", text):
        name, *words = shlex.split(command)
        if name not in FLAGS or not {word for word in words if word.startswith("-")} <= FLAGS[name]:
            yield f"`tritonbuild {command}` is not a valid command"
    rest = re.sub(
        r"`[^`]*\([^`]*`|`(tritonbuild|docker|kubectl|pip|git|conda) [^`]*`", "", ARGUMENTS.sub("", text)
    )
    for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", rest):
        if any(flag in flags for flags in FLAGS.values()):
            yield f"{flag} is a flag, which Python callers do not have"
    for field, name in re.findall(r"(field |key )?`(\w+)`", rest) + re.findall(r"()(?<![\w.-])(\w+)=", rest):
        if name in OUR_ARGUMENTS and not field:
            yield f"`{name}` must be written as a call, as 'argument `{name}`' or as 'field `{name}`'"


def test_messages_name_arguments_in_a_form_that_the_command_line_can_reword():
    found = [
        f"{file}:{line}: {problem}"
        for file in FILES
        for line, text in messages((ROOT / file).read_text())
        for problem in problems(text)
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "text",
    [
        'Serve with device="cpu".',
        "Serve with --device cpu.",
        "Pass `examples`.",
        "Use `tb.serve(precision=...)`.",
        "Use `tb.build(model, examples=...)`.",
        "Use `tb.rebuild()`.",
        "Run `tritonbuild predict --device cpu`.",
    ],
)
def test_a_message_in_another_form_is_found(text):
    assert list(problems(text))
