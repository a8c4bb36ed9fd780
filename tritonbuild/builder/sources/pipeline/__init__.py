"""Builds several steps as one Triton ensemble."""
