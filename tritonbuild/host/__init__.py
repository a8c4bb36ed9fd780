"""Utilities for the local machine: files, caches and package tools. Nothing here depends on Triton."""
