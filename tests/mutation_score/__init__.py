"""Measures how many faulty exports the build refuses. Run it with `scripts/mutation-score`.

This file imports nothing, because it travels with every spec that is built.
"""
