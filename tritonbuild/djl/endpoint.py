"""A SageMaker endpoint that runs DJL Serving."""

from tritonbuild.djl.client import Client, sagemaker_client
from tritonbuild.sagemaker.endpoint import BaseEndpoint


class Endpoint(BaseEndpoint):
    """A SageMaker endpoint that runs DJL Serving.

    `DJLModel.deploy` returns an `Endpoint`. You can also create one by name, in any process, to use an endpoint
    that already exists. Creating the object does not send a request to AWS.

    Args:
        name: The name of the endpoint.
        session: The `boto3.Session` that provides the credentials and the region. By default, a new session
            is created from your AWS configuration.

    Attributes:
        name: The name of the endpoint.
        checks: Always empty, because a DJL deployment does not compare outputs.

    Examples:
        >>> djl.DJLModel("distilbert/distilgpt2").deploy(role="SageMakerRole", instance_type="ml.g4dn.xlarge")
        Endpoint('tritonbuild-distilgpt2')
        >>> djl.Endpoint("tritonbuild-distilgpt2").status
        'InService'
    """

    def client(self, *, timeout: float | None = 300.0) -> Client:
        """Create a client for the model on this endpoint.

        Args:
            timeout: The default time limit for each request, in seconds. None means no limit.

        Returns:
            A DJL `Client` that sends its requests through SageMaker.

        Raises:
            DeployError: The endpoint does not exist, or an AWS request failed.

        Examples:
            >>> llm = djl.DJLModel("distilbert/distilgpt2")
            >>> endpoint = llm.deploy(role="SageMakerRole", instance_type="ml.g4dn.xlarge")
            >>> endpoint.client()
            Client('sagemaker://tritonbuild-distilgpt2')
        """
        output = self._serving().config.get("AsyncInferenceConfig", {}).get("OutputConfig")
        return sagemaker_client(self._aws, self.name, output, timeout)
