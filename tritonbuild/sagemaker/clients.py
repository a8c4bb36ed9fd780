"""Creates a `Client` for a model on a SageMaker endpoint."""

from functools import partial
from typing import Any

from tritonbuild.client.invocations import Invoker, invocations_client
from tritonbuild.client.sync import Client
from tritonbuild.errors import DeployError
from tritonbuild.repository.config import ModelConfig
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws, translated
from tritonbuild.sagemaker.invokers import Asynchronous, RealTime


def endpoint_client(
    aws: Aws,
    endpoint: str,
    endpoint_config: dict[str, Any],
    name: str,
    config: ModelConfig,
    target: str | None = None,
    prefix: str | None = None,
    timeout: float | None = 300.0,
) -> Client:
    """Create a client for a model on a real-time or asynchronous endpoint.

    On a multi-model endpoint, `target` is the model's archive. If `prefix` is given, the client uses the index
    under that S3 prefix to find the new archive after the model has been redeployed.
    """
    invoker: Invoker
    if "AsyncInferenceConfig" in endpoint_config:
        invoker = Asynchronous(aws, endpoint, name, endpoint_config["AsyncInferenceConfig"]["OutputConfig"])
    else:
        invoker = RealTime(
            aws, endpoint, name, target, partial(archive_of, aws, prefix, name) if prefix else None
        )
    return invocations_client(f"sagemaker://{endpoint}", name, config, lambda: invoker, timeout)


def archive_of(aws: Aws, prefix: str, name: str) -> str:
    """Return a model's TargetModel: the archive listed in the index, or NAME.tar.gz if there is no index."""
    if name.endswith(".tar.gz"):
        return name
    with translated(f"read the list of models at {prefix}"):
        index = storage.read_index(aws, prefix)
    if index and name not in index:
        raise DeployError(
            f"The multi-model endpoint has no model '{name}' in {prefix}. Choose one of: {', '.join(index)}."
        )
    return index[name]["archive"] if index else f"{name}.tar.gz"
