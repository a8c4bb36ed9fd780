"""Feature engineering that both training and serving use.

tritonbuild copies this module into the model repository automatically, because wine_spec.py imports it.
"""

import numpy as np


def with_ratio(measurements: np.ndarray) -> np.ndarray:
    """Append one feature to the 13 measurements of each wine: its color intensity divided by its hue."""
    return np.column_stack([measurements, measurements[:, 9] / measurements[:, 10]])
