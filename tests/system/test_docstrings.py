"""The public docstrings are complete, and their examples run.

tests/sagemaker/ and tests/kubernetes/ run the examples that need those platforms.
"""

import ast
import re
import shutil
import textwrap

import pytest
from docstrings import has_examples, public_objects, run_examples
from reference import api, public
from support import ROOT

import tritonbuild as tb

NAMES = list(public_objects())
NEEDS_A_PLATFORM = ("tritonbuild.sagemaker.", "tritonbuild.djl.", "Upload", "tritonbuild.kubernetes.")


def documented(value, *kinds):
    sections = [section for section in value.docstring.parsed if section.kind.value in kinds]
    return {getattr(item, "name", "").lstrip("*") for section in sections for item in section.value}


@pytest.mark.fast
def test_the_reference_covers_the_public_surface(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/compatibility")
    from public_surface import describe

    surface = {
        name: entry for name, entry in describe().items() if not name.startswith("$") and "__" not in name
    }
    classes = {name: value for name, value in public_objects().items() if value.is_class}
    attributes = {
        f"{name}.{key}" for name in classes for key in documented(classes[name], "attributes", "parameters")
    }
    assert set(surface) <= {*NAMES, *attributes}
    for name, entry in surface.items():
        if name in ("tritonbuild.sagemaker.deploy", "tritonbuild.djl.DJLModel"):
            options = {option.partition("=")[0] for option in entry["options"]}
            assert options <= documented(public_objects()[name], "parameters", "other parameters")


@pytest.mark.fast
@pytest.mark.parametrize("name", NAMES)
def test_a_docstring_is_complete(name):
    value = public_objects()[name]
    assert value.docstring is not None
    if value.is_attribute:
        return
    sections = {section.kind.value for section in value.docstring.parsed}
    described = documented(value, "parameters", "attributes")
    if value.is_function or name not in api.NOT_CONSTRUCTED:
        parameters = {p.name.lstrip("*") for p in public.parameters(value) if p.kind.name != "var_keyword"}
        assert {parameter for parameter in parameters if parameter[0] != "_"} <= described
    if value.is_class:
        fields = {key for key in public.members(value) if f"{name}.{key}" not in NAMES}
        assert fields <= described
    else:
        assert str(value.returns) == "None" or sections & {"returns", "yields"}
        statements = ast.walk(ast.parse(textwrap.dedent(value.source)))
        assert "raises" in sections or not any(isinstance(node, ast.Raise) for node in statements)
    if re.fullmatch(rf"({'|'.join(public.MODULES)})\.\w+", name):
        assert "examples" in sections


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    """The names that the reference page defines for its examples."""
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("examples"))
        exec(api.SET_UP, names)
    with names["server"]:
        yield names


@pytest.mark.parametrize("name", [n for n in NAMES if has_examples(n) and not n.startswith(NEEDS_A_PLATFORM)])
def test_the_examples_run(name, namespace, tmp_path, monkeypatch):
    shutil.copytree(namespace["repo"].path, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    run_examples(name, {**namespace, "repo": tb.Repository("models")})
