"""From a proven ONNX model to one that TensorRT runs."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.tensorrt.accelerator import with_accelerator
from tritonbuild.builder.engines.tensorrt.builders import choose_builder
from tritonbuild.builder.engines.tensorrt.job import PLAN_FILE, PlanJob
from tritonbuild.builder.engines.tensorrt.shapes import Profile, make_profile, read_bounds
from tritonbuild.builder.engines.tensorrt.trtexec import Trtexec
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.builder.settings import Options
from tritonbuild.errors import BuildError
from tritonbuild.host.files import human_size
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.gate import Gate
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import dtype_name
from tritonbuild.repository.signature import BATCH
from tritonbuild.repository.targets import resolve_target

logger = logging.getLogger(__name__)

_TYPES = ("FP32", "FP16", "BF16", "INT8", "UINT8", "INT32", "INT64", "BOOL")


class TensorRT:
    """Made before the export starts, so that whatever can be refused is refused at once."""

    def __init__(self, options: Options, gate: Gate) -> None:
        self._examples = [case.inputs for case in gate.examples]
        self._bounds = read_bounds(options, gate.axes, self._examples)
        for name in self._examples[0]:
            if re.search(r"[,:'\s]", name):
                raise BuildError(
                    f"TensorRT's shapes cannot be written for an input called '{name}'. Rename it."
                )
        if options.format == "tensorrt":
            _check_tensors(gate)
            self._builder, self._gpu = choose_builder(options)

    def apply(self, artifact: Artifact, gate: Gate, axes: Axes, workspace: Path) -> Artifact:
        valid = gate.probes(axes)
        rows = artifact.signature.max_batch_size
        profile = make_profile(axes, self._examples, [case.inputs for case in valid], self._bounds, rows)
        notes = [f"TensorRT's profile: {profile}"] if profile.ranges else []
        for label in profile.ranges.keys() - self._bounds.keys() - {BATCH}:
            logger.warning(
                "Model '%s' takes at most %d along %s, as its examples do. `bounds` can raise that.",
                artifact.options.name,
                profile.ranges[label].max,
                label,
            )
        artifact = replace(artifact, report=replace(artifact.report, notes=(*artifact.report.notes, *notes)))
        if artifact.options.accelerator:
            return with_accelerator(artifact, profile)
        if artifact.precision == "fp32":
            ends = [
                gate.prober.sized({**({BATCH: 1} if rows else {}), label: size})
                for label, own in profile.ranges.items()
                for size in (own.min, own.max)
            ]
            artifact = replace(artifact, probes=[*valid, *filter(None, ends)])
        return self._plan(artifact, profile, workspace)

    def _plan(self, artifact: Artifact, profile: Profile, workspace: Path) -> Artifact:
        folder, scratch = workspace / "plan", workspace / "tensorrt"
        folder.mkdir()
        scratch.mkdir()
        plan, builder, gpu = folder / PLAN_FILE, self._builder, self._gpu
        logger.info("Building the plan with %s. This can take minutes", builder)
        version = builder.build(PlanJob(artifact.folder / MODEL_FILE, plan, profile, gpu, scratch))
        if not plan.is_file() or not plan.stat().st_size:
            raise BuildError(f"{builder} wrote no plan.")
        options = artifact.options
        if isinstance(builder, Trtexec) and options.target is None:
            options = replace(options, target=resolve_target(builder.image))
        facts = {
            "version": version,
            "release": options.target.release if isinstance(builder, Trtexec) and options.target else None,
            "gpu": gpu.name,
            "compute_capability": gpu.compute_capability,
            "profile": {end: profile.shapes(end) for end in ("min", "opt", "max")},
        }
        # So far only the graph has been compared. The plan is compared through Triton.
        checks = tuple(replace(check, detail=f"as ONNX, {check.detail}") for check in artifact.report.checks)
        report = replace(
            artifact.report,
            exporter=f"{artifact.report.exporter}, then {builder}",
            artifact=f"plan for TensorRT {version} on {gpu.name}, {human_size(plan.stat().st_size)}",
            checks=checks,
            outputs=(),
        )
        return replace(
            artifact,
            options=options,
            folder=folder,
            config=configs.parse('backend: "tensorrt"'),
            report=report,
            probes=[case for case in artifact.probes if profile.takes(case.inputs)],
            probes_in_triton=True,
            requires={"tensorrt": facts},
        )


def _check_tensors(gate: Gate) -> None:
    example = gate.examples[0]
    for name, array in {**example.inputs, **example.outputs}.items():
        if dtype_name(array.dtype) not in _TYPES or not array.ndim:
            kind = dtype_name(array.dtype) if array.ndim else "a scalar"
            raise BuildError(
                f"'{name}' is {kind}, which Triton's TensorRT backend cannot carry. Change it in the model, or "
                "pass accelerator='tensorrt' in place of the format."
            )
