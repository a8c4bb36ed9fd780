"""Train a scikit-learn classifier and serve it with Triton, together with the packages that it needs.

wine_spec.py contains the code that runs in Triton, and features.py is a helper module that it imports. Their
dependencies are packed into a conda environment in the model repository. The first run downloads those packages.

    python examples/wine/main.py [OUTPUT_FOLDER]
"""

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

    with tempfile.TemporaryDirectory() as temp_dir:
        saved = Path(temp_dir, "classifier.joblib")
        joblib.dump(classifier, saved)
        # `files` copies the trained classifier into the repository, where `Wine.load` reads it.
        # `env="auto"` detects the packages that the spec imports, and packs them into an environment.
        repository = tb.build(Wine(), path, name="wine", examples=train[:2], files=[saved], env="auto")
    print(repository.report())

    with tb.serve(repository) as server:
        result = server.client().predict(test)

    # Triton returns the same probabilities as the classifier in this process.
    np.testing.assert_allclose(result["probabilities"], classifier.predict_proba(with_ratio(test)))
    correct = np.sum(result["cultivar"] == wine.target_names[wine.target[1::2]])
    print(f"\nTriton matches scikit-learn on all {len(test)} test wines, and classified {correct} correctly.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "models"))
