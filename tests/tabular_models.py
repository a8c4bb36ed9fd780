"""A table of customers with text, categories and missing values, and a pipeline that reads it."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def customers(count=300, seed=0):
    """Return the rows, and whether each customer stays or leaves."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "yearly income": random.lognormal(10, 1, count),
            "age": random.integers(18, 90, count),
            "plan": random.choice(["basic", "plus", "première"], count),
            "zip": random.choice(["01234", "02134", "94110"], count),
            "cars": random.integers(0, 4, count),
            "is_member": random.random(count) < 0.5,
        }
    )
    score = (
        frame["age"] / 40 - (frame["plan"] == "plus") + (frame["zip"] == "01234") + random.normal(size=count)
    )
    frame.loc[3::7, "yearly income"] = np.nan
    frame.loc[4::9, "plan"] = np.nan
    return frame, np.where(score > 1.3, "stays", "leaves")


def with_categories(frame):
    return frame.astype({"plan": "category", "zip": "category"})


def pipeline(estimator):
    """The encoder of "cars" rejects unknown categories, and "is_member" has no imputer."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer(
        (numbers, ["yearly income", "age"]),
        (texts, ["plan", "zip"]),
        (OneHotEncoder(), ["cars"]),
        remainder="passthrough",
        sparse_threshold=0,
    )
    return make_pipeline(columns, estimator)


def assert_same_classes(served, model, rows):
    assert list(served) == ["label", "probabilities"]
    assert served["label"].tolist() == model.predict(rows).tolist()
    np.testing.assert_allclose(served["probabilities"], model.predict_proba(rows), rtol=0, atol=1e-5)


def uses_onnx(repository, name="model"):
    folders = [repository / name, repository / f"{name}_graph"]
    return any(folder.joinpath("1", "model.onnx").is_file() for folder in folders)
