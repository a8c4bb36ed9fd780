"""An MLflow model's folder, and the signature, input example and requirements that were logged with it."""

import importlib.metadata
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from packaging.requirements import InvalidRequirement, Requirement

from tritonbuild._backends.python.pyfunc import FOLDER
from tritonbuild.builder.examples import split_examples
from tritonbuild.client.tables import is_table_file, read_table
from tritonbuild.errors import BuildError
from tritonbuild.host.files import read_text_file
from tritonbuild.host.imports import describe, require
from tritonbuild.host.quiet import quiet_logging

MODEL_FILE = "MLmodel"


@dataclass(frozen=True)
class Logged:
    """A model on the local disk. `model` is MLflow's `Model`, and `scratch` is a folder for temporary files."""

    folder: Path
    model: Any
    scratch: Path

    @classmethod
    def open(cls, source: str, stack: ExitStack) -> "Logged":
        """Open a folder, or download a URI from the tracking store that MLflow is configured to use."""
        mlflow = require("mlflow", "mlflow")
        scratch, folder = Path(stack.enter_context(tempfile.TemporaryDirectory())), Path(source)
        try:
            with quiet_logging():
                if not folder.is_dir():
                    folder = Path(
                        mlflow.artifacts.download_artifacts(source, dst_path=str(scratch / "model"))
                    )
                return cls(folder.resolve(), mlflow.models.Model.load(str(folder / MODEL_FILE)), scratch)
        except Exception as error:
            fix = f"Check that its file {MODEL_FILE} is complete."
            if not Path(source).is_dir():
                fix = "Check that the URI names a model, and that MLFLOW_TRACKING_URI names your tracking store."
            raise BuildError(f"MLflow cannot open {source}: {describe(error).rstrip('.')}. {fix}") from error

    @property
    def inputs(self) -> Any:
        """The signature's input schema, or None."""
        return self.model.get_input_schema()

    def examples(self, given: Any) -> list[Any]:
        """Return the user's examples or else the logged one, with the signature's column types."""
        calls = split_examples(given)
        if not calls and self.model.saved_input_example_info:
            calls = [self.model.load_input_example(str(self.folder))]
        has_columns = self.inputs and not self.inputs.is_tensor_spec() and self.inputs.has_input_names()
        return [self._typed(call) for call in calls] if has_columns else calls

    def generated_example(self) -> Any:
        """Return two rows that fit the signature, or None if there is no signature or it has nested types."""
        if not self.inputs:
            return None
        specs = self.inputs.inputs
        if self.inputs.is_tensor_spec():
            values = [_counting([2 if size < 0 else size for size in s.shape], s.type) for s in specs]
        elif all(hasattr(spec.type, "to_numpy") for spec in specs):
            values = [_counting([2], spec.type.to_numpy()) for spec in specs]
        else:
            return None
        if not self.inputs.has_input_names():
            return values[0] if len(values) == 1 else pd.DataFrame(dict(enumerate(values)))
        named = dict(zip(self.inputs.input_names(), values, strict=True))
        return named if self.inputs.is_tensor_spec() else pd.DataFrame(named)

    def dynamic_axes(self, only_input: str) -> dict[str, list[int]]:
        """Return the axes after the first that the signature leaves open. An unnamed tensor is `only_input`."""
        specs = self.inputs.inputs if self.inputs and self.inputs.is_tensor_spec() else []
        axes = {s.name or only_input: [i for i, size in enumerate(s.shape) if i and size < 0] for s in specs}
        return {name: own for name, own in axes.items() if own}

    def files(self) -> dict[str, Path]:
        """Return the files to ship, without the paths of the machine that logged them."""
        description = self.model.to_dict()
        description.pop("artifact_path", None)
        flavor = description["flavors"]["python_function"]
        for artifact in flavor.get("artifacts", {}).values():
            artifact["uri"] = artifact["path"]
        if flavor.get("model_code_path"):
            flavor["model_code_path"] = Path(flavor["model_code_path"]).name
        (self.scratch / MODEL_FILE).write_text(yaml.safe_dump(description), encoding="utf-8")
        entries = {entry.name: entry for entry in self.folder.iterdir() if entry.name != "metadata"}
        entries[MODEL_FILE] = self.scratch / MODEL_FILE
        return {f"{FOLDER}/{name}": entry for name, entry in entries.items()}

    def requirements(self, needs_mlflow: bool) -> list[str]:
        """Return the logged requirements as lines for a packed environment.

        NumPy is left out, because the server decides which version works. Serving needs only MLflow's small package.
        """
        lines = []
        for line, name in self._requirement_lines.items():
            if name in ("mlflow", "mlflow-skinny"):
                lines += [f"mlflow-skinny{Requirement(line).specifier}"] if needs_mlflow else []
            elif name != "numpy":
                option, _, file = line.rpartition(" ")  # A line may name a file in the model's folder.
                lines.append(
                    f"{option} {self.folder / file}".strip() if (self.folder / file).is_file() else line
                )
        has_pandas = "pandas" in self._requirement_lines.values()
        return list(dict.fromkeys([*lines, *([] if has_pandas else ["pandas"])]))

    def other_versions(self) -> list[str]:
        """Describe each logged requirement whose installed version is a different one."""
        found = []
        for line, name in self._requirement_lines.items():
            installed = next(
                (own.version for own in importlib.metadata.distributions(name=name or "-")), None
            )
            if installed and not Requirement(line).specifier.contains(installed, prereleases=True):
                found.append(f"{line} ({installed} is installed)")
        return found

    @cached_property
    def _requirement_lines(self) -> dict[str, str | None]:
        """Map each line to its package, or to None if it is an option or a file."""
        path = self.folder / "requirements.txt"
        lines = (
            [line.split(" #")[0].strip() for line in read_text_file(path).splitlines()]
            if path.is_file()
            else []
        )
        return {line: _package(line) for line in lines if line and not line.startswith("#")}

    def _typed(self, call: Any) -> Any:
        types = {spec.name: spec.type for spec in self.inputs.inputs if hasattr(spec.type, "to_numpy")}
        if is_table_file(call):
            text = [name for name, kind in types.items() if kind.name == "string"]
            call = read_table(call, text, self.inputs.required_input_names())
        if not isinstance(call, pd.DataFrame):
            return call
        # JSON and CSV files do not say how wide a number is, and MLflow rejects a wider one than it logged.
        numbers = {name: kind.to_numpy() for name, kind in types.items() if name in call}
        return call.astype({n: own for n, own in numbers.items() if _is_narrowing(call[n].dtype, own)})


def _is_narrowing(given: Any, wanted: Any) -> bool:
    return bool((given.kind, wanted.kind) in (("i", "i"), ("i", "f"), ("f", "f")))


def _package(line: str) -> str | None:
    try:
        return (
            None
            if line.endswith(".whl") and " " not in line
            else Requirement(line).name.lower().replace("_", "-")
        )
    except InvalidRequirement:
        return None


def _counting(shape: list[int], dtype: Any) -> Any:
    numbers = np.arange(int(np.prod(shape))).reshape(shape) % 3
    return numbers.astype(str if dtype.kind in "OSU" else dtype)
