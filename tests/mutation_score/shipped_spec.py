"""A spec that becomes another when it is unpickled. It travels with the model, so it imports only NumPy."""

import numpy as np


def compile_function(text, **names):
    """The one function that `text` defines. It can use `np` and `names`."""
    defined = {}
    exec(text, {"np": np, **names}, defined)
    return defined.popitem()[1]


class ShippedSpec:
    """Runs the function in `text` here, and the one in `shipped` wherever its pickle is loaded."""

    def __init__(self, text, shipped):
        self.function = compile_function(text)
        self.shipped = shipped

    def __reduce__(self):
        return ShippedSpec, (self.shipped, self.shipped)

    def invoke(self, value, model):
        return self.function(value)
