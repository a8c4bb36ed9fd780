"""The kinds of source, and which of them the user gave."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.builder.sources.code import CodeAdapter, is_code
from tritonbuild.builder.sources.huggingface.adapter import HuggingFaceAdapter, is_hugging_face
from tritonbuild.builder.sources.keras import is_keras_source, keras_adapter
from tritonbuild.builder.sources.onnx_file import OnnxAdapter, is_onnx_file
from tritonbuild.builder.sources.pipeline.adapter import PipelineAdapter, is_pipeline
from tritonbuild.builder.sources.pytorch.adapter import ModuleAdapter, ProgramAdapter, is_module, is_program
from tritonbuild.builder.sources.reference import load_reference
from tritonbuild.builder.sources.tensorflow.adapter import TensorFlowAdapter, is_tensorflow_source
from tritonbuild.errors import BuildError


class Kind(NamedTuple):
    """`accepts` tells a source of this kind without importing a framework, and `about` describes it to users."""

    accepts: Callable[[Any], bool]
    adapter: Callable[[Any], Adapter]
    about: str


# The first that accepts a source gets it. A `tf.function` is a function too, and a Keras model may be a torch module.
SOURCES = [
    Kind(is_hugging_face, HuggingFaceAdapter, "a Hugging Face folder or 'hf:org/name'"),
    Kind(is_pipeline, lambda pipeline: PipelineAdapter(pipeline, adapter_for), "a Pipeline"),
    Kind(is_tensorflow_source, TensorFlowAdapter, "a tf.Module, a tf.function or a SavedModel"),
    Kind(is_code, CodeAdapter, "an InferenceSpec or a function"),
    Kind(is_keras_source, keras_adapter, "a Keras model, or a .keras or .h5 file"),
    Kind(is_module, ModuleAdapter, "a torch.nn.Module"),
    Kind(is_program, ProgramAdapter, "an ExportedProgram or a .pt2 file"),
    Kind(is_onnx_file, OnnxAdapter, "a .onnx file"),
]


def build_source(source: Any, job: Job) -> list[Artifact]:
    """The proven model, after any that it calls."""
    network_engine(job.conversion).check(job)
    source, examples = load_reference(source, job.checking.examples)
    adapter = adapter_for(source)
    if not adapter.is_from_hub:
        job.hub.refuse_all()
    return adapter.build(job.changed(examples=examples))


def adapter_for(source: Any) -> Adapter:
    if inspect.isclass(source):
        raise BuildError(f"Pass an instance, as in {source.__name__}(), not the class.")
    for kind in SOURCES:
        if kind.accepts(source):
            return kind.adapter(source)
    kinds = f"A source is {'; '.join(kind.about for kind in SOURCES)}; or 'file.py:object'."
    if not isinstance(source, str | os.PathLike):
        raise BuildError(f"{kinds} Got {type(source).__name__}.")
    path = Path(source)
    if not path.exists():
        raise BuildError(f"There is no file {path}. {kinds}")
    if path.suffix.lower() == ".py":
        raise BuildError(f"Name the object in the file, as in {path}:model.")
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors", ".bin"):
        raise BuildError(
            f"{path} is a checkpoint, which needs the model's code. Load it in a Python file, and build "
            "that as 'file.py:model'."
        )
    raise BuildError(f"Cannot tell what {path} holds. {kinds}")
