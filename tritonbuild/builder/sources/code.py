"""The adapter for an `InferenceSpec` or a plain function."""

import functools
import inspect
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.engines.python.engine import Python
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.arguments import with_arguments
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.errors import BuildError, NotApplicable
from tritonbuild.spec import InferenceSpec


def is_code(source: Any) -> bool:
    is_function = inspect.isroutine(source) or isinstance(source, functools.partial)
    return is_function or callable(getattr(source, "invoke", None))


class CodeAdapter(Adapter):
    def build(self, job: Job) -> list[Artifact]:
        if (asked := job.conversion.format) not in (None, Python.name):
            raise NotApplicable(
                f"The argument `format` is '{asked}', but {self.description} is Python code, which cannot be "
                'exported. Leave the format out, or use `tb.build(format="python")`.',
                "format",
            )
        return Python().build(self, job)

    def code(self, job: Job) -> Code:
        calls = self.example_calls(job)
        if getattr(type(self.source), "invoke", None) is InferenceSpec.invoke:
            raise BuildError(
                f"The spec {self.description} has no `invoke` method of its own. Define "
                "`invoke(self, input, model)` in its class."
            )
        form = "spec" if hasattr(self.source, "invoke") else "function"
        code = Code(self.description, {"form": form, "object": self.source}, calls)
        return with_arguments(code, job.serving.extra_config.HasField("sequence_batching"))
