"""The engine for `format="onnx"`."""

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import Model, NetworkEngine
from tritonbuild.builder.engines.onnxruntime.auto import choose_precision
from tritonbuild.builder.engines.onnxruntime.export import export_network, open_network
from tritonbuild.builder.engines.onnxruntime.reduce import Reducer
from tritonbuild.builder.engines.onnxruntime.state import has_state, with_state
from tritonbuild.builder.job import Job
from tritonbuild.parity.precision import Precision


class OnnxRuntime(NetworkEngine):
    name = "onnx"
    precisions = (Precision.FP32, Precision.FP16, Precision.INT8_DYNAMIC, Precision.INT8_STATIC)
    threads_key = "intra_op_thread_count"

    def precision(self, job: Job) -> Precision:
        if job.conversion.precision is Precision.INT8 and job.serving.requires_gpu:
            return Precision.INT8_STATIC  # ONNX Runtime has no GPU kernels for dynamic quantization.
        return super().precision(job)

    def build(self, model: Model, job: Job) -> list[Artifact]:
        network, parity_check = open_network(model, job)
        reducer = Reducer(export_network(network, parity_check, job, self.is_bounded), job.fitting)
        built = (
            choose_precision(reducer, self.precisions)
            if job.conversion.is_auto
            else reducer.build(self.precision(job))
        )
        return [with_state(built) if has_state(job.serving) else built]

    def fit_transformer(self, built: Artifact, on_gpu: bool) -> Artifact:
        return built  # `build` has done this already, since precisions are compared in their optimized form.
