"""A helper module. It travels with the spec, because the spec imports it."""

import numpy as np


def with_ratio(measurements: np.ndarray) -> np.ndarray:
    """The 13 measurements of each wine, and its colour intensity over its hue."""
    return np.column_stack([measurements, measurements[:, 9] / measurements[:, 10]])
