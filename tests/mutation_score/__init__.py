"""Measures how many injected faults the build rejects. Run it with `scripts/mutation-score`.

This file must not import anything, because it is packaged with every spec that is built.
"""
