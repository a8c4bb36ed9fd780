"""A spec that runs different code after it is unpickled.

This module is packaged with the model, so it imports only NumPy.
"""

import numpy as np


def compile_function(text, **names):
    """Return the single function that `text` defines. The function can use `np` and the values in `names`."""
    defined = {}
    exec(text, {"np": np, **names}, defined)
    return defined.popitem()[1]


class ShippedSpec:
    """Runs the function in `text` in this process, and the function in `shipped` after it is unpickled."""

    def __init__(self, text, shipped):
        self.function = compile_function(text)
        self.shipped = shipped

    def __reduce__(self):
        return ShippedSpec, (self.shipped, self.shipped)

    def invoke(self, value, model):
        return self.function(value)
