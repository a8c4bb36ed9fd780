"""Triton's vLLM backend, whose answers a build cannot prove."""

import json
from dataclasses import replace

from tritonbuild._backends.common.parameters import CALLS_KEY
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import GenerationEngine, LanguageModel
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError
from tritonbuild.host.files import human_size
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import config as configs
from tritonbuild.repository.signature import Signature, TensorSpec

_LARGE = 6_000_000_000  # Bytes of weights: 3 billion parameters of 16 bits.
_DTYPES = {Precision.FP32: "auto", Precision.FP16: "float16"}  # By default the weights keep their type.
_SIGNATURE = Signature(
    (
        TensorSpec("text_input", "BYTES", (1,)),
        TensorSpec("stream", "BOOL", (1,), optional=True),
        TensorSpec("sampling_parameters", "BYTES", (1,), optional=True),
        TensorSpec("exclude_input_in_output", "BOOL", (1,), optional=True),
    ),
    (TensorSpec("text_output", "BYTES", (-1,)),),
)


class Vllm(GenerationEngine):
    name = "vllm"
    precisions = tuple(_DTYPES)
    other_precision = "For vLLM, take a model that is quantised already, and leave `precision` out."
    runs_here = False

    def reason(self, model: LanguageModel) -> str | None:
        if model.gpus > 1:
            return "for tensor parallelism"
        if model.on_gpu and model.size > _LARGE and not model.config.is_encoder_decoder:
            return f"for {human_size(model.size)} of weights on a GPU"
        return None

    def check(self, model: LanguageModel, serving: Serving) -> None:
        if model.config.is_encoder_decoder or serving.insists_on_cpu:
            raise BuildError(
                "vLLM, which tensor parallelism needs too, takes a decoder-only model and a GPU."
            )

    def fronts(self, serving: Serving) -> int:
        return 16  # vLLM takes new requests while it works.

    def complete(self, stream: Artifact, model: LanguageModel, job: Job) -> list[Artifact]:
        """The stream only passes requests on, and takes `tokenizers` from vLLM's image."""
        # The backend takes a Hub id or an absolute path, and no path within the repository.
        if model.on_hub:
            weights = {"model": model.on_hub[0], "revision": model.on_hub[1]}
            note = f"vLLM downloads {model.on_hub[0]} as it starts"
        else:
            weights = {"model": str(model.folder.resolve())}
            note = "the server needs the model's folder, at its path here"
        arguments = {**weights, "dtype": _DTYPES[self.precision(job)], "tensor_parallel_size": model.gpus}
        folder = job.workspace.folder / "vllm"
        folder.mkdir()
        (folder / "model.json").write_bytes(json.dumps(arguments, indent=2).encode() + b"\n")
        stream = stream.with_notes(note)
        called = replace(
            stream.proving(replay=False).reporting(
                artifact="arguments for Triton's vLLM backend", batching="by vLLM"
            ),
            name=f"{job.name}_vllm",
            # vLLM chooses its own devices.
            serving=replace(stream.serving, config="instance_group { count: 1 kind: KIND_MODEL }"),
            folder=folder,
            signature=_SIGNATURE,
            config=configs.parse('backend: "vllm" model_transaction_policy { decoupled: true }'),
        )
        stream.config.parameters[CALLS_KEY].string_value = called.name
        return [called, replace(stream, serving=replace(stream.serving, device="cpu", instances=1))]
