"""The engine for `accelerator="tensorrt"`: an ONNX model that ONNX Runtime compiles with TensorRT."""

import contextlib
import hashlib
import logging
from dataclasses import replace

import onnx

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import Model
from tritonbuild.builder.engines.onnxruntime.export import open_network
from tritonbuild.builder.engines.tensorrt.coverage import may_fall_back
from tritonbuild.builder.engines.tensorrt.engine import TensorRT
from tritonbuild.builder.engines.tensorrt.shapes import Profile
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.job import Job
from tritonbuild.errors import BuildError
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.manifest import hash_version
from tritonbuild.repository.report import Check
from tritonbuild.repository.targets import FIRST_WITH_TRT_PROFILES

logger = logging.getLogger(__name__)

_ENGINE_CACHE = "/tmp/tritonbuild-tensorrt"  # The repository may be read-only, as it is on SageMaker.
_MODES = {Precision.FP32: "FP32", Precision.FP16: "FP16", Precision.INT8_STATIC: "INT8"}


class Accelerator(TensorRT):
    def check(self, job: Job) -> None:
        super().check(job)
        if job.serving.target is not None and job.serving.target.release < FIRST_WITH_TRT_PROFILES:
            raise BuildError(
                f"The TensorRT accelerator requires Triton {FIRST_WITH_TRT_PROFILES} or later, which can set its shape "
                f"profile, but the target is {job.serving.target.release}. Use "
                f'`tb.build(target="{FIRST_WITH_TRT_PROFILES}")` or a later release.'
            )

    def build(self, model: Model, job: Job) -> list[Artifact]:
        graph, profile = self.export(*open_network(model, job), job, for_plan=False)
        proto = onnx.load(graph.folder / MODEL_FILE, load_external_data=False)
        _name_by_content(proto, graph)
        options = graph.config.optimization.execution_accelerators.gpu_execution_accelerator.add(
            name=self.name
        )
        options.parameters.update(
            precision_mode=_MODES[graph.precision],
            trt_engine_cache_enable="1",
            trt_engine_cache_path=_ENGINE_CACHE,
        )
        if profile.ranges and (reasons := may_fall_back(proto.graph)):
            graph = _without_profile(graph, profile, reasons)
        elif profile.ranges:
            for end in ("min", "opt", "max"):
                options.parameters[f"trt_profile_{end}_shapes"] = profile.as_flag(end)
        graph.requires["release"] = max(FIRST_WITH_TRT_PROFILES, graph.requires.get("release", ""))
        why = "the TensorRT engine is only built when the server loads the model, so its outputs were not compared"
        return [graph.reporting(checks=(*graph.report.checks, Check("tensorrt", "skipped", why, 0)))]

    def fit_transformer(self, built: Artifact, on_gpu: bool) -> Artifact:
        return built.expecting(source=OnnxRunner(built.folder / MODEL_FILE))


def _without_profile(artifact: Artifact, profile: Profile, reasons: list[str]) -> Artifact:
    """Let ONNX Runtime learn the range of shapes from warm-up requests, instead of from a profile.

    If it splits the graph, a profile would have to cover the tensors between the parts as well, or the model does
    not load. Without a profile, it compiles the engines again for each request outside the range seen so far.
    """
    runner, warmups = OnnxRunner(artifact.folder / MODEL_FILE), {}
    for name, end in (("smallest", "min"), ("largest", "max")):
        sizes = {label: getattr(own, end) for label, own in profile.ranges.items()}
        # A warm-up request that fails would stop the model from loading.
        with contextlib.suppress(Exception):
            runner(inputs := profile.axes.resize(profile.example, sizes))
            warmups[name] = inputs
    note = (
        f"the config has no TensorRT shape profile, because TensorRT may not support {', '.join(reasons)}. The "
        "engines are compiled again whenever a request is smaller or larger than all earlier ones, warm-up included"
    )
    logger.warning("Model '%s': %s.", artifact.name, note)
    return replace(artifact, warmups=warmups).with_notes(note)


def _name_by_content(proto: onnx.ModelProto, artifact: Artifact) -> None:
    """Put a hash of the model's files in the graph's name.

    The engine cache identifies a graph only by the names in it, so after retraining it would serve the old weights.
    """
    digest = hashlib.sha256("".join(hash_version(artifact.folder).values()).encode()).hexdigest()[:16]
    proto.graph.name = f"graph_{digest}"
    (artifact.folder / MODEL_FILE).write_bytes(proto.SerializeToString())
