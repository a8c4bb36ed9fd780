"""Building Python code as a signed model for Triton's Python backend."""
