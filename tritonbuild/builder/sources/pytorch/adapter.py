"""The adapters for a `torch.nn.Module`, and for an exported program or its .pt2 file."""

import copy
import sys
from contextlib import ExitStack
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.examples import split_examples
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import NetworkAdapter, has_suffix
from tritonbuild.builder.sources.binding import InputNames, parameter_names
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe, require


def is_module(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


def is_program(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return has_suffix(source, ".pt2") or (
        torch is not None and isinstance(source, torch.export.ExportedProgram)
    )


class ModuleAdapter(NetworkAdapter):
    def build(self, job: Job) -> list[Artifact]:
        if not job.conversion.to_float32:
            return super().build(job)
        from tritonbuild.builder.sources.pytorch.float32 import in_float32

        converted = copy.copy(self)
        calls = split_examples(self.with_tables_as_arrays(job).checking.examples)
        converted.source, calls, notes = in_float32(self.source, calls, self.description)
        *parts, built = NetworkAdapter.build(converted, job.changed(examples=calls or None))
        return [*parts, built.reporting(notes=(*notes, *built.report.notes))]

    def network(self, examples: Any, stack: ExitStack) -> Network:
        from tritonbuild.builder.sources.pytorch.module import open_module

        return stack.enter_context(open_module(self.source, examples, self.is_from_hub))

    def code(self, job: Job) -> Code:
        from tritonbuild.builder.sources.pytorch.module import (
            bind_examples,
            check_python_format,
            in_eval_mode_on_cpu,
        )
        from tritonbuild.builder.sources.pytorch.rounding import with_rounding_noise

        calls = self.example_calls(job)
        module = job.workspace.stack.enter_context(in_eval_mode_on_cpu(self.source))
        tensors, layout, notes = bind_examples(module, calls)
        check_python_format(module, tensors[0], layout)
        payload = {"form": "torch", "object": module, "arguments": layout.arguments, "paths": layout.paths}
        return Code(self.description, payload, list(tensors), True, notes=notes, rounded=with_rounding_noise)

    def input_names(self) -> InputNames:
        from tritonbuild.builder.sources.pytorch.module import forward_signature

        return parameter_names(forward_signature(self.source))


class ProgramAdapter(NetworkAdapter):
    def __init__(self, source: Any) -> None:
        torch = require("torch", "torch")
        try:
            super().__init__(source, torch.export.load(source) if has_suffix(source, ".pt2") else None)
        except Exception as error:
            raise BuildError(
                f"torch cannot load {source} as an exported program: {describe(error)}. Save it with "
                "torch.export.save, using the installed version of torch."
            ) from error
        self.has_own_axes = True

    def network(self, examples: Any, stack: ExitStack) -> Network:
        from tritonbuild.builder.sources.pytorch.module import open_program

        return stack.enter_context(open_program(self.source, examples, self.description))
