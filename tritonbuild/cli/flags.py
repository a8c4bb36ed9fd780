"""Rewrites the library's messages in terms of the command line.

The library's messages are written for Python, and name an argument in one of two forms:

    Advice:                "Use `tb.serve(device="cpu")`."   ->  "Use `--device cpu`."
    An argument as given:  "The argument `max_batch_size`"   ->  "The option `--max-batch-size`"

If the running command does not have the flag, advice names the command that does, as in
`tritonbuild serve --device cpu`. A call that the command line cannot express is left as it is.
"""

import ast
import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ADVICE = re.compile(r"`((?:(?:tb|sagemaker|kubernetes|client)\.[\w.]+|DJLModel)\([^`]*\))`")
ARGUMENTS = re.compile(r"\b([Aa]rgument)(s?) (`\w+`(?:(?:,| and| or|, and|, or) `\w+`)*)")

# The command that stands for each function.
_COMMANDS = {
    **{f"tb.{name}": name for name in ("build", "serve", "check", "sign", "verify", "bench", "tune", "diff")},
    **{f"sagemaker.{name}": name for name in ("package", "deploy", "register")},
    **dict.fromkeys(("tb.Client", "client.predict", "client.stream"), "predict"),
    **dict.fromkeys(("kubernetes.deploy", "kubernetes.manifests"), "deploy"),
    "tb.containerize": "containerize",
    "tb.Tolerance": "build",
    "DJLModel": "deploy",
}
# The arguments that other commands pass to a function too. A flag with the same name may mean something
# else: `serve --device` goes to `tb.serve` and not to `tb.build`, and `predict --timeout` not to `tb.serve`.
_PACKAGING = "name also image"
_SHARED = {
    (
        "serve",
        "tb.build",
    ): "name examples dynamic task engine format precision env files instances max_batch_size",
    ("predict", "tb.serve"): "models",
    ("gateway", "tb.serve"): "api_key",
    ("inspect", "tb.Client"): "name",
    ("bench", "tb.Client"): "name",
    ("bench", "tb.serve"): "image device",
    ("tune", "tb.serve"): "image device",
    ("diff", "tb.serve"): "image device",
    ("tune", "tb.bench"): "name inputs parameters",
    ("verify", "tb.sign"): "key_file",
    ("sign", "tb.verify"): "key_file",
    ("package", "sagemaker.deploy"): f"{_PACKAGING} multi_model",
    ("deploy", "sagemaker.package"): f"{_PACKAGING} multi_model",
    ("register", "sagemaker.package"): _PACKAGING,
    ("register", "sagemaker.deploy"): f"{_PACKAGING} bucket prefix kms_key tags environment",
}
# Arguments whose command-line parameter has another name.
_RENAMED = {
    "api_key": "no_auth",
    "args": "arg",
    "environment": "setenv",
    "headers": "header",
    "image_uri": "image",
    "models": "name",
    "path": "output",
    "precisions": "precision",
}
# Arguments whose name the command already uses for something else.
_RENAMED_IN = {("tb.serve", "env"): "setenv", ("kubernetes.deploy", "name"): "deployment_name"}


@dataclass(frozen=True)
class CommandLine:
    """All commands by name, as Typer built them, and the name of the one that is running."""

    commands: Mapping[str, Any]
    running: str

    def reword(self, message: str) -> str:
        message = ARGUMENTS.sub(self._reword_arguments, message)
        return ADVICE.sub(lambda match: f"`{self._reword_call(match[1]) or match[1]}`", message)

    def _reword_arguments(self, match: re.Match[str]) -> str:
        options = {name: self._option(self.running, name) for name in re.findall(r"`(\w+)`", match[3])}
        if None in options.values():
            return match[0]
        flags = re.sub(r"`(\w+)`", lambda name: f"`{options[name[1]].opts[0]}`", match[3])
        return f"{'Option' if match[1].istitle() else 'option'}{match[2]} {flags}"

    def _reword_call(self, text: str) -> str | None:
        try:
            function, arguments = parse_call(text)
        except (SyntaxError, ValueError):
            return None
        if function not in _COMMANDS:
            return None
        is_shared = arguments and set(arguments) <= set(_SHARED.get((self.running, function), "").split())
        command = self.running if is_shared else _COMMANDS[function]
        words = ["--stream"] if function == "client.stream" else []
        for name, value in arguments.items():
            option = self._option(command, _RENAMED_IN.get((function, name), name))
            if function == "DJLModel" and name != "image_uri":
                option, value = self._option(command, "option"), {name: value}
            if option is None or not (spelled := _spell(option, value)):
                return None
            words += spelled
        return shlex.join(words if words and command == self.running else ["tritonbuild", command, *words])

    def _option(self, command: str, argument: str) -> Any:
        options = {p.name: p for p in self.commands[command].params if p.param_type_name == "option"}
        return options.get(argument) or options.get(_RENAMED.get(argument))


def parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """Return the function and the arguments of a call that has only literal keyword arguments."""
    call = ast.parse(text, mode="eval").body
    if not isinstance(call, ast.Call) or call.args:
        raise ValueError(f"{text} is not a call with only keyword arguments.")
    return ast.unparse(call.func), {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}


def _spell(option: Any, value: Any) -> list[str]:
    """Return the words that give the option this value, or an empty list if none do."""
    flag = option.opts[0]
    if value is ... or value is True or (option.name, value) == ("no_auth", False):
        return [flag]
    if value is False or value is None:
        return [flag, "none"] if (option.name, value) == ("env", False) else option.secondary_opts[:1]
    if not option.multiple:
        is_json = isinstance(value, dict)
        return [flag, json.dumps(value, default=_plain) if is_json else _plain(value)]
    if isinstance(value, dict):
        value = [entry for key, item in value.items() for entry in _entries(option.name, key, item)]
    return [word for item in (value if isinstance(value, list) else [value]) for word in (flag, _plain(item))]


def _entries(option_name: str, key: str, value: Any) -> list[str]:
    """Spell one item of a dict, such as `"ids": {1: "seq"}`, which becomes `ids:1=seq`."""
    if isinstance(value, dict):
        return [f"{key}:{axis}={_plain(item)}".removesuffix("=...") for axis, item in value.items()]
    if option_name == "dynamic" and isinstance(value, list):
        return [f"{key}:{_plain(axis)}" for axis in value]
    return [f"{key}{':' if option_name == 'header' else '='}{_plain(value)}"]


def _plain(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_plain, value))
    return "..." if value is ... else str(value)


def was_given(context: Any, option: str) -> bool:
    """Whether the user passed an option, even if with its default value."""
    return bool(context.get_parameter_source(option).name != "DEFAULT")
