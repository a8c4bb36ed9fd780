"""Rewrites the library's messages in terms of the project file, as `flags` does for the command line.

"Use `tb.build(format="python")`."  ->  "Use `format = "python"`."
"The argument `max_batch_size`"     ->  "The key `max_batch_size`"
"""

import re

from tritonbuild.cli.flags import ADVICE, ARGUMENTS, parse_call
from tritonbuild.project.schema import MODEL
from tritonbuild.project.toml_text import literal


def with_keys(message: str) -> str:
    return ADVICE.sub(_reword_call, ARGUMENTS.sub(_reword_arguments, message))


def _reword_arguments(match: re.Match[str]) -> str:
    if not set(re.findall(r"`(\w+)`", match[3])) <= MODEL.keys():
        return match[0]
    return f"{'Key' if match[1].istitle() else 'key'}{match[2]} {match[3]}"


def _reword_call(match: re.Match[str]) -> str:
    try:
        function, arguments = parse_call(match[1])
    except (SyntaxError, ValueError):
        return match[0]
    if function == "tb.Tolerance":
        return f"`tolerance = {literal(arguments)}`"
    if function == "tb.build" and list(arguments) == ["name"]:
        return "`[models.NAME]`"
    if function == "tb.build" and arguments and arguments.keys() <= MODEL.keys():
        return " and ".join(f"`{key} = {literal(value)}`" for key, value in arguments.items())
    return match[0]
