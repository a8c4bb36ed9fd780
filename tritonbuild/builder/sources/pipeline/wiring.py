"""Decides which tensor is connected to which input in a pipeline."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import Array
from tritonbuild.repository.signature import TensorSpec


@dataclass(eq=False)
class Wire:
    """A pipeline input or a step's output, with its value for each example."""

    step: str | None
    spec: TensorSpec
    values: list[Array]
    taken: bool = False

    @property
    def path(self) -> str:
        return f"{self.step}.{self.spec.name}" if self.step else self.spec.name


@dataclass
class Wiring:
    """The tensors that are available so far, oldest first. `latest` contains the ones that were added last."""

    wires: list[Wire] = field(default_factory=list)
    latest: list[Wire] = field(default_factory=list)

    def add(self, wires: list[Wire]) -> None:
        self.wires += wires
        self.latest = wires

    def named(self, references: Mapping[str, str] | Sequence[str], who: str) -> dict[str, Wire]:
        """Look up the tensors that the user named. In a list, each keeps its own name unless that is ambiguous."""
        if isinstance(references, Mapping):
            return {name: self._find(reference, who) for name, reference in references.items()}
        return distinctly_named([self._find(reference, who) for reference in references])

    def for_network(
        self,
        step: str,
        required: Sequence[str],
        optional: Sequence[str],
        chosen: Mapping[str, str] | Sequence[str] | None,
    ) -> dict[str, Wire]:
        """Choose the tensor for each input of a step that has named inputs."""
        known = [*required, *optional]
        if chosen is not None and not isinstance(chosen, Mapping):
            if not len(required) <= len(chosen) <= len(known):
                raise BuildError(
                    f"`tb.Step(inputs=...)` lists {len(chosen)} tensors for step '{step}', but the step requires "
                    f"{len(required)} ({', '.join(required)}) and accepts at most {len(known)}. List one tensor "
                    "for each input."
                )
            chosen = dict(zip(known, chosen, strict=False))
        links = self.named(chosen or {}, f"Step '{step}'")
        for name in links.keys() - set(known):
            raise BuildError(
                f"Step '{step}' has no input '{name}'. In `tb.Step(inputs=...)`, use one of these names: "
                f"{', '.join(known)}."
            )
        links = {**{w.spec.name: w for w in self.latest if w.spec.name in known}, **links}
        open_inputs = [name for name in required if name not in links] or ([] if links else known[:1])
        spare = [wire for wire in self.latest if wire not in links.values()]
        # A step's only input is connected to the previous step, even if an earlier tensor has the same name.
        if len(open_inputs) == len(spare) == 1 and (not links or not self._called(open_inputs[0])):
            return {**links, open_inputs[0]: spare[0]}
        for name in open_inputs:
            if len(earlier := self._called(name)) != 1:
                suggestion = json.dumps({name: self.wires[-1].path})
                raise BuildError(
                    f"tritonbuild cannot tell which tensor to connect to input '{name}' of step '{step}'. Choose "
                    f"one of {self._listed()}, as in `tb.Step(inputs={suggestion})`."
                )
            links[name] = earlier[0]
        return links

    def _called(self, name: str) -> list[Wire]:
        return [wire for wire in self.wires if wire.spec.name == name]

    def _find(self, reference: str, who: str) -> Wire:
        found = [wire for wire in self.wires if wire.path == reference] or self._called(reference)
        if len(found) != 1:
            problem = (
                "is the name of several tensors"
                if found
                else "is not a pipeline input or an output of an earlier step"
            )
            raise BuildError(
                f"{who} refers to '{reference}', which {problem}. Choose one of {self._listed()}."
            )
        return found[0]

    def _listed(self) -> str:
        return ", ".join(wire.path for wire in self.wires)


def distinctly_named(wires: Sequence[Wire], reserved: Sequence[str] = ()) -> dict[str, Wire]:
    names = [*reserved, *(wire.spec.name for wire in wires)]
    return {w.spec.name if names.count(w.spec.name) == 1 else w.path.replace(".", "_", 1): w for w in wires}
