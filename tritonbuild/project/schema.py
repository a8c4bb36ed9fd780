"""The JSON Schema of tritonbuild.toml. It validates the file, and the reference page is generated from it."""

from typing import Any, TypeAlias

from tritonbuild.parity.precision import AUTO, Precision
from tritonbuild.repository.reader import MODEL_NAME

Schema: TypeAlias = dict[str, Any]


def _key(kinds: str, description: str, example: Any, **rules: Any) -> Schema:
    types = kinds.split()
    return {"description": description, "type": types if types[1:] else kinds, **rules, "examples": [example]}


def _text(description: str, example: str, **rules: Any) -> Schema:
    return _key("string", description, example, minLength=1, **rules)


def _choice(description: str, *values: str) -> Schema:
    return _key("string", description, values[0], enum=list(values))


def _whole(description: str, example: int, minimum: int = 1) -> Schema:
    return _key("integer", description, example, minimum=minimum)


def _texts(description: str, *example: str) -> Schema:
    return _key("array", description, list(example), items=_TEXT)


def _pairs(description: str, example: dict[str, str]) -> Schema:
    return _key("object", description, example, additionalProperties={"type": "string"})


def _table(keys: dict[str, Schema], **rules: Any) -> Schema:
    return {"type": "object", "properties": keys, "additionalProperties": False, **rules}


def _numbers(kind: str, fewest: int, most: int) -> Schema:
    return {"items": {"type": kind}, "minItems": fewest, "maxItems": most}


def _by_axis(value: Schema) -> Schema:
    axis = {"pattern": r"^-?\d+$", "description": "the number of an axis"}
    return {"type": ["array", "object"], "propertyNames": axis, "additionalProperties": value}


_TEXT = {"type": "string", "minLength": 1}
_TENSORS = {"items": _TEXT, "additionalProperties": _TEXT}
_NAME = {
    "pattern": f"^{MODEL_NAME}$",
    "description": "a name of up to 128 letters, digits, '_', '-' and '.' that does not start with '-' or '.'",
}
_DEVICE = _key(
    "string array",
    'Where Triton runs the model: "auto", "cpu", "gpu" or a list of GPU ids.',
    "cpu",
    items={"type": "integer", "minimum": 0},
    **{"if": {"type": "string"}, "then": {"enum": ["auto", "cpu", "gpu"]}},
)
LIMITS = {
    name: _key("number", description, example, minimum=0)
    for name, description, example in (
        ("rtol", "The relative tolerance of the parity check.", 0.001),
        ("atol", "The absolute tolerance of the parity check.", 0.001),
        ("relative_error", "The maximum relative error of an FP16 or INT8 model.", 0.05),
        ("cosine", "The minimum mean cosine similarity of an FP16 or INT8 model.", 0.99),
        ("top1", "The minimum fraction of rows that keep their top class.", 0.98),
        ("ranking", "The minimum fraction of nearest neighbors that stay the same.", 0.97),
    )
}

