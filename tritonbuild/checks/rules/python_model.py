"""Rules for a Python model's code and packed environment. The code is parsed, but never run."""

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
        message = f"The parameter '{key}' must be 'yes' or 'no', but it is '{cpu_only}'."
        fix = 'Change it to `string_value: "yes"` or `string_value: "no"`.'
        yield Fault("invalid-parameter", ("parameters", f"[{key}]"), message, fix)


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
            position = (error.lineno or 1, error.offset or 1)
            fix = f"Correct the syntax error on line {position[0]}."
            if is_later:
                fix += (
                    f" If the line uses syntax that needs Python {python}, run the check with that version."
                )
            # Python 3.12 added nested quotes in f-strings and `type` statements, so the target may accept these.
            unsure = is_later and ("f-string" in error.msg or (error.text or "").lstrip().startswith("type "))
            severity: Severity = "warning" if unsure else "error"
            message = f"Python cannot parse the file: {error.msg}."
            yield Fault("python-syntax", name, message, fix, severity, position)
        except OSError as error:
            message = f"The file was not checked: {error.strerror or error}."
            fix = "Move large or deeply nested data out of the code, and load it from a separate file."
            if error.errno is not None:  # `parse_code` reports its own limits without an errno.
                fix = "Make the file readable for your user and for the user that runs the server."
            yield Fault("code-not-checked", name, message, fix, "warning")


def required_imports(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Yield each top-level package that the file imports unconditionally, with its line number."""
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
            message = f"The parameter '{ENV_KEY}' is '{value}', but Triton only expands {MODEL_DIRECTORY}."
            rest = value.partition("TRITON_MODEL_DIRECTORY")[2].lstrip("})")
            fix = f'Change it to `string_value: "{MODEL_DIRECTORY}{rest}"`.'
            yield Fault("misspelled-env-path", at, message, fix)
        else:
            message = f"The parameter '{ENV_KEY}' points to '{value}', which may not exist on another server."
            fix = (
                f'Copy it into the model\'s folder, and set `string_value: "{MODEL_DIRECTORY}/{path.name}"`.'
            )
            yield Fault("env-outside-model", at, message, fix, "warning")
    elif path is not None and not is_file(path) and not is_folder(path):
        message = f"The parameter '{ENV_KEY}' points to '{value}', which does not exist."
        place = value.removeprefix(MODEL_DIRECTORY).lstrip("/")
        fix = f"Copy the packed environment to {model.name}/{place}, or remove the parameter if the model needs none."
        yield Fault("missing-env", at, message, fix)


def _definitions(tree: ast.Module, name: str) -> Iterator[Fault]:
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == _CLASS]
    bound = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    bound |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if not classes and not bound & {_CLASS, "*", "globals", "exec"}:
        message = f"The file does not define the class `{_CLASS}`, which Triton loads."
        yield Fault("missing-class", name, message, f"Name the model's class `{_CLASS}`.")
    if len(classes) != 1:
        return
    [found] = classes
    methods = {
        item.name: item for item in found.body if isinstance(item, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    is_plain = not found.decorator_list and all(getattr(base, "id", "") == "object" for base in found.bases)
    mentioned = {getattr(node, key, "") for node in ast.walk(tree) for key in ("id", "attr")}
    if "execute" not in {*methods, *mentioned} and is_plain:
        position = (found.lineno, found.col_offset + 1)
        message = f"The class `{_CLASS}` has no `execute` method, so every request would fail."
        fix = "Add the method `def execute(self, requests)`, which returns one response for each request."
        yield Fault("missing-execute", name, message, fix, "error", position)
    for method, argument in _METHODS.items():
        if (node := methods.get(method)) is not None and not node.decorator_list:
            count = len(node.args.posonlyargs) + len(node.args.args)
            if count - len(node.args.defaults) > 2 or (count < 2 and not node.args.vararg):
                position = (node.lineno, node.col_offset + 1)
                message = f"Triton calls `{method}` with exactly one argument, but its signature does not allow that."
                fix = f"Change it to `def {method}(self, {argument})`."
                yield Fault("method-signature", name, message, fix, "error", position)
