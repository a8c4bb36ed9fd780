"""Large models on DJL Serving, SageMaker's other server for them."""

from tritonbuild.djl.client import Client
from tritonbuild.djl.endpoint import Endpoint
from tritonbuild.djl.model import DJLModel

__all__ = ["Client", "DJLModel", "Endpoint"]
