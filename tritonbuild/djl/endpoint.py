"""A SageMaker endpoint that runs DJL Serving."""

from tritonbuild.djl.client import Client, sagemaker_client
from tritonbuild.sagemaker.endpoint import BaseEndpoint


class Endpoint(BaseEndpoint):
    """From `DJLModel.deploy`, or by its name. Making one asks AWS nothing."""

    def client(self, *, timeout: float | None = 300.0) -> Client:
        output = self._serving().config.get("AsyncInferenceConfig", {}).get("OutputConfig")
        return sagemaker_client(self._aws, self.name, output, timeout)
