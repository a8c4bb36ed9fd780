"""The engine for `accelerator="tensorrt"`: an ONNX model that ONNX Runtime compiles with TensorRT."""

import hashlib

import onnx

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import Model
from tritonbuild.builder.engines.onnxruntime.export import open_network
from tritonbuild.builder.engines.tensorrt.engine import TensorRT
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.job import Job
from tritonbuild.errors import BuildError
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.manifest import hash_version
from tritonbuild.repository.report import Check

FIRST_WITH_PROFILES = "24.01"
_ENGINE_CACHE = "/tmp/tritonbuild-tensorrt"  # The repository may be read-only, as it is on SageMaker.
_MODES = {Precision.FP32: "FP32", Precision.FP16: "FP16", Precision.INT8_STATIC: "INT8"}


class Accelerator(TensorRT):
    def check(self, job: Job) -> None:
        super().check(job)
        if job.serving.target is not None and job.serving.target.release < FIRST_WITH_PROFILES:
            raise BuildError(
                f"The TensorRT accelerator requires Triton {FIRST_WITH_PROFILES} or later, which can set its shape "
                f"profile, but the target is {job.serving.target.release}. Use "
                f'`tb.build(target="{FIRST_WITH_PROFILES}")` or a later release.'
            )

    def build(self, model: Model, job: Job) -> list[Artifact]:
        graph, profile = self.export(*open_network(model, job), job, for_plan=False)
        _name_by_content(graph)
        options = graph.config.optimization.execution_accelerators.gpu_execution_accelerator.add(
            name=self.name
        )
        options.parameters.update(
            precision_mode=_MODES[graph.precision],
            trt_engine_cache_enable="1",
            trt_engine_cache_path=_ENGINE_CACHE,
        )
        for end in ("min", "opt", "max") if profile.ranges else ():
            options.parameters[f"trt_profile_{end}_shapes"] = profile.as_flag(end)
        graph.requires["release"] = max(FIRST_WITH_PROFILES, graph.requires.get("release", ""))
        why = "the TensorRT engine is only built when the server loads the model, so its outputs were not compared"
        return [graph.reporting(checks=(*graph.report.checks, Check("tensorrt", "skipped", why, 0)))]

    def fit_transformer(self, built: Artifact, on_gpu: bool, is_text: bool) -> Artifact:
        return built.expecting(source=OnnxRunner(built.folder / MODEL_FILE))


def _name_by_content(artifact: Artifact) -> None:
    """Put a hash of the model's files in the graph's name.

    The engine cache identifies a graph only by the names in it, so after retraining it would serve the old weights.
    """
    digest = hashlib.sha256("".join(hash_version(artifact.folder).values()).encode()).hexdigest()[:16]
    path = artifact.folder / MODEL_FILE
    proto = onnx.load(path, load_external_data=False)
    proto.graph.name = f"graph_{digest}"
    path.write_bytes(proto.SerializeToString())
