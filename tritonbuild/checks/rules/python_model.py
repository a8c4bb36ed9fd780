"""A Python model's file and environment. The code is parsed, and never run."""

import ast
import sys
from collections.abc import Iterator

from tritonbuild.checks.findings import Fault, Severity
from tritonbuild.checks.model import Context, Model, is_file, is_folder, parse_code
from tritonbuild.checks.rules.layout import is_pointer
from tritonbuild.repository import config as configs
from tritonbuild.repository.environments import ENV_KEY, MODEL_DIRECTORY, env_path

_CLASS = "TritonPythonModel"
# What Triton passes to each method, besides `self`.
_METHODS = {"initialize": "args", "execute": "requests"}


def settings(model: Model, context: Context) -> Iterator[Fault]:
    if model.config.backend != "python":
        return
    yield from _environment(model)
    cpu_only = configs.parameter(model.config, key := "FORCE_CPU_ONLY_INPUT_TENSORS")
    if cpu_only not in (None, "yes", "no"):
        message = f"{key} is '{cpu_only}'."
        yield Fault("invalid-parameter", ("parameters", f"[{key}]"), message, 'Write "yes" or "no".')


def code(model: Model, context: Context) -> Iterator[Fault]:
    python = context.target.python if context.target else None
    for version in model.versions if model.config.backend == "python" else ():
        path, name = model.file(version), f"{version}/{model.config.default_model_filename}"
        if not is_file(path) or is_pointer(path):
            continue
        try:
            yield from _definitions(parse_code(path), name)
        except SyntaxError as error:
            is_later = python is not None and tuple(map(int, python.split("."))) > sys.version_info[:2]
            fix = f"Mend it, unless it is syntax that only Python {python} has." if is_later else "Mend it."
            position = (error.lineno or 1, error.offset or 1)
            # Quotes inside f-strings, and `type` statements, came with 3.12.
            unsure = is_later and ("f-string" in error.msg or (error.text or "").lstrip().startswith("type "))
            severity: Severity = "warning" if unsure else "error"
            message = f"Python cannot parse the file: {error.msg}."
            yield Fault("python-syntax", name, message, fix, severity, position)
        except OSError as error:
            message = f"The file was not checked: {error}."
            yield Fault("code-not-checked", name, message, "Move its data to other files.", "warning")


def required_imports(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """The top-level modules that importing the file always imports, with their lines."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from ((alias.name.split(".")[0], node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.split(".")[0], node.lineno


def _environment(model: Model) -> Iterator[Fault]:
    path, value = env_path(model.folder, model.config), configs.parameter(model.config, ENV_KEY) or ""
    at = ("parameters", f"[{ENV_KEY}]")
    if path is not None and not value.startswith(MODEL_DIRECTORY):
        if "TRITON_MODEL_DIRECTORY" in value:
            fix = f"Start it with {MODEL_DIRECTORY}/, unescaped."
            yield Fault("misspelled-env-path", at, f"{ENV_KEY} misspells its variable.", fix)
        else:
            message = f"{ENV_KEY} names {value}, which a server elsewhere will not have."
            fix = f"Put it in the model's folder, and start the path with {MODEL_DIRECTORY}/."
            yield Fault("env-outside-model", at, message, fix, "warning")
    elif path is not None and not is_file(path) and not is_folder(path):
        message = f"{ENV_KEY} names {value}, which does not exist."
        yield Fault("missing-env", at, message, "Put the packed environment there.")


def _definitions(tree: ast.Module, name: str) -> Iterator[Fault]:
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == _CLASS]
    bound = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    bound |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if not classes and not bound & {_CLASS, "*", "globals", "exec"}:
        message = f"The file defines no class {_CLASS}."
        yield Fault("missing-class", name, message, "Give the model's class that name.")
    if len(classes) != 1:
        return
    [found] = classes
    methods = {own.name: own for own in found.body if isinstance(own, ast.FunctionDef | ast.AsyncFunctionDef)}
    is_plain = not found.decorator_list and all(getattr(base, "id", "") == "object" for base in found.bases)
    mentioned = {getattr(node, key, "") for node in ast.walk(tree) for key in ("id", "attr")}
    if "execute" not in {*methods, *mentioned} and is_plain:
        position = (found.lineno, found.col_offset + 1)
        message = f"{_CLASS} has no `execute`, so every request would fail."
        yield Fault("missing-execute", name, message, "Define execute(self, requests).", "error", position)
    for method, argument in _METHODS.items():
        if (node := methods.get(method)) is not None and not node.decorator_list:
            count = len(node.args.posonlyargs) + len(node.args.args)
            if count - len(node.args.defaults) > 2 or (count < 2 and not node.args.vararg):
                position = (node.lineno, node.col_offset + 1)
                message = f"Triton calls `{method}` with one argument."
                fix = f"Define {method}(self, {argument})."
                yield Fault("method-signature", name, message, fix, "error", position)
