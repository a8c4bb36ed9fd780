"""`Pipeline` and `Step`: what the user describes."""

from collections.abc import Mapping, Sequence
from typing import Any

from tritonbuild.builder.job import STEP_ARGUMENTS
from tritonbuild.errors import BuildError


class Step:
    """A step of a `Pipeline` with settings of its own."""

    def __init__(
        self,
        source: Any,
        *,
        name: str | None = None,
        inputs: Mapping[str, str] | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        """
        Args:
            source: Anything that `build` takes, or the name of a model that is already in the repository.
            name: What other steps call it. By default, the name of its function, class or file.
            inputs: The tensors that it takes: a list, or a dict of them by the step's own name for each.
                A tensor is a pipeline input or an earlier output, as "logits" or as "step.logits".
            options: Arguments of `build` for this step alone, such as `files`, `env` or `instances`.
        """
        for option in options.keys() - set(STEP_ARGUMENTS):
            raise BuildError(f"A Step has no option '{option}'. It takes: {', '.join(STEP_ARGUMENTS)}.")
        if isinstance(source, Pipeline):
            raise BuildError("To use a pipeline as a step, build it first, and then give its name.")
        self.source = source
        self.name = name
        self.inputs = [inputs] if isinstance(inputs, str) else inputs
        self.options = options


class Pipeline:
    """Steps that Triton runs as one model. Each is a `Step`, or just a step's source.

    A spec or function takes the outputs of the step before it. A network's inputs take the earlier tensors
    of the same names; where one input is left over, and one output of the step before, the two are joined.
    """

    def __init__(self, *steps: Any, outputs: Mapping[str, str] | Sequence[str] | None = None) -> None:
        """`outputs` are the tensors to return, as for a step's `inputs`. By default, all that no step takes."""
        if not steps:
            raise BuildError("A Pipeline needs at least one step.")
        self.steps = tuple(step if isinstance(step, Step) else Step(step) for step in steps)
        self.outputs = [outputs] if isinstance(outputs, str) else outputs
