"""An ONNX model whose config has ONNX Runtime compile it with TensorRT."""

import hashlib
from dataclasses import replace

import onnx

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.tensorrt.shapes import Profile
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.errors import BuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.manifest import hash_version
from tritonbuild.repository.report import Check

_FIRST_WITH_PROFILES = "24.01"
_ENGINE_CACHE = "/tmp/tritonbuild-tensorrt"  # The repository may be read-only, as it is on SageMaker.
_MODES = {"fp32": "FP32", "fp16": "FP16", "int8-static": "INT8"}


def with_accelerator(artifact: Artifact, profile: Profile) -> Artifact:
    target = artifact.options.target
    if target is not None and target.release < _FIRST_WITH_PROFILES:
        raise BuildError(
            f"The accelerator takes its shapes from release {_FIRST_WITH_PROFILES} on. Raise the target."
        )
    _name_by_content(artifact)
    config = configs.parse("")
    config.MergeFrom(artifact.config)
    accelerator = config.optimization.execution_accelerators.gpu_execution_accelerator.add(name="tensorrt")
    accelerator.parameters.update(
        precision_mode=_MODES[artifact.precision],
        trt_engine_cache_enable="1",
        trt_engine_cache_path=_ENGINE_CACHE,
    )
    for end in ("min", "opt", "max") if profile.ranges else ():
        accelerator.parameters[f"trt_profile_{end}_shapes"] = profile.as_flag(end)
    skipped = Check(
        "tensorrt", "skipped", "the engine is built as the server loads it, so it was not compared", 0
    )
    report = replace(artifact.report, checks=(*artifact.report.checks, skipped))
    release = max(_FIRST_WITH_PROFILES, artifact.requires.get("release", ""))
    return replace(artifact, config=config, report=report, requires={**artifact.requires, "release": release})


def _name_by_content(artifact: Artifact) -> None:
    """The engine cache knows a graph by its names alone, and after retraining would serve the old weights."""
    digest = hashlib.sha256("".join(hash_version(artifact.folder).values()).encode()).hexdigest()[:16]
    path = artifact.folder / MODEL_FILE
    proto = onnx.load(path, load_external_data=False)
    proto.graph.name = f"graph_{digest}"
    path.write_bytes(proto.SerializeToString())
