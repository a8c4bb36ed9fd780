"""What the two ways of running TensorRT share: an export whose sizes have bounds."""

import logging
import re
from dataclasses import replace

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import NetworkEngine
from tritonbuild.builder.engines.network import Network
from tritonbuild.builder.engines.onnxruntime.export import export_network
from tritonbuild.builder.engines.onnxruntime.reduce import reduce_precision
from tritonbuild.builder.engines.tensorrt.shapes import Profile, make_profile, read_bounds
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError
from tritonbuild.parity.gate import Gate
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.signature import BATCH

logger = logging.getLogger(__name__)


class TensorRT(NetworkEngine):
    name = "tensorrt"
    precisions = (Precision.FP32, Precision.FP16, Precision.INT8_STATIC)
    other_precision = "TensorRT takes no dynamic quantisation. Pass precision='int8'."
    is_bounded = True

    def check(self, job: Job) -> None:
        if job.serving.insists_on_cpu:
            raise BuildError("TensorRT runs only on GPUs, and this build asks for the CPU.")
        self.precision(job)

    def placed(self, serving: Serving) -> Serving:
        return replace(serving, device="gpu") if serving.device == "auto" else serving

    def export(self, network: Network, gate: Gate, job: Job, for_plan: bool) -> tuple[Artifact, Profile]:
        """Whatever can be refused is refused before the export starts."""
        examples = [case.inputs for case in gate.examples]
        bounds = read_bounds(job.conversion.bounds, gate.axes, examples, lenient=job.is_step)
        for name in examples[0]:
            if re.search(r"[,:'\s]", name):
                raise BuildError(
                    f"TensorRT's shapes cannot be written for an input called '{name}'. Rename it."
                )
        exported = export_network(
            network, gate, replace(job, serving=self.placed(job.serving)), self.is_bounded
        )
        artifact = reduce_precision(exported, self.precision(job), for_plan)
        valid = [case.inputs for case in gate.probes(exported.axes)]
        profile = make_profile(exported.axes, examples, valid, bounds, artifact.signature.max_batch_size)
        for label in profile.ranges.keys() - bounds.keys() - {BATCH}:
            limit = f"at most {profile.ranges[label].max} along {label}"
            logger.warning(
                "Model '%s' takes %s, as its examples do. `bounds` can raise that.", job.name, limit
            )
        return artifact.with_notes(f"TensorRT's profile: {profile}") if profile.ranges else artifact, profile
