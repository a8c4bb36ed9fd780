"""The conda environment that a Python model brings to its server."""
