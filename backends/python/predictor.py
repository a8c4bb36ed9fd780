"""The spec that runs a scikit-learn, XGBoost or LightGBM model in its own library."""

from __future__ import annotations

from typing import Any

import numpy as np

from .frames import is_frame


class Predictor:
    """Calls a fitted model's `predict`, and `predict_proba` if `outputs` includes "probabilities".

    `names` are the names of the columns that the model was trained on, or None if it was trained on an array.
    """

    def __init__(self, estimator: Any, names: list[str] | None, outputs: tuple[str, ...]) -> None:
        self.estimator, self.names, self.outputs = estimator, names, outputs

    def features(self, rows: Any) -> Any:
        """Return the rows in the form that the model was trained on."""
        if is_frame(rows):
            return rows if self.names else rows.to_numpy()
        if self.names is None:
            return rows
        import pandas as pd

        return pd.DataFrame(rows, columns=self.names)

    def invoke(self, rows: Any, model: None = None) -> dict[str, Any]:
        features = self.features(rows)
        if type(self.estimator).__module__ == "xgboost.core":  # A Booster.
            import xgboost

            features = xgboost.DMatrix(features, enable_categorical=True)
        methods = ["predict_proba" if name == "probabilities" else "predict" for name in self.outputs]
        results = [np.asarray(getattr(self.estimator, method)(features)) for method in methods]
        return dict(zip(self.outputs, results))
