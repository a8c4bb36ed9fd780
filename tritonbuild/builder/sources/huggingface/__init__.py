"""Builds Hugging Face models as ensembles that accept the task's raw input: text or images."""