# The arguments of `build` that a step of a pipeline can have too.
_STEP_OPTIONS = {
    "dynamic": _key(
        "object",
        "Additional axes that can have any size, by input name, with or without labels.",
        {"ids": {"1": "seq"}},
        additionalProperties={**_by_axis(_TEXT), "items": {"type": "integer"}},
    ),
    "format": _choice("The format in which a network is served.", "onnx", "tensorrt", "python"),
    "precision": _choice(
        "The precision of the weights and of the computation.", *(own.value for own in Precision), AUTO
    ),
    "device": _DEVICE,
    "instances": _key(
        "integer array",
        "The number of copies that Triton runs, or a list of groups that each have a count and a device.",
        2,
        minimum=1,
        items=_table({"count": _whole("The number of copies.", 2), "device": _DEVICE}),
    ),
    "max_batch_size": _whole("The maximum number of rows in one batch. 0 turns batching off.", 64, 0),
    "env": _key(
        "string array boolean",
        'The environment to pack with Python code: "auto", false, a list of pip requirements, or a path.',
        "requirements.txt",
        items=_TEXT,
    ),
    "files": _key(
        "string array object",
        "Files and folders to copy into the model. A table maps each location in the model to a path.",
        ["data/vocab.txt"],
        **_TENSORS,
    ),
    "config": _key(
        "object string",
        "Additional fields for config.pbtxt, as a table, as pbtxt text, or as the path of a file with that text.",
        {"response_cache": {"enable": True}},
    ),
    "tolerance": _key(
        "object",
        "How far the outputs may differ from the source model's: one table of limits, or one for each output.",
        {"rtol": 0.001},
        properties=LIMITS,
        additionalProperties=_table(LIMITS),
    ),
    "ranges": _key(
        "object",
        "The minimum and maximum value of each input.",
        {"pixels": [0, 1]},
        additionalProperties={"type": "array", **_numbers("number", 2, 2)},
    ),
    "accelerator": _choice("Makes ONNX Runtime compile the model with TensorRT when it loads.", "tensorrt"),
    "bounds": _key(
        "object",
        "For TensorRT, the minimum, the optimal size if you want one, and the maximum of each dynamic axis.",
        {"seq": [1, 512]},
        additionalProperties={
            **_by_axis({"type": "array", **_numbers("integer", 2, 3)}),
            **_numbers("integer", 2, 3),
        },
    ),
    "warmup": _key("boolean", "Whether Triton runs an example before it reports the model as ready.", False),
}
# The keys that can be set for one model, or at the top of the file for all of them.
OPTIONS = {
    "examples": _key(
        "string array object",
        "Example inputs: a file, `file.py:name`, or a list of those or of values.",
        ["data/rows.csv"],
    ),
    "version": _whole("The version number to write. By default, the latest version is replaced.", 2),
    "target": _text("The Triton release or the container image that will serve the model.", "25.09"),
    **_STEP_OPTIONS,
    "task": _text("The task of a Hugging Face model. By default, it is detected.", "embedding"),
    "machine": _key(
        "integer string",
        "The CPU cores or the instance type that will serve a Hugging Face model.",
        "ml.c6i.2xlarge",
        minimum=1,
    ),
    "engine": _choice("The engine of a text generation model.", "ctranslate2", "transformers", "vllm"),
    "tensor_parallel": _whole("The number of GPUs that a text generation model is split across.", 2),
    "engine_args": _key("object", "Arguments for vLLM's engine.", {"max_model_len": 4096}),
    "load_check": _key("boolean", "Whether the build loads the model in Triton and checks it.", False),
    "depends_on": _texts("Other files and folders whose changes require a rebuild.", "checkpoints/best"),
}
STEP = {
    "source": _text("A model's file, `file.py:object`, or the name of another model.", "clean.py:clean"),
    "name": _text("The name by which other steps refer to this one.", "clean"),
    "inputs": _key(
        "string array object",
        "The tensors that the step receives, or a table of them by the step's input names.",
        {"text": "clean.output"},
        **_TENSORS,
    ),
    **_STEP_OPTIONS,
}
MODEL = {
    "source": _text(
        "A model's file or folder, `file.py:object`, `hf:org/name@revision`, or an MLflow URI.", "ranker.onnx"
    ),
    "steps": _key(
        "array",
        "The steps of a pipeline, in place of a source. Each is a source, another model's name, or a table.",
        ["clean.py:clean", "embed"],
        minItems=1,
        items=_table(STEP, type=["string", "object"], required=["source"]),
    ),
    "outputs": _key(
        "string array object",
        "The tensors that a pipeline returns, or a table of them by output name.",
        {"scores": "rank.output"},
        **_TENSORS,
    ),
    **OPTIONS,
}

