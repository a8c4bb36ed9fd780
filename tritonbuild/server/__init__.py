"""Runs Triton on a model repository, either as a local process (embedded) or in a container."""
