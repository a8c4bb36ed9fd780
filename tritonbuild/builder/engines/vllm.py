"""The model for Triton's vLLM backend, whose answers a build cannot prove."""

import json
from dataclasses import replace
from pathlib import Path

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.errors import BuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.signature import Signature, TensorSpec

_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_SIGNATURE = Signature(
    (
        TensorSpec("text_input", "BYTES", (1,)),
        TensorSpec("stream", "BOOL", (1,), optional=True),
        TensorSpec("sampling_parameters", "BYTES", (1,), optional=True),
        TensorSpec("exclude_input_in_output", "BOOL", (1,), optional=True),
    ),
    (TensorSpec("text_output", "BYTES", (-1,)),),
)


def vllm_model(like: Artifact, snapshot: Snapshot, name: str, precision: str, folder: Path) -> Artifact:
    """`like` gives it its report and its options. With "fp32" the weights keep the type that they have."""
    if precision not in _TYPES:
        raise BuildError("For vLLM, take a model that is quantised already, and leave `precision` out.")
    options = like.options
    folder.mkdir(parents=True)
    # The backend takes a Hub id or an absolute path, and no path within the repository.
    hub_id, _, revision = snapshot.description.removeprefix("hf:").partition("@")
    if snapshot.description.startswith("hf:"):
        weights, note = {"model": hub_id, "revision": revision}, f"vLLM downloads {hub_id} as it starts"
    else:
        weights, note = (
            {"model": str(snapshot.folder.resolve())},
            "the server needs the model's folder, at its path here",
        )
    arguments = {
        **weights,
        "dtype": "auto" if precision == "fp32" else _TYPES[precision],
        "tensor_parallel_size": options.tensor_parallel or 1,
    }
    (folder / "model.json").write_bytes(json.dumps(arguments, indent=2).encode() + b"\n")
    # vLLM places itself on the GPUs.
    placed = "instance_group { count: 1 kind: KIND_MODEL }"
    return replace(
        like,
        options=replace(options, name=name, config=placed),
        folder=folder,
        signature=_SIGNATURE,
        config=configs.parse('backend: "vllm" model_transaction_policy { decoupled: true }'),
        report=replace(
            like.report, artifact="arguments for Triton's vLLM backend", batching="by vLLM", notes=(note,)
        ),
    )
