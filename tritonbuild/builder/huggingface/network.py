"""The network in the middle of a task's ensemble, built as any other and then fitted to its machine."""

import contextlib
import logging
from dataclasses import replace
from pathlib import Path

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.huggingface.layout import Layout
from tritonbuild.builder.huggingface.task import Task
from tritonbuild.builder.huggingface.unpad import skip_padding
from tritonbuild.builder.onnx_graph import MODEL_FILE, GraphError
from tritonbuild.builder.onnx_runner import OnnxRunner
from tritonbuild.builder.options import Options, step_options
from tritonbuild.builder.proof.probes import Run
from tritonbuild.builder.single import build_single
from tritonbuild.errors import BuildError, ParityError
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
    }
    if is_text and options.uses_tensorrt:
        longest = task.before["max_length"]
        own["bounds"] = {_LENGTH: (1, min(_USUAL_LENGTH, longest), longest), **options.bounds}
    if options.format == "python" and options.env is None and options.target is not None:
        own["env"] = "auto"
    [network] = build_single(
        task.network, step_options(options, "network", own, True, True), workspace, stack
    )
    if configs.backend_of(network.config) != "onnxruntime":
        return replace(network, dynamic_batching=layout.on_gpu), network.source
    if not layout.on_gpu:
        network.config.parameters["intra_op_thread_count"].string_value = str(layout.threads)
        network = replace(network, dynamic_batching=False)
        if is_text:
            return _without_padding(network)
    return network, OnnxRunner(network.folder / MODEL_FILE)


def _without_padding(network: Artifact) -> tuple[Artifact, Run]:
    logger.info("Making the network skip padding")
    path = network.folder / MODEL_FILE
    skip_padding(path, {spec.name for spec in network.signature.outputs if spec.shape[1:2] == (-1,)})
    try:
        runner = OnnxRunner(path)
        network.judge.prove(runner, network.examples, network.probes)
    except (GraphError, ParityError) as error:
        raise BuildError(
            f"The network's answers depend on its padding, so it cannot be batched: {error}. Serve it in a spec."
        ) from error
    report = replace(
        network.report,
        batching=f"a request takes up to {network.signature.max_batch_size or 'any number of'} rows, each run at its "
        "own length; requests are not merged, since on a CPU that only delays them",
    )
    return replace(network, report=report), runner
