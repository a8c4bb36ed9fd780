"""Package, deploy and call large models with DJL Serving, SageMaker's server for large model inference."""

from tritonbuild.djl.client import Client
from tritonbuild.djl.endpoint import Endpoint
from tritonbuild.djl.model import DJLModel

__all__ = ["Client", "DJLModel", "Endpoint"]
