"""Generating a model's config from its artifact and the user's settings."""

from pathlib import Path
from typing import Any

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild._backends.onnxruntime import onnx_rules
from tritonbuild.builder.artifact import Artifact
from tritonbuild.errors import BuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import config_name, to_bytes
from tritonbuild.repository.queues import bound_queue, merges_requests, queue_policy
from tritonbuild.repository.signature import Signature, TensorSpec, to_wire

WARMUP_FOLDER = "warmup"
_EXAMPLE = "example"

_KINDS = {
    "auto": ModelInstanceGroup.KIND_AUTO,
    "cpu": ModelInstanceGroup.KIND_CPU,
    "gpu": ModelInstanceGroup.KIND_GPU,
}


def generate_config(artifact: Artifact, folder: Path, versions: int) -> ModelConfig:
    """Return the config for a model that has `versions` versions, and write its warmup files into `folder`."""
    serving = artifact.serving
    config = configs.parse("")
    config.MergeFrom(artifact.config)
    config.name = artifact.name
    configs.declare(artifact.signature, config)
    if versions > 1:  # By default Triton would load only the latest version.
        config.version_policy.all.SetInParent()
    scheduled = configs.backend_of(config) != "ensemble"  # An ensemble's steps do their own scheduling.
    if scheduled and artifact.signature.max_batch_size and artifact.dynamic_batching:
        config.dynamic_batching.SetInParent()
    for group in serving.groups if scheduled else ():
        if isinstance(group.device, str):
            config.instance_group.add(count=group.count, kind=_KINDS[group.device])
        else:
            config.instance_group.add(count=group.count, kind=ModelInstanceGroup.KIND_GPU, gpus=group.device)
    if serving.warmup is not False and not serving.extra_config.model_warmup:
        _add_warmup(config, artifact, folder)
    _merge(config, serving.extra_config)
    _add_queue_policy(config, serving.queue)
    return config


def check_config(config: ModelConfig, artifact: Artifact, origin: str, fix: str) -> None:
    """Raise an error if the config contradicts what the build has verified about the model.

    The error message starts with `origin`, which names the source of the config, and ends with `fix`.
    """
    signature = artifact.signature
    backend, required = configs.backend_of(config), configs.backend_of(artifact.config)
    batching = f"(batching: {artifact.report.batching})"
    problems = []
    if backend != required:
        problems.append(f"it selects the backend '{backend}', but the model requires '{required}'")
    if not signature.max_batch_size and config.max_batch_size > signature.config_batch_size:
        problems.append(
            f"it turns batching on with `max_batch_size: {config.max_batch_size}`, but the model was built "
            f"without batching {batching}"
        )
    elif not signature.max_batch_size and config.max_batch_size != signature.config_batch_size:
        problems.append(
            f"it sets `max_batch_size: {config.max_batch_size}`, but the model requires "
            f"`max_batch_size: {signature.config_batch_size}` {batching}"
        )
    asks_to_batch = artifact.serving.extra_config.HasField("dynamic_batching") or not _only_queues(config)
    if asks_to_batch and not (config.max_batch_size and signature.max_batch_size):
        reason = (
            "it sets `max_batch_size: 0`"
            if signature.max_batch_size
            else f"it is off for this model {batching}"
        )
        problems.append(f"the field `dynamic_batching` requires batching, but {reason}")
    problems += artifact.config_errors(config)
    if backend == "python" and config.sequence_batching.state:
        problems.append(
            "it sets `sequence_batching.state`, which Triton's Python backend does not support. In a spec, declare the "
            "argument `sequence` and use `sequence.state`"
        )
    elif config.sequence_batching.state and not artifact.expectation.sequences:
        problems.append(
            "it sets `sequence_batching.state`, but the model was not checked with that state. This requires the ONNX "
            "format, and the state in `tb.build(config=...)`"
        )
    if artifact.config.HasField("sequence_batching") and not config.HasField("sequence_batching"):
        problems.append("it has no `sequence_batching`, but the model keeps state between requests")
    if not problems and backend != "ensemble":
        problems += _tensor_problems(config, artifact)
    if problems:
        raise BuildError(
            f"{origin} is not compatible with model '{artifact.name}': {'; '.join(problems)}. {fix}"
        )


