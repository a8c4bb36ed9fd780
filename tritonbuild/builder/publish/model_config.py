"""Writing a model's config from its artifact and the user's settings."""

from pathlib import Path
from typing import Any

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild._backends.onnxruntime import onnx_rules
from tritonbuild.builder.artifact import Artifact
from tritonbuild.errors import BuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import config_name, to_bytes
from tritonbuild.repository.signature import Signature, TensorSpec, to_wire

WARMUP_FOLDER = "warmup"

_KINDS = {
    "auto": ModelInstanceGroup.KIND_AUTO,
    "cpu": ModelInstanceGroup.KIND_CPU,
    "gpu": ModelInstanceGroup.KIND_GPU,
}


def generate_config(artifact: Artifact, folder: Path, versions: int) -> ModelConfig:
    """The config for a model with this many versions. Warm-up files go into `folder`."""
    serving = artifact.serving
    config = configs.parse("")
    config.MergeFrom(artifact.config)
    config.name = artifact.name
    configs.declare(artifact.signature, config)
    if versions > 1:  # By default Triton would load only the latest.
        config.version_policy.all.SetInParent()
    scheduled = configs.backend_of(config) != "ensemble"  # An ensemble leaves that to its steps.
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
    return config


def check_config(config: ModelConfig, artifact: Artifact, origin: str) -> None:
    """Refuse a config that contradicts what the build proved. `origin` says where the change came from."""
    signature = artifact.signature
    faults = []
    if configs.backend_of(config) != configs.backend_of(artifact.config):
        faults.append(f"the model needs the backend '{configs.backend_of(artifact.config)}'")
    if not signature.max_batch_size and config.max_batch_size > signature.config_batch_size:
        faults.append(f"it turns batching on, which is {artifact.report.batching}")
    elif not signature.max_batch_size and config.max_batch_size != signature.config_batch_size:
        faults.append(f"it changes max_batch_size, and batching is {artifact.report.batching}")
    if config.HasField("dynamic_batching") and not (config.max_batch_size and signature.max_batch_size):
        faults.append(f"dynamic_batching needs batching, which is {artifact.report.batching}")
    faults += artifact.config_faults(config)
    if not faults:
        # The signature stands for the graph, so the ONNX backend's rules hold a spec to its tensors too.
        rules = onnx_rules.faults(configs.to_dict(config), _as_graph(signature))
        faults += rules if configs.backend_of(config) != "ensemble" else ()
    if faults:
        raise BuildError(f"{origin} does not fit the model: {'; '.join(faults)}.")


def _as_graph(signature: Signature) -> onnx_rules.Graph:
    def tensors(specs: tuple[TensorSpec, ...]) -> dict[str, onnx_rules.GraphTensor]:
        return {spec.name: onnx_rules.GraphTensor(config_name(spec.dtype), spec.shape) for spec in specs}

    optional = tuple(spec for spec in signature.inputs if spec.optional)
    required = tuple(spec for spec in signature.inputs if not spec.optional)
    return onnx_rules.Graph(tensors(required), tensors(signature.outputs), tensors(optional))


def _add_warmup(config: ModelConfig, artifact: Artifact, folder: Path) -> None:
    """Warm up on a real row. Triton's own zeros and random values are often not valid input."""
    limit = artifact.signature.config_batch_size
    example = min(artifact.proof.examples, key=lambda case: sum(array.size for array in case.inputs.values()))
    warmup = config.model_warmup.add(name="example", batch_size=1)
    (folder / WARMUP_FOLDER).mkdir(exist_ok=True)
    for index, spec in enumerate(artifact.signature.inputs):
        array = to_wire(example.inputs[spec.name], spec, limit)
        row = array[0] if limit else array
        entry = warmup.inputs[spec.name]
        entry.data_type = config_name(spec.dtype)
        entry.dims.extend(row.shape)
        entry.input_data_file = f"input_{index}"
        (folder / WARMUP_FOLDER / entry.input_data_file).write_bytes(to_bytes(row))


def _merge(config: ModelConfig, extra: ModelConfig) -> None:
    """Lay the user's fields over ours. A list replaces ours, but a tensor merges into the one of its name."""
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
