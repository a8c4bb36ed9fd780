"""The engine for `format="tensorrt"`: a plan that is built ahead of time."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import Model
from tritonbuild.builder.engines.onnxruntime.export import open_network
from tritonbuild.builder.engines.tensorrt.builders import choose_builder
from tritonbuild.builder.engines.tensorrt.engine import TensorRT
from tritonbuild.builder.engines.tensorrt.job import PLAN_FILE, USE_ACCELERATOR, PlanJob
from tritonbuild.builder.engines.tensorrt.shapes import Profile
from tritonbuild.builder.engines.tensorrt.trtexec import Trtexec
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.builder.job import Job
from tritonbuild.errors import BuildError
from tritonbuild.host.files import human_size
from tritonbuild.parity.cases import Case
from tritonbuild.parity.parity_check import ParityCheck
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import dtype_name
from tritonbuild.repository.signature import BATCH
from tritonbuild.repository.targets import resolve_target

logger = logging.getLogger(__name__)

_TYPES = ("FP32", "FP16", "BF16", "INT8", "UINT8", "INT32", "INT64", "BOOL")


class Plan(TensorRT):
    def check(self, job: Job) -> None:
        super().check(job)
        choose_builder(job.serving)

    def build(self, model: Model, job: Job) -> list[Artifact]:
        network, parity_check = open_network(model, job)
        _check_tensors(parity_check)
        builder, gpu = choose_builder(job.serving)
        graph, profile = self.export(network, parity_check, job, for_plan=True)
        folder, scratch = job.workspace.folder / "plan", job.workspace.folder / "tensorrt"
        folder.mkdir()
        scratch.mkdir()
        plan = folder / PLAN_FILE
        logger.info("Building the TensorRT plan with %s. This can take several minutes", builder)
        version = builder.build(PlanJob(graph.folder / MODEL_FILE, plan, profile, gpu, scratch))
        if not plan.is_file() or not plan.stat().st_size:
            raise BuildError(
                f"Model '{job.name}' could not be built, because {builder} did not write a TensorRT plan. To compile "
                f"the model on the server instead, {USE_ACCELERATOR}."
            )
        target, release = graph.serving.target, None
        if isinstance(builder, Trtexec):
            target = target or resolve_target(builder.image)
            release = target.release
        facts = {
            "version": version,
            "release": release,
            "gpu": gpu.name,
            "compute_capability": gpu.compute_capability,
            "profile": {end: profile.shapes(end) for end in ("min", "opt", "max")},
        }
        # Only the ONNX graph has been checked so far. The plan itself is checked later, in Triton.
        reported = graph.reporting(
            exporter=f"{graph.report.exporter}, then {builder}",
            artifact=f"plan for TensorRT {version} on {gpu.name}, {human_size(plan.stat().st_size)}",
            checks=tuple(
                replace(check, detail=f"before conversion to TensorRT, {check.detail}")
                for check in graph.report.checks
            ),
            outputs=(),
        )
        probes = [case for case in _probes(graph, parity_check, profile) if profile.accepts(case.inputs)]
        built = replace(reported.expecting(probes=probes, needs_triton=True), folder=folder)
        built.config.backend = "tensorrt"
        serving = replace(built.serving, target=target)
        return [
            replace(built, serving=serving, requires={"tensorrt": facts}, config_errors=profile.config_errors)
        ]


def _probes(graph: Artifact, parity_check: ParityCheck, profile: Profile) -> Sequence[Case]:
    """Return the graph's probes. In FP32, it adds probes at the minimum and maximum size of each axis."""
    if graph.precision is not Precision.FP32:
        return graph.expectation.probes
    one_row = {BATCH: 1} if graph.signature.max_batch_size else {}
    ends = [
        parity_check.prober.sized({**one_row, label: size})
        for label, own in profile.ranges.items()
        for size in (own.min, own.max)
    ]
    return [*graph.expectation.probes, *filter(None, ends)]


def _check_tensors(parity_check: ParityCheck) -> None:
    example = parity_check.examples[0]
    for name, array in {**example.inputs, **example.outputs}.items():
        if dtype_name(array.dtype) not in _TYPES or not array.ndim:
            kind = dtype_name(array.dtype) if array.ndim else "a scalar"
            fix = (
                f"Change its type to one of {', '.join(_TYPES)}"
                if array.ndim
                else "Give it at least one axis"
            )
            raise BuildError(
                f"Tensor '{name}' is {kind}, which Triton's TensorRT backend does not support as an input or output. "
                f"{fix}, or {USE_ACCELERATOR}."
            )
