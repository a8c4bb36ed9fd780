"""Building one source in the format that suits it."""

import contextlib
from pathlib import Path
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.onnxruntime.export import build_network
from tritonbuild.builder.engines.python.engine import build_code
from tritonbuild.builder.settings import Options
from tritonbuild.builder.sources.code import is_code, open_code
from tritonbuild.builder.sources.table import open_network
from tritonbuild.errors import BuildError


def build_single(
    source: Any, options: Options, workspace: Path, stack: contextlib.ExitStack
) -> list[Artifact]:
    """The source's model, after any that it calls. Their `source` can be run until `stack` closes."""
    if is_code(source) and options.format not in (None, "python"):
        raise BuildError(
            f"Python code is served as it is, so its format is 'python', not '{options.format}'."
        )
    if is_code(source) or options.format == "python":
        if options.precision != "fp32" or options.accelerator:
            raise BuildError(
                "`precision` and `accelerator` are for networks that are exported. Python code and "
                "format='python' run as they are, so set the types in the model itself."
            )
        return build_code(stack.enter_context(open_code(source, options)), options, workspace)
    network = stack.enter_context(open_network(source, options.examples))
    if not options.is_step and (options.env or options.files):
        raise BuildError(
            "`env` and `files` are for Python code. An ONNX model needs neither; or pass format='python'."
        )
    return [build_network(network, options, workspace)]
