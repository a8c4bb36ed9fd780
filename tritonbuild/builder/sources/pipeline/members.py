"""Builds one step of a pipeline, using the tensors that the earlier steps returned as its examples."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.python.describe import GivenInputs, Side
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.examples import match_examples
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import Adapter, NetworkAdapter
from tritonbuild.builder.sources.pipeline.steps import Step
from tritonbuild.builder.sources.pipeline.wiring import Wire, Wiring, distinctly_named
from tritonbuild.builder.sources.reference import load_reference
from tritonbuild.client.sync import exchange
from tritonbuild.errors import BuildError
from tritonbuild.parity.cases import Run
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.signature import Signature
from tritonbuild.server.api import serve


@dataclass(frozen=True)
class Member:
    """A pipeline step as a Triton model.

    Attributes:
        links: The tensor connected to each input. Empty for a first step that ran on the user's examples.
        run: Runs the step from Python.
        artifact: The built model, or None for a model that is already in the repository.
        splitter: A model that the ensemble calls instead of this one, and that forwards large requests in
            batches.
    """

    step: str
    model: str
    signature: Signature
    links: dict[str, Wire]
    run: Run
    examples: list[Tensors]
    example_outputs: list[Tensors]
    takes_parameters: bool
    artifact: Artifact | None = None
    splitter: Artifact | None = None


def default_name(step: Step) -> str:
    source = step.source
    text = Path(str(source).rpartition(".py:")[2]).stem if isinstance(source, str | Path) else None
    text = text or getattr(source, "__name__", type(source).__name__)
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower()).strip("_") or "step"


def _names_a_model(step: Step) -> bool:
    source = step.source
    if not isinstance(source, str) or not re.fullmatch(r"[\w.-]+", source):
        return False
    return not (Path(source).is_file() or Path(source, "saved_model.pb").is_file())


def build_member(
    step: Step, name: str, wiring: Wiring, whole: Job, adapter_for: Callable[[Any], Adapter]
) -> Member:
    """Build one step. If `wiring` has no tensors yet, the step uses the examples of `whole`, the pipeline's job."""
    if _names_a_model(step):
        return _existing(step, name, wiring, whole)
    # `Step` rejects a nested pipeline.
    adapter = adapter_for(Step(load_reference(step.source, None)[0]).source)
    if adapter.is_from_hub:
        raise BuildError(
            f"The Hugging Face model {step.source} cannot be built as a step. Build it into the same repository "
            "first, and then use its model name as the step."
        )
    is_network = isinstance(adapter, NetworkAdapter)
    job = whole.step(name, takes_inputs=not wiring.wires, is_network=is_network, **step.options)
    network_engine(job.conversion).check(job)
    links: dict[str, Wire] = {}
    if wiring.wires:
        if names := adapter.input_names():
            links = wiring.for_network(name, *names, step.inputs)
            examples: Any = _calls(links)
        else:
            links, examples = _for_code(step, name, wiring)
        dynamic = {} if adapter.has_own_axes else _dynamic(links)
        job = job.changed(examples=examples, dynamic={**dynamic, **job.checking.dynamic})
    *streaming, built = adapter.build(job)
    if streaming:
        raise BuildError(
            "The step yields its output in chunks, but a pipeline cannot stream. Change the step to return its "
            "whole output."
        )
    inputs = [case.inputs for case in built.expectation.examples]
    outputs = [case.outputs for case in built.expectation.examples]
    takes_parameters = configs.PARAMETERS_KEY in built.config.parameters
    return Member(
        name,
        job.name,
        built.signature,
        links,
        built.expectation.source,
        inputs,
        outputs,
        takes_parameters,
        built,
    )


def _existing(step: Step, name: str, wiring: Wiring, whole: Job) -> Member:
    model, folder, stack = step.source, whole.workspace.repository, whole.workspace.stack
    if not (folder / model).is_dir():
        raise BuildError(
            f"'{model}' is neither a file nor a model in the repository {folder}. Check the name, or build that "
            "model first."
        )
    if step.options:
        raise BuildError(
            f"Model '{model}' is already built, so the step cannot set {', '.join(step.options)}. Remove these "
            "options from the step, and set them when you build that model."
        )
    repository = Repository(folder)
    server = stack.enter_context(serve(repository, models=[model], device="cpu"))
    client = stack.enter_context(server.client(model))
    signature = client.signature
    links: dict[str, Wire] = {}
    if wiring.wires:
        required = [spec.name for spec in signature.inputs if not spec.optional]
        optional = [spec.name for spec in signature.inputs if spec.optional]
        links = wiring.for_network(name, required, optional, step.inputs)
        check_links(links, signature)
    examples = _calls(links) if links else match_examples(whole.checking.examples, signature.inputs)
    if not examples:
        raise BuildError(
            "tritonbuild has to run the pipeline to check it, but no examples were given. Provide at least one "
            "with `tb.build(examples=...)`."
        )

    def run(inputs: Tensors) -> Tensors:
        return exchange(client, inputs)

    takes_parameters = configs.parameter(repository.config(model), configs.PARAMETERS_KEY) == "json"
    return Member(name, model, signature, links, run, examples, list(map(run, examples)), takes_parameters)


def check_links(links: Mapping[str, Wire], signature: Signature) -> None:
    """Check that both ends of each connection agree on type and shape, because Triton does not convert tensors."""
    for taken in signature.inputs:
        if taken.name in links:
            given = links[taken.name].spec
            same_shape = len(given.shape) == len(taken.shape) and all(
                -1 in pair or pair[0] == pair[1] for pair in zip(given.shape, taken.shape, strict=True)
            )
            if given.dtype != taken.dtype or not same_shape or len({given.kind, taken.kind} - {None}) > 1:
                raise BuildError(
                    f"The step requires {taken}, but receives {replace(given, name=links[taken.name].path)}. "
                    "Convert the tensor in the step that produces it."
                )


def _for_code(step: Step, name: str, wiring: Wiring) -> tuple[dict[str, Wire], Any]:
    chosen = step.inputs
    links = distinctly_named(wiring.latest) if chosen is None else wiring.named(chosen, f"Step '{name}'")
    single = len(links) == 1 and not isinstance(chosen, Mapping)
    if single:
        links = {"input": next(iter(links.values()))}
    specs = [
        replace(w.spec, name=own, shape=(-1,) * len(w.spec.shape), labels=()) for own, w in links.items()
    ]
    specs = [
        replace(spec, kind="bytes") if spec.dtype == "BYTES" and not spec.kind else spec for spec in specs
    ]
    return links, GivenInputs(Side("single" if single else "dict", tuple(specs)), _calls(links))


def _calls(links: Mapping[str, Wire]) -> list[Tensors]:
    by_example = zip(*(wire.values for wire in links.values()), strict=True)
    return [dict(zip(links, arrays, strict=True)) for arrays in by_example]


def _dynamic(links: Mapping[str, Wire]) -> dict[str, dict[int, str]]:
    """The dynamic axes for a step. An axis that varies in a connected tensor must be dynamic in the step too."""
    labels: dict[tuple[int, ...], str] = {}
    return {
        name: {
            axis: labels.setdefault(tuple(value.shape[axis] for value in wire.values), f"size{len(labels)}")
            for axis, size in enumerate(wire.spec.shape)
            if size == -1 and axis > 0
        }
        for name, wire in links.items()
    }
