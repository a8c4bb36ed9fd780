"""Write Kubernetes manifests for a model repository's image, deploy it, and call it."""

from tritonbuild.kubernetes.api import deploy, manifests
from tritonbuild.kubernetes.deployment import Deployment

__all__ = ["Deployment", "deploy", "manifests"]
