"""Wiring models together: an ensemble over its steps, and a plain front before a stream."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tritonbuild.builder.artifact import Artifact, Proof
from tritonbuild.builder.job import Job
from tritonbuild.parity.cases import Run
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature


class Link(NamedTuple):
    """A step's model, and for each of its inputs and outputs the ensemble's name for that tensor."""

    model: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


def ensemble_artifact(
    job: Job,
    links: Iterable[Link],
    takes_parameters: bool,
    signature: Signature,
    report: Report,
    proof: Proof,
) -> Artifact:
    config = configs.parse('platform: "ensemble"')
    for link in links:
        step = config.ensemble_scheduling.step.add(model_name=link.model, model_version=-1)
        step.input_map.update(link.inputs)
        step.output_map.update(link.outputs)
    if takes_parameters:
        config.parameters[configs.PARAMETERS_KEY].string_value = "json"
    (folder := job.workspace.folder / "ensemble").mkdir(parents=True)
    return Artifact(job.name, replace(job.serving, warmup=False), folder, signature, config, report, proof)


def python_config() -> ModelConfig:
    """For a model in the Python backend that takes a request's parameters."""
    config = configs.parse('backend: "python"')
    config.parameters[configs.PARAMETERS_KEY].string_value = "json"
    return config


def part_artifact(
    job: Job, signature: Signature, run: Run, about: str, batching: str, instances: int
) -> Artifact:
    """A step of our own, whose code is in the job's folder."""
    report = Report(
        about, "none", "Python", batching, (), (), ("its answers are proven as a part of its ensemble",)
    )
    serving, config = job.serving.for_helper(instances), configs.parse('backend: "python"')
    proof = Proof(run, Judge(Policy()), replay=False)
    return Artifact(job.name, serving, job.workspace.folder, signature, config, report, proof)


def behind_a_front(model: Artifact, folder: Path, fronts: int) -> tuple[Artifact, Artifact]:
    """The model as a decoupled one, and under its name a model that collects the stream.

    HTTP and SageMaker refuse a decoupled model. The front's code is in `folder`, and `fronts` instances run it.
    """
    stream = replace(model.proving(replay=False), name=f"{model.name}_stream")
    config = python_config()
    config.parameters[configs.STREAM_KEY].string_value = stream.name
    if model.config.HasField("dynamic_batching"):
        config.dynamic_batching.CopyFrom(model.config.dynamic_batching)
    stream.config.model_transaction_policy.decoupled = True
    serving = model.serving.for_helper(fronts)
    return stream, replace(model, serving=serving, folder=folder, config=config, requires={}, shared_files={})
