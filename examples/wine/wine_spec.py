"""The inference spec for the wine classifier. This is the code that runs in Triton."""

from typing import Any

import joblib
import numpy as np
from features import with_ratio

import tritonbuild as tb


class Wine(tb.InferenceSpec):
    """Predict the cultivar (grape variety) of each wine from its chemical measurements."""

    def load(self, model_dir: str) -> Any:
        """Load the classifier once, when Triton loads the model. The result is passed to `invoke`."""
        return joblib.load(f"{model_dir}/classifier.joblib")

    def preprocess(self, measurements: np.ndarray) -> np.ndarray:
        """Compute the same features that the classifier was trained on."""
        return with_ratio(measurements)

    def invoke(self, features: np.ndarray, classifier: Any) -> dict[str, np.ndarray]:
        """Classify a batch of wines. Each key of the result becomes an output of the model."""
        return {"cultivar": classifier.predict(features), "probabilities": classifier.predict_proba(features)}
