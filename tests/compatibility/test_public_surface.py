"""Tests that programs and scripts written for earlier releases still work.

surfaces/ contains the recorded public API of each release.
"""

import dataclasses
import inspect
import sys
import types
from pathlib import Path
from typing import Annotated

import pytest
import typer
import yaml
from public_surface import breaks, describe, describe_commands, describe_modules

pytestmark = pytest.mark.fast

SURFACES = Path(__file__).with_name("surfaces")


@pytest.fixture(scope="module")
def current():
    return describe()


@pytest.mark.parametrize("release", sorted(SURFACES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_api_of_an_earlier_release_is_still_supported(release, current):
    assert breaks(yaml.safe_load(release.read_text()), current) == []


def test_the_current_api_can_be_recorded(current):
    assert yaml.safe_load(yaml.safe_dump(current)) == current
    assert (SURFACES / "825b989.yaml").is_file()


LIBRARY = """
from dataclasses import dataclass, field

__all__ = ["Box", "Error", "Limits", "make"]

class Error(ValueError):
    pass

@dataclass
class Limits:
    low: int
    high: int = 9
    tags: list = field(default_factory=list)

@dataclass
class Item:
    weight: float

class Base:
    def close(self): ...

class Box(Base):
    def __init__(self, *parts, **options):
        self.label = ""

    def __enter__(self): ...

    @property
    def items(self) -> list[Item]: ...

    async def send(self, to, /): ...

def make(source, path, size=1, *, name="model", check=True): ...
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Return a function that replaces some text in LIBRARY and describes the API of the result."""

    def described(old="", new=""):
        assert old in LIBRARY
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.py"
        file.write_text(LIBRARY.replace(old, new))
        module = types.ModuleType("tritonbuild")
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, module.__name__, module)
            exec(compile(file.read_text(), file, "exec"), vars(module))
            return describe_modules([module])

    return described


@pytest.mark.parametrize(
    ("old", "new", "name", "changes"),
    [
        (', "make"]', "]", "make", ["missing"]),
        ("make", "create", "make", ["missing"]),
        ("def make(", "async def make(", "make", ["kind"]),
        ("source, path", "path, source", "make", ["source: position", "path: position"]),
        ("source, path", "model, path", "make", ["source: missing", "model: required"]),
        ("source, path", "source, /, path", "make", ["source: missing"]),
        ("size=1, *", "*, size=1", "make", ["size: position"]),
        ("size=1", "mode=0, size=1", "make", ["size: position"]),
        ("size=1", "size=2", "make", ["size: default"]),
        ("size=1", "size=True", "make", ["size: default"]),
        ('name="model"', "name", "make", ["name: default"]),
        (", check=True", "", "make", ["check: missing"]),
        (", check=True", ", **options", "make", ["check: missing"]),
        ("check=True", "check=True, key", "make", ["key: required"]),
        ("*parts, ", "", "Box", ["*: missing"]),
        ("*parts", "first=None, *parts", "Box", ["first: position"]),
        (", **options", "", "Box", ["**: missing"]),
        ("Box(Base)", "Box", "Box.close", ["missing"]),
        ("self.label", "self._label", "Box.label", ["missing"]),
        ("__enter__", "_enter", "Box.__enter__", ["missing"]),
        ("@property", "", "Box.items", ["kind"]),
        ("async def send", "def send", "Box.send", ["kind"]),
        ("Error(ValueError)", "Error(Exception)", "Error", ["bases: ValueError"]),
        (
            "low: int",
            "low: int\n    step: int",
            "Limits",
            ["high: position", "tags: position", "step: required"],
        ),
        ("high: int = 9", "high: int = 8", "Limits", ["high: default"]),
        ("default_factory=list", "default_factory=dict", "Limits", ["tags: default"]),
    ],
)
def test_a_breaking_change_to_the_python_api_is_detected(library, old, new, name, changes):
    assert breaks(library(), library(old, new)) == [(f"tritonbuild.{name}", change) for change in changes]


def test_a_breaking_change_to_an_unexported_return_type_is_detected(library):
    found = breaks(library(), library("weight", "mass"))
    assert found == [("Item", "fields: weight"), ("Item.weight", "missing")]


def test_removing_an_option_that_is_not_in_a_signature_is_detected(current):
    for name, option in (("Step", "files"), ("sagemaker.deploy", "replay=True"), ("djl.DJLModel", "task")):
        entry = current[f"tritonbuild.{name}"]
        less = {**entry, "options": [other for other in entry["options"] if other != option]}
        assert breaks({name: entry}, {name: less}) == [(name, f"options: {option}")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"Limits", ', '"Limits", "Item", "Base", '),
        ("source, path", "source, path=None"),
        ("size=1", "size=1, mode=0"),
        ('*, name="model"', 'name="model", *'),
        ('name="model", check=True', 'check=True, key=None, name="model", **options'),
        ("to, /", "address"),
        ("*parts", "*steps"),
        ("Error(ValueError)", "Error(UnicodeError, KeyError)"),
        ("weight: float", "size: int\n    weight: float"),
        ('self.label = ""', "pass\n    label = property(lambda self: '')"),
    ],
)
def test_an_addition_to_the_python_api_is_compatible(library, old, new):
    assert breaks(library(), library(old, new)) == []


