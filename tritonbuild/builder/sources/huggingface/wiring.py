"""The two ways to connect a task's Python code with its network: an ensemble, or a model that calls the network."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tritonbuild._backends.common.parameters import CALLS_KEY, EXAMPLE_PARAMETERS_KEY
from tritonbuild._backends.common.steps import open_step
from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.ensemble import ensemble_artifact, link_by_name, python_config
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.layout import Layout
from tritonbuild.builder.sources.huggingface.tasks.base import Task
from tritonbuild.builder.sources.steps import build_step, write_step
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature

# Minimum padded lengths. On a CPU the network skips padding, so a long minimum is cheap, and it gives nearly all
# texts the same shape.
_GPU_LENGTH, _CPU_LENGTH = 16, 128


class Wired(NamedTuple):
    """A network with its Python code.

    Attributes:
        run: Given the parameters and the inputs of a request, computes its outputs in this process.
        finish: Given the results of the parity check, returns the parts, followed by the model that callers use.
    """

    description: str
    run: Callable[[Mapping[str, Any], Tensors], Tensors]
    finish: Callable[[Report, Expectation], list[Artifact]]


class Wiring(ABC):
    def __init__(self, task: Task, job: Job, layout: Layout, rows: int) -> None:
        """`rows` is the maximum number of rows in a request."""
        self.task, self.job, self.layout = task, job, layout
        self.signature = Signature(tuple(task.inputs), tuple(task.outputs), rows)
        self.unpadded = write_step(job.workspace.folder / "unpadded", task.before, 0)

    @abstractmethod
    def network_inputs(self, inputs: Tensors) -> list[Tensors]:
        """Return the inputs of each call to the network that an example needs."""

    @abstractmethod
    def around(self, network: Artifact) -> Wired:
        """Build the Python code for this network."""

    def least_padded(self, network: Artifact) -> int:
        return (_GPU_LENGTH if self.layout.on_gpu else _CPU_LENGTH) if network.dynamic_batching else 0


class Ensemble(Wiring):
    """An ensemble of a preprocessing step, the network and, for most tasks, a postprocessing step."""

    def network_inputs(self, inputs: Tensors) -> list[Tensors]:
        return [self.unpadded(inputs, {})]

    def around(self, network: Artifact) -> Wired:
        members = self._members(network)

        def run(parameters: Mapping[str, Any], inputs: Tensors) -> Tensors:
            found = dict(inputs)
            for member in members:
                taken = {spec.name: found[spec.name] for spec in member.signature.inputs}
                found.update(member.expectation.source(taken))
            return {spec.name: found[spec.name] for spec in self.task.outputs}

        def finish(report: Report, expectation: Expectation) -> list[Artifact]:
            whole, links = (
                self.job.changed(config=None, target=network.serving.target),
                map(link_by_name, members),
            )
            return [*members, ensemble_artifact(whole, links, True, self.signature, report, expectation)]

        return Wired(f"an ensemble of {', '.join(member.name for member in members)}", run, finish)

    def _members(self, network: Artifact) -> list[Artifact]:
        task, length, instances = self.task, self.least_padded(network), self.layout.helpers
        signature = replace(self.signature, outputs=network.signature.inputs)
        before = build_step(task.before, self.job.step("preprocess"), signature, length, instances)
        if task.after is None:
            return [before, network]
        made = network.signature.outputs
        inputs = (*made, *(spec for spec in task.inputs if spec.name in task.after.takes))
        outputs = tuple(spec for spec in task.outputs if spec.name not in {own.name for own in made})
        signature = replace(self.signature, inputs=inputs, outputs=outputs)
        after = build_step(task.after, self.job.step("postprocess"), signature, length, instances)
        return [before, network, after]


class Driven(Wiring):
    """A Python model that calls the network as often as a request needs. An ensemble could call it only once."""

    def network_inputs(self, inputs: Tensors) -> list[Tensors]:
        return [call for call, _ in self.unpadded.split(inputs, dict(self.task.parameters))]

    def around(self, network: Artifact) -> Wired:
        # Each instance waits for one call at a time, so it takes more of them than the network has to keep it busy.
        instances = sum(group.count for group in self.layout.groups) + self.layout.helpers
        job = self.job.step("driver", target=network.serving.target)
        built = build_step(self.task.before, job, self.signature, self.least_padded(network), instances)
        driver = open_step(built.folder)
        config = python_config()
        config.parameters[CALLS_KEY].string_value = network.name
        if self.task.parameters:
            config.parameters[EXAMPLE_PARAMETERS_KEY].string_value = json.dumps(self.task.parameters)

        def run(parameters: Mapping[str, Any], inputs: Tensors) -> Tensors:
            return driver.run(inputs, dict(parameters), network.expectation.source)

        def finish(report: Report, expectation: Expectation) -> list[Artifact]:
            whole = replace(built, name=self.job.name, config=config, dynamic_batching=False)
            return [network, replace(whole, report=report, expectation=expectation)]

        return Wired(f"a Python model that calls {network.name}", run, finish)
