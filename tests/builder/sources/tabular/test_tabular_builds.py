"""How a tabular model is recognized, which form it is served in, and what is refused."""

import dataclasses
import pickle

import joblib
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from naming import any_names, names, naming
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import build, cli_in_process, snapshot
from tabular_models import assert_same_classes, customers, pipeline, uses_onnx, with_categories

import tritonbuild as tb
from tritonbuild.builder.sources.tabular import export, graph

X, Y = datasets.load_iris(return_X_y=True)
FRAME, OUTCOMES = customers()
NUMBERS = FRAME[["yearly income", "age", "cars"]]
STAYS = (OUTCOMES == "stays").astype(int)
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X - X.mean(0))


def run_graph(repository, rows):
    session = onnxruntime.InferenceSession(repository / "model" / "1" / "model.onnx")
    return dict(zip([o.name for o in session.get_outputs()], session.run(None, {"input": rows}), strict=True))


def xgb_booster(objective, **options):
    return xgboost.train({"objective": objective, **options}, xgboost.DMatrix(GAPS, Y > 0), 10)


def lgbm_booster(objective, **options):
    return lightgbm.train(
        {"objective": objective, "verbose": -1, **options}, lightgbm.Dataset(GAPS, Y > 0), 10
    )


@pytest.mark.parametrize(
    "train",
    [
        lambda: xgb_booster("binary:logistic"),
        lambda: xgb_booster("reg:squarederror", base_score=7),
        lambda: xgb_booster("count:poisson"),
        lambda: xgb_booster("multi:softprob", num_class=2),
        lambda: lgbm_booster("binary", sigmoid=2),
        lambda: lgbm_booster("tweedie"),
        lambda: lgbm_booster("multiclass", num_class=2),
        lambda: lgbm_booster("regression", boosting="rf", bagging_freq=1, bagging_fraction=0.5),
    ],
)
def test_a_booster_is_exported_with_its_base_score_and_link(repo, train):
    booster = train()
    build(booster, repo, format="onnx")
    expected = booster.predict(xgboost.DMatrix(GAPS) if isinstance(booster, xgboost.Booster) else GAPS)
    np.testing.assert_allclose(run_graph(repo, GAPS)["prediction"], expected, rtol=1e-5, atol=1e-6)


def test_xgboosts_classifier_stops_at_its_best_iteration(repo):
    noise = np.random.default_rng(0).permutation(Y)
    model = xgboost.XGBClassifier(early_stopping_rounds=3).fit(X, Y, eval_set=[(X, noise)], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    build(model, repo, format="onnx")
    assert_same_classes(run_graph(repo, X), model, X)


def test_a_parameter_search_and_several_targets_are_exported(repo):
    targets = np.c_[Y, X[:, 0]]
    model = GridSearchCV(RandomForestRegressor(3), {"max_depth": [2, 3]}).fit(X, targets)
    build(model, repo, examples=X, format="onnx")
    np.testing.assert_allclose(run_graph(repo, X)["prediction"], model.predict(X), rtol=1e-5)


def faulty_export(monkeypatch, **changes):
    """Change the trees that the graph is written from, but not those that the probes are generated from."""

    def add_estimator(nodes, model, forest, *rest):
        trees = [
            dataclasses.replace(tree, **{key: change(getattr(tree, key)) for key, change in changes.items()})
            for tree in forest.trees
        ]
        graph.add_estimator(nodes, model, dataclasses.replace(forest, trees=trees), *rest)

    monkeypatch.setattr(export, "add_estimator", add_estimator)


def last_raised(thresholds):
    changed = thresholds.copy()
    last = np.flatnonzero((thresholds > 0) & (thresholds != 0.5))[-1:]  # 0.5 is for a category.
    changed[last] *= 1 + 1e-6
    return changed


@pytest.mark.parametrize(
    ("model", "data", "changes"),
    [
        (lightgbm.LGBMClassifier(n_estimators=5, verbose=-1), (X, Y), {"threshold": np.float32}),
        (
            make_pipeline(MinMaxScaler(), HistGradientBoostingClassifier(max_iter=5)),
            (X, Y),
            {"threshold": np.float32},
        ),
        (pipeline(DecisionTreeClassifier(random_state=0)), (FRAME, OUTCOMES), {"threshold": last_raised}),
        (xgboost.XGBClassifier(n_estimators=5), (X, Y), {"missing_goes_left": np.logical_not}),
    ],
    ids=["fp32", "fp32 after scaling", "one deep split", "missing"],
)
def test_the_probes_find_a_fault_that_no_example_shows(repo, monkeypatch, model, data, changes):
    build(model.fit(*data), repo, examples=data[0][:1], format="onnx")
    faulty_export(monkeypatch, **changes)
    with pytest.raises(tb.ParityError, match=naming("other answers", "format")):
        build(model, repo, examples=data[0][:1], format="onnx")


def test_the_library_is_served_where_the_export_differs(repo, monkeypatch):
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(X, Y)
    faulty_export(monkeypatch, threshold=np.float32)
    built = build(model, repo, examples=X)
    assert not uses_onnx(repo)
    assert any_names(built.report().notes, "own predictor", "thresholds")
    with tb.load(built) as client:
        assert_same_classes(client.predict(X), model, X)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (xgboost.XGBClassifier(n_estimators=2, missing=5.0), "5.0"),
        (lightgbm.LGBMClassifier(n_estimators=2, zero_as_missing=True, verbose=-1), "zero"),
        (make_pipeline(PCA(2), DecisionTreeClassifier()), "mixtures"),
        (AdaBoostClassifier(n_estimators=2), "AdaBoostClassifier"),
    ],
)
def test_a_model_whose_thresholds_cannot_be_probed_is_not_exported(repo, model, reason):
    with pytest.raises(tb.ParityError, match=naming(reason)):
        build(model.fit(X, Y), repo, examples=X, format="onnx")


