"""A scikit-learn model and its helper module, served by Triton from a packed conda environment."""

import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
from features import with_ratio
from sklearn.datasets import load_wine
from sklearn.ensemble import GradientBoostingClassifier
from wine_spec import Wine

import tritonbuild as tb


def main(path: Path) -> None:
    wine = load_wine()
    train, test = wine.data[::2], wine.data[1::2]
    classifier = GradientBoostingClassifier(n_estimators=30, random_state=0)
    classifier.fit(with_ratio(train), wine.target_names[wine.target[::2]])

    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "classifier.joblib")
        joblib.dump(classifier, saved)
        repository = tb.build(Wine(), path, name="wine", examples=train[:2], files=[saved], env="auto")
    print(repository.report())

    with tb.serve(repository) as server:
        answer = server.client().predict(test)
    np.testing.assert_allclose(answer["probabilities"], classifier.predict_proba(with_ratio(test)))
    right = np.sum(answer["cultivar"] == wine.target_names[wine.target[1::2]])
    print(f"\nTriton gives scikit-learn's answers for {len(test)} unseen wines, and {right} are right.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "models"))
