"""Baselines: the servers that users would set up by hand for a Hugging Face model, without tritonbuild."""