def _tensor_problems(config: ModelConfig, artifact: Artifact) -> list[str]:
    """Treat the signature as a graph, so that the ONNX backend's rules for tensors also check a Python model."""
    fields, is_python = configs.to_dict(config), configs.backend_of(config) == "python"
    if is_python or artifact.expectation.sequences:  # The signature lacks the inputs that Triton generates.
        fields.pop("sequence_batching", None)
    faults = onnx_rules.located_faults(fields, _as_graph(artifact.signature), ())
    return [str(fault) for fault in faults if not (is_python and fault.code == "optional-with-batching")]


def _only_queues(config: ModelConfig) -> bool:
    """Whether the config has no dynamic batcher, or one that is there only for its queue policy."""
    has_policy = queue_policy(config) is not None
    return not config.HasField("dynamic_batching") or (has_policy and not merges_requests(config))


def _add_queue_policy(config: ModelConfig, asked: Any) -> None:
    """Bound the queue. `asked` is the user's own policy, and an empty one, as in `max_queue_size: 0`, means none."""
    # vLLM takes every request at once, and has a queue of its own.
    if configs.backend_of(config) == "vllm" or (asked is not None and not asked.ListFields()):
        return
    bound_queue(config)
    if asked is not None and config.HasField("dynamic_batching"):
        config.dynamic_batching.default_queue_policy.MergeFrom(asked)


def _as_graph(signature: Signature) -> onnx_rules.Graph:
    def tensors(specs: tuple[TensorSpec, ...]) -> dict[str, onnx_rules.GraphTensor]:
        return {spec.name: onnx_rules.GraphTensor(config_name(spec.dtype), spec.shape) for spec in specs}

    optional = tuple(spec for spec in signature.inputs if spec.optional)
    required = tuple(spec for spec in signature.inputs if not spec.optional)
    return onnx_rules.Graph(tensors(required), tensors(signature.outputs), tensors(optional))


def _add_warmup(config: ModelConfig, artifact: Artifact, folder: Path) -> None:
    """Add a warmup request from a real example. The zeros or random values that Triton can send are often invalid."""
    limit = artifact.signature.config_batch_size
    example = min(
        artifact.expectation.examples, key=lambda case: sum(array.size for array in case.inputs.values())
    )
    (folder / WARMUP_FOLDER).mkdir(exist_ok=True)
    for name, inputs in (artifact.warmups or {_EXAMPLE: example.inputs}).items():
        warmup = config.model_warmup.add(name=name, batch_size=1)
        for index, spec in enumerate(artifact.signature.inputs):
            if spec.name not in inputs:
                continue
            array = to_wire(inputs[spec.name], spec, limit)
            row = array[0] if limit else array
            if limit and name != _EXAMPLE:  # Triton repeats the row.
                warmup.batch_size = len(array)
            entry = warmup.inputs[spec.name]
            entry.data_type = config_name(spec.dtype)
            entry.dims.extend(row.shape)
            entry.input_data_file = f"{'input' if name == _EXAMPLE else name}_{index}"
            (folder / WARMUP_FOLDER / entry.input_data_file).write_bytes(to_bytes(row))


def _merge(config: ModelConfig, extra: ModelConfig) -> None:
    """Override the generated fields with the user's fields.

    A list replaces the generated list, except that each input and output is merged into the tensor with the
    same name.
    """
    for field, value in extra.ListFields():
        if field.name in ("input", "output"):
            for tensor in value:
                _merge_tensor(getattr(config, field.name), tensor)
        elif field.message_type is None and not hasattr(value, "extend"):
            setattr(config, field.name, value)
        else:
            if hasattr(value, "extend") or field.name == "version_policy":
                config.ClearField(field.name)
            getattr(config, field.name).MergeFrom(value)
            if hasattr(value, "SetInParent"):
                getattr(config, field.name).SetInParent()


def _merge_tensor(tensors: Any, extra: Any) -> None:
    own = next((tensor for tensor in tensors if tensor.name == extra.name), None) or tensors.add()
    if extra.dims:
        own.ClearField("dims")
    if extra.HasField("reshape"):
        own.ClearField("reshape")
    own.MergeFrom(extra)
