"""Optimizes an exported transformer for the CPU, keeping only the rewrites that preserve its outputs."""

import logging
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.graph.fuse import fuse
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE, GraphError, save
from tritonbuild.builder.graph.pack import pack_tokens
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.graph.unpad import skip_padding
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.parity.precision import Precision

logger = logging.getLogger(__name__)


def fit_to_cpu(network: Artifact, is_text: bool) -> Artifact:
    logger.info("Optimizing the network for the CPU")
    can_pack = is_text and network.precision in (Precision.FP32, Precision.INT8_DYNAMIC)
    ways = [(True, True)] if can_pack else []
    for number, (fused, packed) in enumerate([*ways, (True, False), (False, False)]):
        try:
            return _rewritten(network, network.folder.with_name(f"cpu-{number}"), is_text, fused, packed)
        except (GraphError, ParityError) as error:
            logger.debug("The graph is not usable with fused=%s and packed=%s: %s", fused, packed, error)
            failure = error
    raise BuildError(
        f"Model '{network.name}' cannot be optimized for the CPU, because its outputs depend on how its inputs are "
        f"padded: {failure}. Serve the source model with your own `InferenceSpec` instead."
    ) from failure


def _rewritten(network: Artifact, folder: Path, is_text: bool, fused: bool, packed: bool) -> Artifact:
    model = ir.load(network.folder / MODEL_FILE)
    counts = fuse(model) if fused else {}
    if packed and "attention" not in counts:
        raise GraphError(
            "the attention layers could not be fused, so they would still run on padded inputs in many small steps"
        )
    if packed:
        pack_tokens(model)
    batching = "requests are not merged, because on a CPU that would only delay them"
    if is_text:
        per_token = {spec.name for spec in network.signature.outputs if spec.shape[1:2] == (-1,)}
        skip_padding(model, per_token, alone=not packed)
        rows = network.signature.max_batch_size
        how = "each text runs separately, without padding"
        if packed:
            how = "texts of similar length are packed together, without padding"
        batching = f"up to {rows} rows; {how}" if rows else f"off; within one request, {how}"
    folder.mkdir()
    runner = OnnxRunner(save(model, folder))
    expectation = network.expectation
    outputs = (
        expectation.comparator.compare(runner, [*expectation.examples, *expectation.probes]).require().outputs
    )
    if counts:
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        network = network.with_notes(
            f"these operations were rewritten to use ONNX Runtime's optimized CPU kernels: {kinds}"
        )
    network = replace(network.expecting(source=runner), folder=folder, dynamic_batching=packed)
    return network.reporting(outputs=outputs, batching=batching)
