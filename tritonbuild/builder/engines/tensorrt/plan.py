"""The engine for `format="tensorrt"`: a plan that is built ahead of time."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import Model
from tritonbuild.builder.engines.onnxruntime.export import open_network
from tritonbuild.builder.engines.tensorrt.builders import choose_builder
from tritonbuild.builder.engines.tensorrt.engine import TensorRT
from tritonbuild.builder.engines.tensorrt.job import PLAN_FILE, PlanJob
from tritonbuild.builder.engines.tensorrt.shapes import Profile
from tritonbuild.builder.engines.tensorrt.trtexec import Trtexec
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.builder.job import Job
from tritonbuild.errors import BuildError
from tritonbuild.host.files import human_size
from tritonbuild.parity.cases import Case
from tritonbuild.parity.gate import Gate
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
        network, gate = open_network(model, job)
        _check_tensors(gate)
        builder, gpu = choose_builder(job.serving)
        graph, profile = self.export(network, gate, job, for_plan=True)
        folder, scratch = job.workspace.folder / "plan", job.workspace.folder / "tensorrt"
        folder.mkdir()
        scratch.mkdir()
        plan = folder / PLAN_FILE
        logger.info("Building the plan with %s. This can take minutes", builder)
        version = builder.build(PlanJob(graph.folder / MODEL_FILE, plan, profile, gpu, scratch))
        if not plan.is_file() or not plan.stat().st_size:
            raise BuildError(f"{builder} wrote no plan.")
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
        # So far only the graph has been compared. The plan is compared through Triton.
        reported = graph.reporting(
            exporter=f"{graph.report.exporter}, then {builder}",
            artifact=f"plan for TensorRT {version} on {gpu.name}, {human_size(plan.stat().st_size)}",
            checks=tuple(replace(check, detail=f"as ONNX, {check.detail}") for check in graph.report.checks),
            outputs=(),
        )
        probes = [case for case in _probes(graph, gate, profile) if profile.takes(case.inputs)]
        built = replace(reported.proving(probes=probes, needs_triton=True), folder=folder)
        built.config.backend = "tensorrt"
        serving = replace(built.serving, target=target)
        return [replace(built, serving=serving, requires={"tensorrt": facts}, config_faults=profile.faults)]


def _probes(graph: Artifact, gate: Gate, profile: Profile) -> Sequence[Case]:
    """In FP32, the ends of each range too."""
    if graph.precision is not Precision.FP32:
        return graph.proof.probes
    one_row = {BATCH: 1} if graph.signature.max_batch_size else {}
    ends = [
        gate.prober.sized({**one_row, label: size})
        for label, own in profile.ranges.items()
        for size in (own.min, own.max)
    ]
    return [*graph.proof.probes, *filter(None, ends)]


def _check_tensors(gate: Gate) -> None:
    example = gate.examples[0]
    for name, array in {**example.inputs, **example.outputs}.items():
        if dtype_name(array.dtype) not in _TYPES or not array.ndim:
            kind = dtype_name(array.dtype) if array.ndim else "a scalar"
            raise BuildError(
                f"'{name}' is {kind}, which Triton's TensorRT backend cannot carry. Change it in the model, or "
                "pass accelerator='tensorrt' in place of the format."
            )
