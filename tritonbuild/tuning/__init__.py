"""Benchmarks a served model and searches for its fastest settings."""