DEPLOYMENT = {
    "to": _choice("The platform.", "sagemaker", "kubernetes"),
    "models": _texts("The models to deploy. On SageMaker, the first is the one that answers.", "ranker"),
    "image": _text(
        "The container image. On SageMaker, it can also be a Triton release.", "example.com/ranker:1"
    ),
    "environment": _pairs("Environment variables for the container.", {"LOG_LEVEL": "info"}),
    "startup_timeout": _whole("The seconds that the container may take to become healthy.", 900),
    "replay": _key("boolean", "Whether to check the new version with the build's examples.", False),
}
PLATFORMS = {
    "sagemaker": {
        "endpoint_name": _text("The endpoint's name. The default is the name of the table.", "ranker"),
        "role": _text("The name or ARN of the IAM role that the endpoint runs as.", "SageMakerRole"),
        "instance_type": _text("The instance type.", "ml.c6i.xlarge"),
        "instance_count": _whole("The number of instances.", 2),
        "autoscaling": _key(
            "object",
            "The fewest and the most instances, and the target load for each.",
            {"min": 1, "max": 4, "target": 600},
            properties={"min": {"type": "integer"}, "max": {"type": "integer"}, "target": {"type": "number"}},
            additionalProperties=False,
            required=["min", "max", "target"],
        ),
        "region": _text("The AWS region.", "us-west-2"),
        "profile": _text("The AWS profile to take credentials from.", "production"),
        "bucket": _text("The S3 bucket to upload to.", "my-models"),
        "prefix": _text("The key prefix in the S3 bucket.", "search"),
        "image_config": _key(
            "object", "SageMaker's ImageConfig, for a private registry.", {"RepositoryAccessMode": "Vpc"}
        ),
        "inference_ami": _text("SageMaker's InferenceAmiVersion.", "al2-ami-sagemaker-inference-gpu-2"),
        "volume_size": _whole("The size of each instance's storage volume in GB.", 64),
        "download_timeout": _whole("The seconds that SageMaker may take to download the model.", 900),
        "subnets": _texts("The VPC subnets to run the endpoint in.", "subnet-0123abcd"),
        "security_groups": _texts("The VPC security groups of the endpoint.", "sg-0123abcd"),
        "network_isolation": _key("boolean", "Whether to block network calls from the container.", True),
        "kms_key": _text("The KMS key that encrypts the data written to S3.", "alias/models"),
        "volume_kms_key": _text("The KMS key that encrypts the storage volumes.", "alias/volumes"),
        "tags": _pairs("Tags for the AWS resources that are created.", {"team": "search"}),
        "data_capture": _whole("The percentage of requests and responses to save to S3.", 10, 0),
        "asynchronous": _key("boolean", "Whether the endpoint is asynchronous.", True),
        "multi_model": _key("boolean", "Whether the endpoint has one archive for each model.", True),
    },
    "kubernetes": {
        "deployment_name": _text("The deployment's name. The default is the name of the table.", "ranker"),
        "namespace": _text("The namespace.", "search"),
        "context": _text("The context in the kubeconfig.", "production"),
        "kubeconfig": _text("The path of the kubeconfig.", "deploy/kubeconfig"),
        "replicas": _whole("The number of pods, or the autoscaler's minimum.", 2),
        "max_replicas": _whole("Adds an autoscaler with this maximum.", 8),
        "queue_ms": _whole("The autoscaler's target for the time in the queue, in milliseconds.", 50),
        "disruption_budget": _key("boolean", "Whether maintenance may evict only one pod at a time.", True),
        "cpu": _key("string number", "The CPU request.", "500m"),
        "memory": _text("The memory request and limit.", "4Gi"),
        "gpus": _whole("The GPUs for each pod.", 1, 0),
        "shm_size": _text("The limit for shared memory.", "2Gi"),
        "node_selector": _pairs("The labels that a node must have.", {"pool": "inference"}),
        "args": _texts("Arguments for tritonserver.", "--log-verbose=1"),
        "signing_secret": _text("The name of the Secret that holds the signing key.", "signing"),
        "api_key_secret": _text("The name of the Secret that holds the API key.", "gateway"),
        "no_auth": _key("boolean", "Whether to serve without an API key.", True),
        "env_secrets": _texts("The names of Secrets to set environment variables from.", "tokens"),
        "pull_secrets": _texts("The names of Secrets with credentials for the registry.", "registry"),
    },
}

_DEPLOYMENT = {
    "type": "object",
    "properties": {"to": DEPLOYMENT["to"]},
    "required": ["to"],
    "allOf": [
        {"if": {"properties": {"to": {"const": to}}, "required": ["to"]}, "then": _table(DEPLOYMENT | keys)}
        for to, keys in PLATFORMS.items()
    ],
}
TOP = {
    "repository": _text('The folder of the model repository. The default is "models".', "build/models"),
    "models": _key(
        "object",
        "The models and pipelines, each in a table with its name.",
        {"ranker": {"source": "ranker.onnx"}},
        minProperties=1,
        propertyNames=_NAME,
        additionalProperties=_table(
            MODEL,
            oneOf=[{"required": ["source"]}, {"required": ["steps"]}],
            dependencies={"outputs": ["steps"]},
        ),
    ),
    "deployments": _key(
        "object",
        "The deployments, each in a table with its name.",
        {"production": {"to": "kubernetes"}},
        propertyNames=_NAME,
        additionalProperties=_DEPLOYMENT,
    ),
}
SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "tritonbuild.toml",
    **_table(TOP | OPTIONS, required=["models"]),
}
