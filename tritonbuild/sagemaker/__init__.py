"""Package a model repository for Amazon SageMaker, deploy it, and call the endpoint."""

from tritonbuild.sagemaker.api import deploy, register
from tritonbuild.sagemaker.endpoint import Endpoint
from tritonbuild.sagemaker.packaging import Package, package
from tritonbuild.sagemaker.plan import Plan
from tritonbuild.sagemaker.settings import Autoscaling

__all__ = ["Autoscaling", "Endpoint", "Package", "Plan", "deploy", "package", "register"]
