"""Builds a container image that holds a repository's models."""
