"""Builds an FP32 export in FP16 or INT8, and measures the accuracy, quality and speed of the result."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.onnxruntime.conversions import Converted, Converter
from tritonbuild.builder.engines.onnxruntime.export import Exported, describe_graph
from tritonbuild.builder.engines.onnxruntime.speed import Speed, can_use_gpu, compare_speed
from tritonbuild.builder.engines.onnxruntime.transformer import Rewrites, fit
from tritonbuild.builder.fitting import Fitting, Samples
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE, GraphError
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.parity.cases import Case, Origin, counted
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Policy
from tritonbuild.parity.precision import Precision
from tritonbuild.parity.quality import Quality, QualityCheck
from tritonbuild.repository.report import Check

logger = logging.getLogger(__name__)

_TIMED_TEXTS = 8


class _Method(NamedTuple):
    name: str
    first_opset: int
    advice: str  # What to try if the model fails the accuracy check.


METHODS = {
    Precision.FP16: _Method("FP16", 9, 'Keep full precision with `tb.build(precision="fp32")`'),
    Precision.INT8_DYNAMIC: _Method("dynamic INT8", 11, 'Try `tb.build(precision="fp16")`'),
    Precision.INT8_STATIC: _Method(
        "static INT8", 13, 'Provide more examples for calibration, or try `tb.build(precision="fp16")`'
    ),
}


@dataclass(frozen=True)
class Candidate:
    """A graph in a reduced precision, with its quality under the strict limits if that was measured."""

    name: str
    precision: Precision
    converted: Converted
    quality: Quality | None


class Reducer:
    """Makes and checks the reduced versions of one export.

    Attributes:
        fitting: What is known about the network, if it belongs to a Hugging Face task.
        for_plan: Whether only TensorRT will run the graph.
        for_onnx_runtime: Whether ONNX Runtime will run it by itself, so that it can be rewritten for that.
    """

    def __init__(
        self,
        exported: Exported,
        fitting: Fitting | None,
        for_plan: bool = False,
        for_onnx_runtime: bool = True,
    ) -> None:
        self._export, self._parity, self._axes = exported.artifact, exported.parity_check, exported.axes
        self.fitting, self.for_plan, self.for_onnx_runtime = fitting, for_plan, for_onnx_runtime
        self._converter = Converter(self._export.folder / MODEL_FILE)

    @property
    def full(self) -> Artifact:
        """The FP32 version."""
        return self._fitted[0]

    def build(self, precision: Precision) -> Artifact:
        """Return the model in the precision that the user asked for. Missing a strict limit is only a warning."""
        if precision is Precision.FP32:
            return self.full
        name, _, advice = METHODS[precision]
        if precision is Precision.INT8_STATIC and not self._export.serving.requires_gpu:
            advice += ' or `tb.build(precision="int8-dynamic")`'  # Dynamic INT8 needs a CPU.
        source = self._export.report.source
        try:
            if self._samples is None:
                candidate = Candidate(name, precision, next(self._convert(precision)), None)
            else:
                *_, candidate = self.candidates(precision)
            built = self.checked(candidate)
        except GraphError as error:
            raise BuildError(f"{source} cannot be converted to {name}: {error}.") from error
        except ParityError as error:
            raise ParityError(
                f"The {name} version of {source} failed the accuracy check: {error}. {advice}. If this loss of "
                "accuracy is acceptable, relax the tolerance."
            ) from error
        if self.for_plan:
            return built
        if not (speed := self.speed(precision, built.folder)).is_faster:
            logger.warning(
                "The %s version of model '%s' is %s. If the server has similar hardware, the only benefit is a "
                "smaller file.",
                name,
                built.name,
                speed,
            )
        return built.reporting(speed=str(speed))

    def candidates(self, precision: Precision) -> Iterator[Candidate]:
        """Yield ever more accurate conversions, up to the first that meets the strict limits."""
        assert precision.reduction is not None
        for converted in self._convert(precision):
            name = METHODS[precision].name + converted.variant
            logger.info("Measuring the quality of %s", name)
            quality = self._quality_check.measure(self._runner(converted), precision.reduction)
            yield Candidate(name, precision, converted, quality)
            if quality.is_met:
                break

    def checked(self, candidate: Candidate) -> Artifact:
        """Return the candidate as a model. Raises `ParityError` if it fails the accuracy check."""
        precision, folder, name = candidate.precision, candidate.converted.folder, candidate.name
        logger.info("Comparing %s with the source model", name)
        comparator = self._parity.comparator.reduced(precision.reduction)
        runner = self._runner(candidate.converted)
        outcome = comparator.compare(runner, [*self._parity.examples, *self._probes]).require()
        before = folder_size(self._export.folder)
        detail = (
            f"the {METHODS[precision].name} model is within the accuracy limits on the examples and "
            f"{counted(len(self._probes), 'similar test input')}; its size is {folder_size(folder) / before:.0%} of "
            f"the FP32 model's {human_size(before)}"
        )
        is_rewritten = precision is Precision.INT8_DYNAMIC and self.fitting is not None
        base = self.full.expecting(source=runner) if is_rewritten else self._export
        built = replace(
            base.expecting(comparator=comparator, probes=self._probes), folder=folder, precision=precision
        )
        built = built.with_notes(*candidate.converted.notes).reporting(
            artifact=f"{METHODS[precision].name} {describe_graph(folder, base.requires)}",
            checks=(*base.report.checks, outcome.check("precision", detail)),
            outputs=outcome.outputs,
        )
        built = built if candidate.quality is None else self._with_quality(built, name, candidate.quality)
        return built if is_rewritten else self._fit(built)[0]

    def speed(self, precision: Precision, folder: Path) -> Speed:
        logger.info("Comparing its speed with the FP32 model")
        if self._samples and self.fitting and self.fitting.is_text:
            calls = self._samples.held_out[:_TIMED_TEXTS]
        else:
            inputs = (case.inputs for case in self._parity.examples)
            calls = [max(inputs, key=lambda call: sum(array.size for array in call.values()))]
        on_gpu = precision is not Precision.INT8_DYNAMIC and self.may_use_gpu and can_use_gpu()
        threads = self.fitting.threads if self.fitting else 0
        return compare_speed(self.full.folder, folder, calls, threads, on_gpu)

    @property
    def may_use_gpu(self) -> bool:
        if self.fitting:
            return self.fitting.on_gpu
        return any(group.device != "cpu" for group in self._export.serving.groups)

    def _convert(self, precision: Precision) -> Iterator[Converted]:
        name, first_opset, _ = METHODS[precision]
        logger.info("Converting to %s", name)
        if (opset := self._export.requires["onnx_opset"]) < first_opset:
            raise GraphError(
                f"the conversion requires opset {first_opset} or later, but the graph has opset {opset}. Export the "
                "source model again with a later opset"
            )
        calls = [case.inputs for case in self._parity.examples]
        calls += self._samples.calibration if self._samples else ()
        if precision is Precision.INT8_DYNAMIC:
            yield from self._converter.dynamic_int8(self._fitted[1], calls if self._samples else ())
            return
        calls += [case.inputs for case in self._near("for calibration")]
        if precision is Precision.FP16:
            yield self._converter.fp16(calls)
        else:
            yield self._converter.static_int8(calls, self._export.serving.requires_gpu, self.for_plan)

    def _with_quality(self, built: Artifact, name: str, quality: Quality) -> Artifact:
        report, about = built.report, self._quality_check.about
        if quality.failure:
            raise ParityError(f"on {about}, {quality.failure}")
        if quality.is_met:
            check = Check(
                "quality", "passed", f"{name} meets the strict limits on {about}: {quality}", quality.compared
            )
            return built.reporting(checks=(*report.checks, check))
        warning = (
            f"{name} misses the strict limits, because {quality.shortfall}. To get the fastest precision that meets "
            'them, use `tb.build(precision="auto")`. To accept this loss, relax the tolerance'
        )
        return built.with_notes(f"on {about}, {quality}").reporting(warnings=(*report.warnings, warning))

    def _fit(self, network: Artifact) -> tuple[Artifact, Rewrites]:
        return fit(network, self.fitting) if self.fitting and self.for_onnx_runtime else (network, Rewrites())

    def _runner(self, converted: Converted) -> OnnxRunner:
        # Weights for TensorRT use all 8 bits, which overflows the INT8 kernels of some CPUs, so emulate INT8.
        emulated = {"session.disable_quant_qdq": "1"} if self.for_plan else {}
        return OnnxRunner(converted.folder / MODEL_FILE, emulated)

    def _near(self, purpose: str = "") -> list[Case]:
        return self._parity.prober.near(self._axes, self._export.signature.max_batch_size, purpose)

    @cached_property
    def _fitted(self) -> tuple[Artifact, Rewrites]:
        return self._fit(self._export)

    @cached_property
    def _probes(self) -> list[Case]:
        return self._near()

    @cached_property
    def _samples(self) -> Samples | None:
        return self.fitting.samples() if self.fitting and self.fitting.samples else None

    @cached_property
    def _quality_check(self) -> QualityCheck:
        if not (self.fitting and self._samples):
            cases = [replace(probe, origin=Origin.EXAMPLE) for probe in self._probes]
            about = f"{counted(len(cases), 'test input')} close to the examples"
            return QualityCheck(self._parity.comparator, cases, about)
        _, held_out, noun, ranking = self._samples
        source = self._export.expectation.source
        cases = [Case(f"test {noun} {number}", call, source(call)) for number, call in enumerate(held_out, 1)]
        about = f"{counted(len(cases), noun)} not used for calibration"
        return QualityCheck(Comparator(Policy(self.fitting.tolerance, "FP32")), cases, about, ranking)
