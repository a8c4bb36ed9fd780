"""The base class of both TensorRT engines. It exports a graph whose dynamic axes have bounds."""

import logging
import re
from dataclasses import replace

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import NetworkEngine
from tritonbuild.builder.engines.network import Network
from tritonbuild.builder.engines.onnxruntime.export import export_network
from tritonbuild.builder.engines.onnxruntime.reduce import Reducer
from tritonbuild.builder.engines.tensorrt.shapes import Profile, make_profile, read_bounds
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError
from tritonbuild.parity.parity_check import ParityCheck
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.signature import BATCH

logger = logging.getLogger(__name__)


class TensorRT(NetworkEngine):
    name = "tensorrt"
    precisions = (Precision.FP32, Precision.FP16, Precision.INT8_STATIC)
    precision_error = (
        "TensorRT does not support the precision 'int8-dynamic'. For static INT8 quantization, use "
        '`tb.build(precision="int8")`.'
    )
    is_bounded = True

    def check(self, job: Job) -> None:
        job.serving.require_gpu("TensorRT")
        self.precision(job)

    def placed(self, serving: Serving) -> Serving:
        return replace(serving, device="gpu") if serving.device == "auto" else serving

    def export(
        self, network: Network, parity_check: ParityCheck, job: Job, for_plan: bool
    ) -> tuple[Artifact, Profile]:
        """Export the graph and create its profile. The bounds and names are validated before the slow export."""
        examples = [case.inputs for case in parity_check.examples]
        bounds = read_bounds(job.conversion.bounds, parity_check.axes, examples, lenient=job.is_step)
        for name in examples[0]:
            if re.search(r"[,:'\s]", name):
                raise BuildError(
                    f"The input name {name!r} cannot be used in a TensorRT shape profile. Rename the input so that it "
                    "contains no commas, colons, single quotes or whitespace."
                )
        exported = export_network(
            network, parity_check, replace(job, serving=self.placed(job.serving)), self.is_bounded
        )
        artifact = Reducer(exported, job.fitting, for_plan, for_onnx_runtime=False).build(self.precision(job))
        valid = [case.inputs for case in parity_check.probes(exported.axes)]
        profile = make_profile(exported.axes, examples, valid, bounds, artifact.signature.max_batch_size)
        for label in profile.ranges.keys() - bounds.keys() - {BATCH}:
            (name, axis), sizes = exported.axes.places(label)[0], profile.ranges[label]
            logger.warning(
                "Model '%s' accepts sizes only up to %d along axis %d of input '%s', which is the largest size in "
                "the examples. To accept larger sizes, set the minimum and maximum, for example with %s.",
                job.name,
                sizes.max,
                axis,
                name,
                job.advice("bounds", {name: {axis: (sizes.min, 2 * sizes.max)}}),
            )
        if profile.ranges:
            artifact = artifact.with_notes(f"TensorRT accepts these sizes: {profile}")
        return artifact, profile