@dataclasses.dataclass
class Command:
    """A command's name, and each parameter's annotation and default."""

    name: str
    parameters: dict

    def described(self):
        def run(**values): ...

        kind = inspect.Parameter.KEYWORD_ONLY
        listed = [
            inspect.Parameter(name, kind, annotation=annotation, default=default)
            for name, (annotation, default) in self.parameters.items()
        ]
        run.__signature__ = inspect.Signature(listed)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in listed}
        app = typer.Typer(add_completion=False)
        app.callback()(lambda: None)
        app.command(self.name)(run)
        return describe_commands(app, "tool")


REQUIRED = inspect.Parameter.empty


def argument(default=REQUIRED, kind=str):
    return Annotated[kind, typer.Argument()], default


def option(*spellings, default=REQUIRED, kind=str):
    return Annotated[kind, typer.Option(*spellings)], default


COPY = {
    "source": argument(),
    "names": argument(None, list[str] | None),
    "output": option("--output", "-o", default="out"),
    "files": option("--file", default=None, kind=list[str] | None),
    "check": option("--check/--no-check", default=True, kind=bool),
}


def changed(**parameters):
    return Command("copy", {name: value for name, value in {**COPY, **parameters}.items() if value})


@pytest.mark.parametrize(
    ("command", "flag", "changes"),
    [
        (changed(output=None), "--output", ["missing"]),
        (changed(output=option("--out", "-o", default="out")), "--output", ["missing"]),
        (changed(output=option("--output", default="out")), "--output", ["spellings: -o"]),
        (changed(output=option("--output", "-o", default="dist")), "--output", ["default"]),
        (changed(output=option("--output", "-o")), "--output", ["required"]),
        (changed(output=option("--output", "-o", default=False, kind=bool)), "--output", ["kind"]),
        (
            changed(output=option("--output", default="out"), other=option("--other", "-o", default="")),
            "--output",
            ["spellings: -o"],
        ),
        (changed(files=option("--file", default=None, kind=str | None)), "--file", ["kind"]),
        (changed(check=option("--check", default=True, kind=bool)), "--check", ["opposites: --no-check"]),
        (changed(key=option("--key")), "--key", ["required"]),
        (changed(names=None), "", ["names: missing"]),
        (changed(names=argument(None, str | None)), "", ["names: missing"]),
        (changed(names=argument(kind=list[str])), "", ["names: default"]),
        (changed(last=argument()), "", ["last: required"]),
        (Command("copy", {"first": argument(), **COPY}), "", ["source: position", "names: missing"]),
    ],
)
def test_a_breaking_change_to_a_command_is_detected(command, flag, changes):
    name = f"$ tool copy {flag}".strip()
    assert breaks(changed().described(), command.described()) == [(name, change) for change in changes]


def test_a_renamed_command_is_detected():
    assert ("$ tool copy", "missing") in breaks(changed().described(), Command("cp", COPY).described())


@pytest.mark.parametrize(
    "command",
    [
        changed(key=option("--key", "-k", default="")),
        changed(output=option("--destination", "--output", "-o", default="out")),
        changed(source=argument(".")),
    ],
)
def test_an_addition_to_a_command_is_compatible(command):
    assert breaks(changed().described(), command.described()) == []
