"""The network in the middle of a task's ensemble, built as any other and then fitted to its machine."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from tritonbuild._backends.common.parameters import THREADS_KEY
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.graph.fuse import fuse
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE, GraphError, save
from tritonbuild.builder.graph.pack import pack_tokens
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.builder.graph.unpad import skip_padding
from tritonbuild.builder.settings import Options, step_options
from tritonbuild.builder.single import build_single
from tritonbuild.builder.sources.huggingface.layout import Layout
from tritonbuild.builder.sources.huggingface.tasks.base import Task
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.parity.cases import Run
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import Tensors

logger = logging.getLogger(__name__)

_LENGTH = "seq"
_USUAL_LENGTH = 128


def build_task_network(
    task: Task,
    calls: list[Tensors],
    rows: int,
    layout: Layout,
    options: Options,
    workspace: Path,
    stack: contextlib.ExitStack,
) -> tuple[Artifact, Run]:
    """The network's model, and the way to run what was built in this process, or else its source."""
    is_text = task.tokenizer is not None
    own = {
        "examples": calls,
        "dynamic": {name: {1: _LENGTH} for name in calls[0]} if is_text else {},
        "instances": layout.groups,
        "max_batch_size": rows,
        "config": options.config,
        "trusts_inputs": True,
    }
    if is_text and options.uses_tensorrt:
        longest = task.before["max_length"]
        own["bounds"] = {_LENGTH: (1, min(_USUAL_LENGTH, longest), longest), **options.bounds}
    if options.format == "python" and options.env is None and options.target is not None:
        own["env"] = "auto"
    [network] = build_single(
        task.network, step_options(options, "network", own, True, True), workspace, stack
    )
    if options.format == "python" and not layout.on_gpu:
        network.config.parameters[THREADS_KEY].string_value = str(layout.threads)
    if configs.backend_of(network.config) != "onnxruntime":
        return replace(network, dynamic_batching=layout.on_gpu), network.source
    if layout.on_gpu:
        return network, OnnxRunner(network.folder / MODEL_FILE)
    network.config.parameters["intra_op_thread_count"].string_value = str(layout.threads)
    logger.info("Fitting the network to the CPU")
    packs = is_text and network.precision in ("fp32", "int8-dynamic")
    for level in ("packed", "fused")[not packs :]:
        try:
            return _for_the_cpu(network, workspace / level, is_text, level)
        except (GraphError, ParityError) as error:
            logger.debug("The %s graph is not usable: %s", level, error)
    try:
        return _for_the_cpu(network, workspace / "plain", is_text, "plain")
    except (GraphError, ParityError) as error:
        raise BuildError(
            f"The network's answers depend on its padding: {error}. Serve it in a spec."
        ) from error


def _for_the_cpu(network: Artifact, folder: Path, is_text: bool, level: str) -> tuple[Artifact, Run]:
    model = ir.load(network.folder / MODEL_FILE)
    counts = fuse(model) if level != "plain" else {}
    packed = level == "packed"
    if packed and "attention" not in counts:
        raise GraphError("its attention would run padded, in many small steps")
    if packed:
        pack_tokens(model)
    folder.mkdir()
    path = save(model, folder)
    if is_text:
        per_token = {spec.name for spec in network.signature.outputs if spec.shape[1:2] == (-1,)}
        skip_padding(path, per_token, alone=not packed)
    runner = OnnxRunner(path)
    outputs = network.judge.compare(runner, [*network.examples, *network.probes]).require().outputs
    rows = network.signature.max_batch_size
    how = "texts of like length are packed, without padding" if packed else "each runs alone, at its own size"
    fused = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    report = replace(
        network.report,
        outputs=outputs,
        batching=f"up to {rows} rows; {how}" if rows else f"off; of a request's rows, {how}",
        notes=(
            *network.report.notes,
            *([f"rewritten for ONNX Runtime's CPU kernels: {fused}"] if fused else []),
        ),
    )
    if not is_text:
        report = replace(report, batching="requests are not merged, which on a CPU would only delay them")
    return replace(network, folder=folder, report=report, dynamic_batching=packed), runner
