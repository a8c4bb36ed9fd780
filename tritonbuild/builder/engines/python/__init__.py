"""Builds Python code into a signed model for Triton's Python backend."""
