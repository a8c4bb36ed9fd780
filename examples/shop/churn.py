"""Predicts whether a customer leaves. The data is synthetic."""

from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

HERE = Path(__file__).parent
REGULARIZATION = 1.0


def model() -> Pipeline:
    """Training takes a moment, so it happens in the build. A real project would name a saved model instead."""
    customers, outcomes = pd.read_csv(HERE / "customers.csv"), pd.read_csv(HERE / "outcomes.csv")
    columns = make_column_transformer(
        (OneHotEncoder(), ["plan"]), (StandardScaler(), ["months", "spend", "tickets"])
    )
    return make_pipeline(columns, LogisticRegression(C=1 / REGULARIZATION)).fit(
        customers, outcomes["outcome"]
    )
