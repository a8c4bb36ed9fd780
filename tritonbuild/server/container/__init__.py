"""The container runtime: Triton in an image, through a Docker engine."""
