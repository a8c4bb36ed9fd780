"""Tabular models in real Triton, compared with their own libraries on every row."""

import json
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import pytest
import requests
import xgboost
from naming import any_names, naming
from sklearn import datasets
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from support import build, cli_in_process, statuses
from tabular_models import assert_same_classes, customers, pipeline, uses_onnx, with_categories

import tritonbuild as tb

CANCER = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
WINE = datasets.load_wine(return_X_y=True, as_frame=True)
IRIS = datasets.load_iris(return_X_y=True)
DIGITS = datasets.load_digits(return_X_y=True)
DIABETES = datasets.load_diabetes(return_X_y=True)
FRAME, OUTCOMES = customers()
STAYS = (OUTCOMES == "stays").astype(int)
REVIEWS = ["a great film", "a dull film", "great acting", "dull and slow"], ["good", "bad", "good", "bad"]


def lgbm(kind=lightgbm.LGBMClassifier):
    return kind(n_estimators=20, verbose=-1)


# Each entry has the model, its training data, and whether ONNX must serve it.
CLASSIFIERS = {
    "forest": (RandomForestClassifier(20, random_state=0), CANCER, True),
    "tree": (DecisionTreeClassifier(random_state=0), (IRIS[0].astype(np.float32), IRIS[1]), True),
    "boosted": (make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=10)), WINE, True),
    "logistic": (make_pipeline(StandardScaler(), LogisticRegression()), DIGITS, True),
    "xgb": (xgboost.XGBClassifier(n_estimators=20), CANCER, True),
    "xgb_iris": (xgboost.XGBClassifier(n_estimators=20), IRIS, True),
    "lgbm": (lgbm(), WINE, True),
    "churn": (pipeline(LogisticRegression()), (FRAME, OUTCOMES), True),
    "churn_forest": (pipeline(RandomForestClassifier(10, random_state=0)), (FRAME, STAYS.astype(bool)), True),
    "churn_xgb": (pipeline(xgboost.XGBClassifier(n_estimators=20)), (FRAME, STAYS), True),
    "xgb_categories": (
        xgboost.XGBClassifier(n_estimators=20, enable_categorical=True),
        (with_categories(FRAME), STAYS),
        False,
    ),
    "lgbm_categories": (lgbm(), (with_categories(FRAME), OUTCOMES), False),
    "reviews": (make_pipeline(TfidfVectorizer(), LogisticRegression()), REVIEWS, False),
}
REGRESSORS = {
    "ridge": Ridge(),
    "histogram": HistGradientBoostingRegressor(max_iter=20, loss="poisson"),
    "xgb_regressor": xgboost.XGBRegressor(n_estimators=20),
    "lgbm_regressor": lgbm(lightgbm.LGBMRegressor),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every model is built from a few rows, so that the tests compare rows that the build has not seen."""
    path = tmp_path_factory.mktemp("tabular") / "models"
    for name, (model, (rows, labels), _) in CLASSIFIERS.items():
        build(model.fit(rows, labels), path, name=name, examples=[rows[:5]])
    for name, model in REGRESSORS.items():
        build(model.fit(*DIABETES), path, name=name, examples=DIABETES[0][:5])
    return path


@pytest.fixture(scope="module")
def server(folder):
    with tb.serve(folder) as running:
        yield running


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_its_librarys_answer_for_every_row(server, folder, name):
    model, (rows, _), is_onnx = CLASSIFIERS[name]
    assert_same_classes(server.client(name).predict(rows), model, rows)
    assert uses_onnx(folder, name) == is_onnx
    assert tb.Repository(folder).signature(name).max_batch_size > 1


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor_gives_its_librarys_answer_for_every_row(server, folder, name):
    client = server.client(name)
    assert [spec.name for spec in client.signature.outputs] == ["prediction"]
    np.testing.assert_allclose(client.predict(DIABETES[0]), REGRESSORS[name].predict(DIABETES[0]), rtol=1e-5)
    assert uses_onnx(folder, name)


def thresholds_of(name):
    """Return the column and threshold of each split, as the library itself reports them."""
    model = CLASSIFIERS[name][0]
    if name == "forest":
        trees = [member.tree_ for member in model.estimators_]
        pairs = [pair for tree in trees for pair in zip(tree.feature, tree.threshold, strict=True)]
        return [(model.feature_names_in_[at], value) for at, value in pairs if at >= 0]
    if name == "xgb":
        return model.get_booster().trees_to_dataframe()[["Feature", "Split"]].dropna().to_numpy()
    return model.booster_.trees_to_dataframe()[["split_feature", "threshold"]].dropna().to_numpy()


@pytest.mark.parametrize("name", ["forest", "xgb", "lgbm"])
def test_rows_at_a_threshold_or_with_a_missing_value_take_the_librarys_branch(server, name):
    model, (rows, _), _ = CLASSIFIERS[name]
    found = []
    for number, (column, threshold) in enumerate(thresholds_of(name)):
        single = np.float32(threshold)
        beside = [np.nextafter(own, own + step) for own in (threshold, single) for step in (-1, 1)]
        for value in (threshold, single, *beside, np.nan):
            found.append({**rows.iloc[number % len(rows)], column: float(value)})
    probes = pd.DataFrame(found)
    assert_same_classes(server.client(name).predict(probes), model, probes)


@pytest.mark.parametrize("name", ["churn", "churn_forest", "lgbm_categories", "xgb_categories"])
def test_columns_are_matched_by_name(server, name):
    model, (rows, _), _ = CLASSIFIERS[name]
    client = server.client(name)
    assert_same_classes(client.predict(rows[rows.columns[::-1]]), model, rows)
    records = json.loads(rows[:20].to_json(orient="records", double_precision=15))  # Missing values are null.
    assert_same_classes(client.predict(records), model, rows[:20])


@pytest.mark.parametrize("name", ["lgbm_categories", "xgb_categories"])
def test_categories_are_matched_by_value_and_not_by_code(server, name):
    model, (rows, _), _ = CLASSIFIERS[name]
    chosen = FRAME["zip"] == "94110"
    assert_same_classes(server.client(name).predict(with_categories(FRAME[chosen])), model, rows[chosen])


def test_new_categories_missing_integers_and_none_get_the_librarys_answer(server):
    rows = FRAME[:4].assign(
        plan=pd.Series(["gold", None, np.nan, "plus"], dtype=object), age=[np.nan, 30, 40, 50]
    )
    assert_same_classes(server.client("churn").predict(rows), CLASSIFIERS["churn"][0], rows)


@pytest.mark.parametrize(
    ("column", "value", "named"),
    [("cars", 9, "9"), ("is_member", None, "missing"), ("yearly income", np.inf, "inf")],
)
def test_a_row_that_the_library_rejects_fails_alone(server, column, value, named):
    model, client = CLASSIFIERS["churn"][0], server.client("churn")
    bad = {**FRAME.iloc[0].to_dict(), column: value}
    with pytest.raises(ValueError):
        model.predict(pd.DataFrame([bad]))
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(client.predict, [bad] if row % 2 else FRAME[row : row + 1]) for row in range(32)]
    for row, call in enumerate(calls):
        if row % 2:
            with pytest.raises(tb.InferenceError, match=naming(column, named)):
                call.result()
        else:
            assert_same_classes(call.result(), model, FRAME[row : row + 1])


def test_a_missing_value_in_an_array_is_rejected_if_the_library_rejects_it(server):
    rows = DIGITS[0][:2].copy()
    rows[1, 20] = np.nan
    with pytest.raises(tb.InferenceError, match=naming(20, "missing")):
        server.client("logistic").predict(rows)


@pytest.mark.parametrize(
    ("row", "named"),
    [("[1]", "JSON"), ("{}", "yearly income"), (json.dumps({**FRAME.iloc[0].to_dict(), "zip": 1234}), "zip")],
)
def test_a_malformed_row_from_another_client_gets_a_clear_error(server, row, named):
    tensor = {"name": "input", "datatype": "BYTES", "shape": [1, 1], "data": [row]}
    response = requests.post(f"{server.url}/v2/models/churn/infer", json={"inputs": [tensor]})
    assert any_names([response.json()["error"]], "Invalid request", named)


def test_a_csv_file_is_scored_with_its_zip_codes_as_text(server, tmp_path):
    FRAME.assign(outcome=OUTCOMES).to_csv(tmp_path / "rows.csv", index=False)
    result = cli_in_process("predict", server.url, "rows.csv", "-m", "churn", "-o", "out.csv", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    scored = pd.read_csv(tmp_path / "out.csv")
    served = {"label": scored["label"], "probabilities": scored.filter(like="probabilities").to_numpy()}
    assert_same_classes(served, CLASSIFIERS["churn"][0], FRAME)


def test_the_report_says_why_the_library_is_served(folder):
    report = tb.Repository(folder).report("lgbm_categories")
    assert any_names(report.notes, "own predictor", "ONNX", "categories")
    assert any_names(report.notes, "probabilities", "'leaves', 'stays'")


def test_the_repository_passes_check(folder):
    assert [finding for finding in tb.check(folder) if finding.severity == "error"] == []


@pytest.mark.independent
@pytest.mark.parametrize(
    ("model", "data"),
    [(pipeline(lgbm()), (FRAME, OUTCOMES)), (DecisionTreeClassifier(), IRIS), (SVC(), WINE)],
    ids=["ensemble", "graph", "library"],
)
def test_a_build_proves_the_model_in_triton(repo, model, data):
    built = tb.build(model.fit(*data), repo, examples=data[0])
    assert statuses(built.report()) == {"parity": "passed", "triton": "passed"}
