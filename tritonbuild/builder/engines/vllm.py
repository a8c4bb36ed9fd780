"""Text generation with Triton's vLLM backend. The build cannot run vLLM, so it does not check the outputs."""

import json
from dataclasses import replace
from typing import Any

from tritonbuild._backends.common.parameters import CALLS_KEY
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.base import GenerationEngine, LanguageModel
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving, check_whole
from tritonbuild.errors import BuildError
from tritonbuild.host.files import human_size
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import config as configs
from tritonbuild.repository.signature import Signature, TensorSpec

_LARGE = 6_000_000_000  # The size of the weights in bytes. This is 3 billion 16-bit parameters.
# The first release in which a model can cancel a call to another. Before it, vLLM keeps generating for a caller who
# has gone.
_FIRST_RELEASE = "25.04"
# The engine arguments that cannot be set, each with what to do instead.
_RESERVED = {
    "model": "The build sets it from the source model",
    "revision": "Add the revision to the source model, as in 'hf:org/name@revision'",
    "tensor_parallel_size": "Use `tb.build(tensor_parallel=...)` instead",
    "hf_token": "It would be stored in the repository. Set the environment variable HF_TOKEN instead",
}
_DTYPES = {Precision.FP32: "auto", Precision.FP16: "float16"}  # "auto" keeps the type of the weights.
_SIGNATURE = Signature(
    (
        TensorSpec("text_input", "BYTES", (1,)),
        TensorSpec("stream", "BOOL", (1,), optional=True),
        TensorSpec("sampling_parameters", "BYTES", (1,), optional=True),
        TensorSpec("exclude_input_in_output", "BOOL", (1,), optional=True),
        TensorSpec("return_finish_reason", "BOOL", (1,), optional=True),
        TensorSpec("return_num_output_tokens", "BOOL", (1,), optional=True),
    ),
    (
        TensorSpec("text_output", "BYTES", (-1,)),
        TensorSpec("finish_reason", "BYTES", (-1,), optional=True),
        TensorSpec("num_output_tokens", "UINT32", (-1,), optional=True),
    ),
)


class Vllm(GenerationEngine):
    name = "vllm"
    precisions = tuple(_DTYPES)
    precision_error = (
        "tritonbuild cannot quantize a model to INT8 for vLLM. Use a model that is already quantized, and remove "
        "the argument `precision`."
    )
    runs_here = False

    def reason(self, model: LanguageModel) -> str | None:
        if model.gpus > 1:
            return "because tensor parallelism requires it"
        if model.engine_args:
            return "because the engine arguments are for it"
        if model.on_gpu and model.size > _LARGE and not model.config.is_encoder_decoder:
            return f"because the model has {human_size(model.size)} of weights and runs on a GPU"
        return None

    def check(self, model: LanguageModel, serving: Serving) -> None:
        if model.config.is_encoder_decoder:
            cause = f"vLLM supports only decoder-only models, but '{model.config.model_type}' is an encoder-decoder"
            if model.gpus > 1:
                raise BuildError(
                    f"Tensor parallelism requires vLLM. {cause} architecture. Remove the argument "
                    "`tensor_parallel`, and let tritonbuild choose the engine."
                )
            raise BuildError(
                f"{cause} architecture. Remove the argument `{'engine_args' if model.engine_args else 'engine'}`."
            )
        serving.require_gpu("vLLM, which tensor parallelism requires," if model.gpus > 1 else "vLLM")
        if serving.target and not serving.target.is_assumed and serving.target.release < _FIRST_RELEASE:
            raise BuildError(
                f"vLLM requires Triton {_FIRST_RELEASE} or later, but the target is {serving.target.release}. Use "
                f'`tb.build(target="{_FIRST_RELEASE}")` or a later release.'
            )
        _engine_arguments(model)

    def context_length(self, model: LanguageModel, own: int) -> int:
        return _engine_arguments(model).get("max_model_len", own)

    def wrapper_instances(self, serving: Serving) -> int:
        return 16  # vLLM accepts new requests while it is still generating for others.

    def complete(self, stream: Artifact, model: LanguageModel, job: Job) -> list[Artifact]:
        """Add a vLLM model. The streaming model only forwards requests to it, and uses the image's `tokenizers`."""
        # The backend accepts a Hub id or an absolute path, but not a path relative to the repository.
        if model.on_hub:
            weights = {"model": model.on_hub[0], "revision": model.on_hub[1]}
            note = f"vLLM downloads {model.on_hub[0]} from the Hugging Face Hub when the server starts"
        else:
            weights = {"model": str(model.folder.resolve())}
            note = (
                "the weights are not copied into the repository, so the server needs the source model's folder at "
                "the same absolute path as on the build machine"
            )
        arguments = {**weights, "dtype": _DTYPES[self.precision(job)], "tensor_parallel_size": model.gpus}
        own = _engine_arguments(model)
        if arguments["dtype"] != "auto" and own.get("dtype", arguments["dtype"]) != arguments["dtype"]:
            raise BuildError(
                f"The argument `engine_args` sets 'dtype' to {own['dtype']!r}, but the argument `precision` is "
                "'fp16'. Remove one of the two."
            )
        arguments.update(own)
        folder = job.workspace.folder / "vllm"
        folder.mkdir()
        (folder / "model.json").write_bytes(json.dumps(arguments, indent=2).encode() + b"\n")
        stream = stream.with_notes(note)
        called = replace(
            stream.expecting(replay=False).reporting(
                artifact="arguments for Triton's vLLM backend", batching="handled by vLLM"
            ),
            name=f"{job.name}_vllm",
            # vLLM chooses its own devices.
            serving=replace(stream.serving, config="instance_group { count: 1 kind: KIND_MODEL }"),
            folder=folder,
            signature=_SIGNATURE,
            requires={"release": _FIRST_RELEASE},
            config=configs.parse('backend: "vllm" model_transaction_policy { decoupled: true }'),
        )
        stream.config.parameters[CALLS_KEY].string_value = called.name
        return [called, replace(stream, serving=replace(stream.serving, device="cpu", instances=1))]


def _engine_arguments(model: LanguageModel) -> dict[str, Any]:
    """Validate the user's arguments. vLLM's documentation spells them as flags, so hyphens are accepted."""
    arguments = {str(key).lstrip("-").replace("-", "_"): value for key, value in model.engine_args.items()}
    for key in arguments.keys() & _RESERVED.keys():
        raise BuildError(f"The argument `engine_args` cannot contain '{key}'. {_RESERVED[key]}.")
    if "max_model_len" in arguments:
        check_whole("The engine argument 'max_model_len'", arguments["max_model_len"], 2)
    try:
        json.dumps(arguments, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BuildError(f"The argument `engine_args` must contain only JSON values: {error}.") from error
    return dict(sorted(arguments.items()))
