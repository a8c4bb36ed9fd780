"""A handler for DJL Serving, over the same generation code as the Triton model."""
