"""Connects models: an ensemble with its steps, and a non-streaming wrapper model with its streaming model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.job import Job
from tritonbuild.parity.cases import Run
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Policy
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature


class Link(NamedTuple):
    """One step of an ensemble. `inputs` and `outputs` map the model's tensor names to the ensemble's."""

    model: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def link_by_name(member: Artifact) -> Link:
    """Link a step into an ensemble in which each tensor has the same name in every step."""
    inputs, outputs = member.signature.inputs, member.signature.outputs
    return Link(member.name, {s.name: s.name for s in inputs}, {s.name: s.name for s in outputs})


def ensemble_artifact(
    job: Job,
    links: Iterable[Link],
    takes_parameters: bool,
    signature: Signature,
    report: Report,
    expectation: Expectation,
) -> Artifact:
    config = configs.parse('platform: "ensemble"')
    for link in links:
        step = config.ensemble_scheduling.step.add(model_name=link.model, model_version=-1)
        step.input_map.update(link.inputs)
        step.output_map.update(link.outputs)
    if takes_parameters:
        config.parameters[configs.PARAMETERS_KEY].string_value = "json"
    (folder := job.workspace.folder / "ensemble").mkdir(parents=True)
    return Artifact(
        job.name, replace(job.serving, warmup=False), folder, signature, config, report, expectation
    )


def python_config() -> ModelConfig:
    """Return the base config for a Python backend model that accepts request parameters."""
    config = configs.parse('backend: "python"')
    config.parameters[configs.PARAMETERS_KEY].string_value = "json"
    return config


def part_artifact(
    job: Job, signature: Signature, run: Run, about: str, batching: str, instances: int
) -> Artifact:
    """Return an ensemble step that tritonbuild provides. Its code must already be in the job's folder."""
    report = Report(
        about, "none", "Python", batching, (), (), ("its outputs are checked as part of the whole ensemble",)
    )
    serving, config = job.serving.for_helper(instances), configs.parse('backend: "python"')
    expectation = Expectation(run, Comparator(Policy()), replay=False)
    return Artifact(job.name, serving, job.workspace.folder, signature, config, report, expectation)


def with_wrapper(model: Artifact, folder: Path, wrapper_instances: int) -> tuple[Artifact, Artifact]:
    """Return the model as a decoupled streaming model, and a non-streaming wrapper that collects its chunks.

    HTTP and SageMaker do not support decoupled models, so the wrapper gets the model's original name. `folder`
    contains the wrapper's code, and `wrapper_instances` is its number of instances.
    """
    stream = replace(model.expecting(replay=False), name=f"{model.name}_stream")
    config = python_config()
    config.parameters[configs.STREAM_KEY].string_value = stream.name
    if model.config.HasField("dynamic_batching"):
        config.dynamic_batching.CopyFrom(model.config.dynamic_batching)
    stream.config.model_transaction_policy.decoupled = True
    serving = model.serving.for_helper(wrapper_instances)
    return stream, replace(model, serving=serving, folder=folder, config=config, requires={}, shared_files={})
