"""Hugging Face models as ensembles that take what the task takes: text or images."""
