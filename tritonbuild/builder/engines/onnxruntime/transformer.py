"""Optimizes the network of a Hugging Face task for its device, keeping only the rewrites that preserve its outputs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.fitting import Fitting
from tritonbuild.builder.graph.fuse import fuse
from tritonbuild.builder.graph.grouping import Grouping, run_in_groups
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE, GraphError, save, shape_of
from tritonbuild.builder.graph.pack import pack_tokens
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.parity.precision import Precision

logger = logging.getLogger(__name__)

_EFFECTS = {
    Grouping.PACKED_TEXTS: "texts of similar length are packed together, without padding",
    Grouping.SINGLE_TEXTS: "each text runs separately, without padding",
    Grouping.GPU_TEXTS: "a batch with much padding runs in groups of similar length",
    Grouping.SINGLE_IMAGES: "each image runs separately",
}


@dataclass(frozen=True)
class Rewrites:
    """Changes to a graph, in two stages. Dynamic INT8 is applied between them."""

    fused: bool = False
    grouping: Grouping | None = None

    def inside(self, model: ir.Model) -> dict[str, int]:
        """Rewrite the layers, and return the number of fusions of each kind."""
        counts = fuse(model) if self.fused else {}
        if self.grouping is Grouping.PACKED_TEXTS:
            if "attention" not in counts:
                raise GraphError(
                    "the attention layers could not be fused, so they would still run on padded inputs in many "
                    "small steps"
                )
            pack_tokens(model)
        return counts

    def around(self, model: ir.Model) -> None:
        if self.grouping:
            per_token = {str(value.name) for value in model.graph.outputs if shape_of(value)[1:2] == (-1,)}
            run_in_groups(model, self.grouping, per_token)


def fit(network: Artifact, fitting: Fitting) -> tuple[Artifact, Rewrites]:
    """Return the optimized network, whose `expectation.source` runs its graph, and the rewrites that it got."""
    if fitting.on_gpu and not fitting.is_text:  # There is nothing to rewrite, and so nothing to check again.
        return network.expecting(source=OnnxRunner(network.folder / MODEL_FILE)), Rewrites()
    logger.info("Optimizing the network for the %s", "GPU" if fitting.on_gpu else "CPU")
    for number, rewrites in enumerate(_choices(network, fitting)):
        try:
            folder = network.folder.with_name(f"{network.folder.name}-{number}")
            return _rewritten(network, folder, rewrites, fitting.on_gpu), rewrites
        except (GraphError, ParityError) as error:
            logger.debug("The graph is not usable with %s: %s", rewrites, error)
            failure = str(error)
    raise BuildError(
        f"Model '{network.name}' cannot be optimized for the CPU, because its outputs depend on how its inputs are "
        f"padded: {failure}. Serve the source model with your own `InferenceSpec` instead."
    )


def _choices(network: Artifact, fitting: Fitting) -> Iterator[Rewrites]:
    """Yield the rewrites to try, fastest first."""
    signature = network.signature
    if fitting.on_gpu:
        yield from (Rewrites(False, Grouping.GPU_TEXTS), Rewrites())
    elif fitting.is_text:
        yield from [Rewrites(True, Grouping.PACKED_TEXTS)] if network.precision is Precision.FP32 else []
        yield from (Rewrites(fused, Grouping.SINGLE_TEXTS) for fused in (True, False))
    else:
        if signature.max_batch_size > 1 and all(-1 not in spec.shape[1:] for spec in signature.outputs):
            yield Rewrites(True, Grouping.SINGLE_IMAGES)
        yield from (Rewrites(True), Rewrites())


def _rewritten(network: Artifact, folder: Path, rewrites: Rewrites, on_gpu: bool) -> Artifact:
    model = ir.load(network.folder / MODEL_FILE)
    counts = rewrites.inside(model)
    rewrites.around(model)
    folder.mkdir()
    runner = OnnxRunner(save(model, folder))
    del model
    expectation = network.expectation
    outputs = (
        expectation.comparator.compare(runner, [*expectation.examples, *expectation.probes]).require().outputs
    )
    if counts:
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        network = network.with_notes(
            f"these operations were rewritten to use ONNX Runtime's optimized CPU kernels: {kinds}"
        )
    merges = on_gpu or rewrites.grouping is Grouping.PACKED_TEXTS
    network = replace(network.expecting(source=runner), folder=folder, dynamic_batching=merges)
    return network.reporting(outputs=outputs, batching=_batching(network, rewrites.grouping, on_gpu))


def _batching(network: Artifact, grouping: Grouping | None, on_gpu: bool) -> str:
    unmerged = "requests are not merged, because on a CPU that would only delay them"
    if grouping is None:
        return network.report.batching if on_gpu else unmerged
    rows, effect = network.signature.max_batch_size, _EFFECTS[grouping]
    if grouping is Grouping.SINGLE_IMAGES:
        return f"{unmerged}; {effect}"
    return f"up to {rows} rows; {effect}" if rows else f"off; within one request, {effect}"
