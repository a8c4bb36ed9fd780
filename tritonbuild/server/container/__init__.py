"""The container runtime, which runs a Triton image with Docker."""
