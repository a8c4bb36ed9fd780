"""Builds a model: exports the source model, checks the result, stages it and moves it into the repository."""
