"""The code that runs in Triton."""

from typing import Any

import joblib
import numpy as np
from features import with_ratio

import tritonbuild as tb


class Wine(tb.InferenceSpec):
    def load(self, model_dir: str) -> Any:
        return joblib.load(f"{model_dir}/classifier.joblib")

    def preprocess(self, measurements: np.ndarray) -> np.ndarray:
        return with_ratio(measurements)

    def invoke(self, features: np.ndarray, classifier: Any) -> dict[str, np.ndarray]:
        return {"cultivar": classifier.predict(features), "probabilities": classifier.predict_proba(features)}
