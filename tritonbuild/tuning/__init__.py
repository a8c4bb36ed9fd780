"""Measuring a served model, and searching for its best settings."""
