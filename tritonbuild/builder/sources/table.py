"""The supported kinds of source model, and detecting which kind the user passed."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.builder.sources.code import CodeAdapter, is_code
from tritonbuild.builder.sources.huggingface.adapter import HuggingFaceAdapter, is_hugging_face
from tritonbuild.builder.sources.keras import is_keras_source, keras_adapter
from tritonbuild.builder.sources.mlflow.adapter import MlflowAdapter, is_mlflow
from tritonbuild.builder.sources.onnx_file import OnnxAdapter, is_onnx_file
from tritonbuild.builder.sources.pipeline.adapter import PipelineAdapter, is_pipeline
from tritonbuild.builder.sources.pytorch.adapter import ModuleAdapter, ProgramAdapter, is_module, is_program
from tritonbuild.builder.sources.pytorch.torchscript import TorchScriptAdapter, is_torchscript
from tritonbuild.builder.sources.reference import load_reference
from tritonbuild.builder.sources.tabular.adapter import TabularAdapter, is_tabular
from tritonbuild.builder.sources.tensorflow.adapter import TensorFlowAdapter, is_tensorflow_source
from tritonbuild.errors import BuildError
from tritonbuild.parity.precision import AUTO_NOTE


class Kind(NamedTuple):
    """One kind of source model. `accepts` detects it without importing a framework, and `about` names it in errors."""

    accepts: Callable[[Any], bool]
    adapter: Callable[[Any], Adapter]
    about: str


# The first match wins, so the order matters: a `tf.function` is also a function, and a Keras model may also be a
# torch module.
SOURCES = [
    Kind(
        is_mlflow,
        lambda source: MlflowAdapter(source, adapter_for),
        "an MLflow folder, 'models:/...' or 'runs:/...'",
    ),
    Kind(is_hugging_face, HuggingFaceAdapter, "a Hugging Face folder or 'hf:org/name'"),
    Kind(is_pipeline, lambda pipeline: PipelineAdapter(pipeline, adapter_for), "a tb.Pipeline"),
    Kind(is_tensorflow_source, TensorFlowAdapter, "a tf.Module, a tf.function or a SavedModel"),
    Kind(is_code, CodeAdapter, "an InferenceSpec or a function"),
    Kind(is_keras_source, keras_adapter, "a Keras model, or a .keras or .h5 file"),
    Kind(is_torchscript, TorchScriptAdapter, "a TorchScript module or .pt file"),
    Kind(is_module, ModuleAdapter, "a torch.nn.Module"),
    Kind(is_program, ProgramAdapter, "an ExportedProgram or a .pt2 file"),
    Kind(is_onnx_file, OnnxAdapter, "a .onnx file"),
    Kind(is_tabular, TabularAdapter, "a scikit-learn, XGBoost or LightGBM model, or its saved file"),
]


def build_source(source: Any, job: Job) -> list[Artifact]:
    """Build and check the model. The result lists the models that it calls first, and the model itself last."""
    network_engine(job.conversion).check(job)
    source, examples = load_reference(source, job.checking.examples)
    adapter = adapter_for(source)
    if not adapter.is_from_hub:
        job.hub.reject_all()
    *parts, built = adapter.build(job.changed(examples=examples))
    notes = [note for own in (*parts, built) for note in own.report.notes]
    if job.conversion.is_auto and not any(note.startswith(AUTO_NOTE) for note in notes):
        built = built.with_notes(
            f"{AUTO_NOTE}the precision was not reduced, because it can be chosen only for a neural network "
            "that runs in ONNX Runtime, and not for speech or text generation"
        )
    return [*parts, built]


def adapter_for(source: Any) -> Adapter:
    if inspect.isclass(source):
        raise BuildError(
            f"The source model is the class {source.__name__}, but an instance is required. Pass "
            f"{source.__name__}() instead."
        )
    for kind in SOURCES:
        if kind.accepts(source):
            return kind.adapter(source)
    is_path = isinstance(source, str | os.PathLike)
    raise BuildError(_unsupported_path(Path(source)) if is_path else _unsupported_object(source))


def _unsupported_object(source: Any) -> str:
    problem = f"tritonbuild cannot build an object of type {type(source).__name__}."
    if isinstance(source, Mapping):
        return (
            f"{problem} If it is a state dict, it has only the weights. Create the model, load the weights with "
            "`model.load_state_dict(...)`, and build that model."
        )
    if callable(getattr(source, "predict", None)):
        return (
            f"{problem} To serve it as Python code, build its method `model.predict`, or an InferenceSpec that "
            "calls it."
        )
    return f"{problem} {_supported_kinds()}"


def _unsupported_path(path: Path) -> str:
    suffix = path.suffix.lower()
    if not path.exists():
        may_be_on_hub = not path.is_absolute() and len(path.parts) == 2
        hub = f" If it is a model on the Hugging Face Hub, write it as 'hf:{path}'." if may_be_on_hub else ""
        return f"There is no file or folder named {path}. Check the path.{hub}"
    if suffix == ".py":
        return (
            f"{path} is a Python file, so the object to build must be named too. Add its name after a colon, as "
            f"in '{path}:model'."
        )
    if suffix in (".pt", ".pth", ".ckpt", ".safetensors", ".bin"):
        return (
            f"{path} is a checkpoint, which cannot be loaded without the model's code. In a Python file, create the "
            "model and load the checkpoint, for example with `load_state_dict`. Then build it as 'file.py:model'."
        )
    return f"{path} is not in a model format that tritonbuild recognizes. {_supported_kinds()}"


def _supported_kinds() -> str:
    return f"The source model must be one of these: {'; '.join(kind.about for kind in SOURCES)}; or 'file.py:object'."
