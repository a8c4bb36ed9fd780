"""A DJL Serving handler that uses the same text generation code as the Triton model."""