def test_a_pipeline_with_the_users_own_code_does_not_batch_by_default(repo):
    model = make_pipeline(FunctionTransformer(lambda rows: rows - rows.mean(0)), Ridge()).fit(X, Y)
    built = build(model, repo, examples=X[:4])
    assert built.signature().max_batch_size == 0
    with tb.load(built) as client:
        np.testing.assert_allclose(client.predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["m.json", "m.ubj", "M.JSON", "m.joblib", "m.pkl"])
def test_a_saved_xgboost_classifier_builds_without_examples(repo, tmp_path, name):
    model, path = xgboost.XGBClassifier(n_estimators=5).fit(X, Y), tmp_path / name
    if name == "m.joblib":
        joblib.dump(model, path, compress=3)
    elif name == "m.pkl":
        path.write_bytes(pickle.dumps(model))
    else:
        model.save_model(tmp_path / name.lower())
        (tmp_path / name.lower()).rename(path)
    assert any_names(build(path, repo).report().notes, "no examples")
    assert_same_classes(run_graph(repo, X), model, X)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_saved_lightgbm_booster_builds(repo, tmp_path, newline):
    booster = lgbm_booster("binary")
    (tmp_path / "model.txt").write_text(booster.model_to_string(), newline=newline)
    build(tmp_path / "model.txt", repo)
    np.testing.assert_allclose(run_graph(repo, GAPS)["prediction"], booster.predict(GAPS), atol=1e-6)


@pytest.mark.independent
def test_a_saved_booster_knows_its_categories(repo, tmp_path):
    rows = with_categories(FRAME).rename(columns={"yearly income": "income"})
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(rows, STAYS), 10)
    booster.save_model(tmp_path / "model.txt")
    with tb.load(build(tmp_path / "model.txt", repo)) as client:
        np.testing.assert_allclose(client.predict(rows.astype({"zip": str})), booster.predict(rows))


@pytest.mark.parametrize("name", ["model.txt", "model.json", "model.ubj", "model.joblib"])
def test_a_file_that_is_cut_short_is_refused(repo, tmp_path, name):
    path = tmp_path / name
    booster = lgbm_booster("binary") if name == "model.txt" else xgb_booster("binary:logistic")
    joblib.dump(booster, path) if name == "model.joblib" else booster.save_model(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(tb.BuildError, match=naming(name, "complete")):
        build(path, repo)
    assert not repo.exists()


@pytest.mark.parametrize("examples", ["rows.csv", "rows.tsv", "rows.parquet", None])
def test_the_column_types_come_from_the_model(repo, tmp_path, examples):
    model = pipeline(LogisticRegression()).fit(FRAME, OUTCOMES)
    joblib.dump(model, tmp_path / "churn.joblib")
    saved = FRAME.assign(outcome=OUTCOMES)[["outcome", *FRAME.columns[::-1]]]
    saved.to_csv(tmp_path / "rows.csv", index=False)
    saved.to_csv(tmp_path / "rows.tsv", sep="\t", index=False)
    saved.to_parquet(tmp_path / "rows.parquet")
    options = ["-e", examples] if examples else []
    result = cli_in_process("build", "churn.joblib", "-o", repo, "--no-load-check", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert names(str(tb.Repository(repo).signature("model")), "zip: str", "yearly income: float64")
    with tb.serve(repo) as server:
        assert_same_classes(server.client("model").predict(FRAME), model, FRAME)


def test_a_rebuild_changes_nothing_and_ships_no_pickle(repo):
    model = pipeline(LogisticRegression()).fit(FRAME, OUTCOMES)
    build(model, repo, examples=FRAME)
    before = snapshot(repo)
    build(model, repo, examples=FRAME)
    assert snapshot(repo) == before
    assert not list(repo.rglob("*.pkl"))


def test_the_signature_does_not_depend_on_the_format(tmp_path):
    model = pipeline(LogisticRegression()).fit(FRAME, OUTCOMES)
    exported, library = (
        build(model, tmp_path / own, examples=FRAME, format=own) for own in ("onnx", "python")
    )
    assert exported.signature() == library.signature()


def test_an_estimator_can_be_a_step_of_a_pipeline(repo):
    model = DecisionTreeClassifier().fit(X * 2, Y)
    built = build(tb.Pipeline(lambda x: x * 2, model), repo, examples=X[::20])
    with tb.serve(built) as server:
        assert_same_classes(server.client("model").predict(X), model, X * 2)


@pytest.mark.parametrize(
    ("source", "options", "named"),
    [
        (Ridge(), {}, ["fit"]),
        (xgboost.XGBRegressor(), {}, ["fit"]),
        (StandardScaler().fit(X), {}, ["predict", "model.transform"]),
        (Ridge().fit(X, Y), {"examples": X[:, :3]}, [3, 4]),
        (Ridge().fit(X, Y), {"examples": X[:0]}, ["example 1"]),
        (Ridge().fit(X, Y), {"examples": pd.DataFrame(X[:, :3])}, [3, 4, "order"]),
        (Ridge().fit(X, Y), {"examples": GAPS}, ["example 1", "NaN"]),
        (Ridge().fit(NUMBERS.fillna(0), STAYS), {"examples": NUMBERS.drop(columns="age")}, ["age"]),
        (Ridge().fit(X, Y), {"precision": "int8"}, ["precision"]),
        (Ridge().fit(X, Y), {"format": "tensorrt"}, ["format"]),
        (make_pipeline(FunctionTransformer(np.sqrt), Ridge()).fit(X, Y), {}, ["examples"]),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_cause(repo, source, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(source, repo, **options)
    assert not repo.exists()
