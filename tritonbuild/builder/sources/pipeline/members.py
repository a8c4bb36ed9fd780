"""Building one step of a pipeline, on the tensors that the steps before it gave."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.calls import match_calls
from tritonbuild.builder.engines.python.describe import GivenInputs, Side
from tritonbuild.builder.engines.table import network_engine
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
    """A step as a model.

    Attributes:
        links: The tensor for each of its inputs. Empty for a first step that took the user's examples.
        run: The step in Python.
        artifact: None for a model that is already in the repository.
        front: A model that the ensemble calls in its place, and that calls it.
    """

    step: str
    model: str
    signature: Signature
    links: dict[str, Wire]
    run: Run
    examples: list[Tensors]
    answers: list[Tensors]
    takes_parameters: bool
    artifact: Artifact | None = None
    front: Artifact | None = None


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
    """With no tensors in `wiring`, the step takes the examples of the `whole`."""
    if _names_a_model(step):
        return _existing(step, name, wiring, whole)
    adapter = adapter_for(Step(load_reference(step.source, None)[0]).source)  # `Step` refuses a pipeline.
    if adapter.is_from_hub:
        raise BuildError(
            "Build a Hugging Face model into the repository first, and then give its name as the step."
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
        raise BuildError("It yields, and a pipeline's steps must return.")
    inputs = [case.inputs for case in built.proof.examples]
    answers = [case.outputs for case in built.proof.examples]
    takes_parameters = configs.PARAMETERS_KEY in built.config.parameters
    return Member(
        name, job.name, built.signature, links, built.proof.source, inputs, answers, takes_parameters, built
    )


def _existing(step: Step, name: str, wiring: Wiring, whole: Job) -> Member:
    model, folder, stack = step.source, whole.workspace.repository, whole.workspace.stack
    if not (folder / model).is_dir():
        raise BuildError(f"'{model}' is neither a file nor a model in {folder}.")
    if step.options:
        raise BuildError(f"'{model}' is already built, so {', '.join(step.options)} cannot be set here.")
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
    examples = _calls(links) if links else match_calls(whole.checking.examples, signature.inputs)
    if not examples:
        raise BuildError("The pipeline is proven by running it, so give it examples.")

    def run(inputs: Tensors) -> Tensors:
        return exchange(client, inputs)

    takes_parameters = configs.parameter(repository.config(model), configs.PARAMETERS_KEY) == "json"
    return Member(name, model, signature, links, run, examples, list(map(run, examples)), takes_parameters)


def check_links(links: Mapping[str, Wire], signature: Signature) -> None:
    """Triton passes a tensor on as it is, so both ends must agree on it."""
    for taken in signature.inputs:
        if taken.name in links:
            given = links[taken.name].spec
            same_shape = len(given.shape) == len(taken.shape) and all(
                -1 in pair or pair[0] == pair[1] for pair in zip(given.shape, taken.shape, strict=True)
            )
            if given.dtype != taken.dtype or not same_shape or len({given.kind, taken.kind} - {None}) > 1:
                raise BuildError(
                    f"It takes {taken}, but gets {replace(given, name=links[taken.name].path)}. "
                    "Convert the tensor in the step that makes it."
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
    """What varies in a tensor must be free to vary in the step that takes it."""
    labels: dict[tuple[int, ...], str] = {}
    return {
        name: {
            axis: labels.setdefault(tuple(value.shape[axis] for value in wire.values), f"size{len(labels)}")
            for axis, size in enumerate(wire.spec.shape)
            if size == -1 and axis > 0
        }
        for name, wire in links.items()
    }
