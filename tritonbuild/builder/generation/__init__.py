"""Hugging Face models that generate text."""
