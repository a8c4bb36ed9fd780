"""MLflow models, saved and logged by MLflow itself, and compared with the models that were logged."""

import tarfile
from contextlib import ExitStack

import mlflow
import numpy as np
import onnx
import pandas as pd
import pytest
import sentence_transformers
import tiny_hub
import torch
import transformers
import xgboost
from mlflow.models import infer_signature
from naming import any_names, names, naming
from sklearn.linear_model import LogisticRegression
from support import WEIGHTS, build, linear, rows, snapshot, statuses
from tabular_models import assert_same_classes, customers, pipeline, uses_onnx

import tritonbuild as tb
from tritonbuild.builder.sources.mlflow.logged import Logged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAME, OUTCOMES = customers()
CHURN = pipeline(LogisticRegression()).fit(FRAME, OUTCOMES)
ORDERS = pd.DataFrame({"zip": ["01234", "94110"], "count": np.int32([2, 5])})
CODE = """
import json, mlflow, pandas as pd
from rates import total

class Shipping(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        with open(context.artifacts["prices"]) as file:
            self.prices = json.load(file)

    def predict(self, context, model_input, params=None):
        return pd.DataFrame({"cost": total(model_input["zip"].map(self.prices), model_input["count"], params["tax"])})

mlflow.models.set_model(Shipping())
"""


def save_churn(path, **options):
    """Listing the requirements saves the seconds that MLflow takes to infer them."""
    options = {"pip_requirements": ["scikit-learn"], "serialization_format": "cloudpickle", **options}
    mlflow.sklearn.save_model(CHURN, path, **options)
    return path


@pytest.fixture(scope="module")
def shipping(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    (folder / "shipping.py").write_text(CODE)
    (folder / "rates.py").write_text("def total(price, count, tax):\n    return price * count * (1 + tax)\n")
    (folder / "prices.json").write_text('{"01234": 3.0, "94110": 7.0}')
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        mlflow.pyfunc.save_model(
            folder / "logged",
            python_model=str(folder / "shipping.py"),
            code_paths=[str(folder / "rates.py")],
            artifacts={"prices": str(folder / "prices.json")},
            input_example=(ORDERS, {"tax": 0.0}),
            pip_requirements=["pandas"],
        )
    return folder / "logged"


def test_a_scikit_learn_model_is_built_natively_from_its_logged_example(repo, tmp_path):
    folder = save_churn(
        tmp_path / "churn",
        input_example=FRAME[:5],
        serialization_format="skops",
        skops_trusted_types=["numpy.dtype"],
    )
    built = build(folder, repo)
    assert names(built.report().source, "sklearn", "Pipeline")
    assert any_names(built.report().notes, "logged input example")
    assert uses_onnx(repo)
    with tb.serve(built) as server:
        assert_same_classes(server.client("model").predict(FRAME), CHURN, FRAME)


def test_uris_come_from_the_users_tracking_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    x = rows(50)
    model = xgboost.XGBClassifier(n_estimators=3).fit(x, x[:, 0] > 0)
    with mlflow.start_run() as run:
        logged = mlflow.xgboost.log_model(
            model, name="trees", registered_model_name="ranker", input_example=x[:2], pip_requirements=[]
        )
    mlflow.MlflowClient().set_registered_model_alias("ranker", "champion", "1")
    uris = ["models:/ranker/1", "models:/ranker@champion", f"runs:/{run.info.run_id}/trees", logged.model_uri]
    for number, uri in enumerate(uris):
        assert uri in build(uri, "models", name=f"m{number}").report().source
    with tb.serve("models") as server:
        for name in server.models:
            assert_same_classes(server.client(name).predict(x), model, x)
    with pytest.raises(tb.BuildError, match=naming("models:/ranker/7", "MLFLOW_TRACKING_URI")):
        build("models:/ranker/7", "models")


@pytest.mark.independent
def test_any_other_model_is_served_through_pyfunc(repo, shipping):
    built = tb.build(shipping, repo)
    assert statuses(built.report()) == {"parity": "passed", "triton": "passed"}
    assert names(built.report().artifact, "mlflow-skinny")
    assert not [name for name, data in snapshot(repo).items() if str(shipping.parent).encode() in data]
    with tb.serve(built) as server:
        client = server.client("model")
        assert client.predict(ORDERS)["cost"].tolist() == [6, 35]
        assert client.predict([{"count": 1, "zip": "01234"}], parameters={"tax": 0.5})["cost"].tolist() == [
            4.5
        ]
        with pytest.raises(tb.InferenceError, match=naming("vat", "tax")):
            client.predict(ORDERS, parameters={"vat": 0.5})
    # Serving must leave no bytecode behind, because that would stop the next load.
    with tb.load(built) as client:
        assert client.predict(ORDERS)["cost"].tolist() == [6, 35]
    next(repo.rglob("rates.py")).with_name("__pycache__").mkdir()
    with pytest.raises(tb.TritonBuildError, match=naming("__pycache__")):
        tb.load(built)


def test_a_csv_example_gets_the_signatures_types(shipping, tmp_path):
    ORDERS.to_csv(tmp_path / "orders.csv", index=False)
    with ExitStack() as stack:
        [example] = Logged.open(str(shipping), stack).examples(tmp_path / "orders.csv")
    pd.testing.assert_frame_equal(example, ORDERS)


@pytest.mark.slow
def test_a_packed_environment_has_the_logged_requirements(repo, tmp_path):
    class Slug(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input):
            import six

            return model_input["zip"].map(six.ensure_str)

    logged = ["six==1.16.0", f"numpy=={np.__version__}"]
    mlflow.pyfunc.save_model(
        tmp_path / "slug", python_model=Slug(), input_example=ORDERS, pip_requirements=logged
    )
    built = tb.build(tmp_path / "slug", repo, env="auto")
    assert statuses(built.report()) == {"parity": "passed", "triton": "passed"}
    with tarfile.open(next(repo.rglob("*.tar.gz"))) as archive:
        assert any("six-1.16.0.dist-info" in name for name in archive.getnames())


def test_a_network_takes_its_shapes_from_the_signature(repo, tmp_path):
    model, ids = torch.nn.Embedding(10, 3), np.array([[1, 2, 3]])
    schema = mlflow.types.Schema([mlflow.types.TensorSpec(ids.dtype, (-1, -1))])
    options = {"signature": mlflow.models.ModelSignature(schema), "serialization_format": "pickle"}
    mlflow.pytorch.save_model(model, tmp_path / "embed", pip_requirements=[], **options)
    built = build(tmp_path / "embed", repo)
    assert any_names(built.report().notes, "generated", "signature")
    with tb.serve(built) as server:
        client = server.client("model")
        np.testing.assert_allclose(client.predict(ids), model(torch.tensor(ids)).detach())


def test_an_onnx_model_is_served_as_it_is(repo, tmp_path):
    graph = onnx.load(linear(tmp_path / "linear.onnx"))
    mlflow.onnx.save_model(
        graph, tmp_path / "linear", signature=infer_signature(rows(2)), pip_requirements=[]
    )
    with tb.serve(build(tmp_path / "linear", repo)) as server:
        np.testing.assert_allclose(server.client("model").predict(rows(3)), rows(3) @ WEIGHTS, rtol=1e-5)


def test_an_embedder_is_built_as_a_hugging_face_model(repo, tmp_path):
    model = sentence_transformers.SentenceTransformer(
        str(tiny_hub.text_model(tmp_path / "hub", transformers.BertModel))
    )
    mlflow.sentence_transformers.save_model(
        model, str(tmp_path / "embed"), input_example=["a key"], pip_requirements=[]
    )
    with tb.serve(build(tmp_path / "embed", repo)) as server:
        served = server.client("model").predict(tiny_hub.TEXTS)
    np.testing.assert_allclose(served, model.encode(tiny_hub.TEXTS), atol=1e-5)


def test_another_installed_version_is_a_warning(repo, tmp_path):
    folder = save_churn(tmp_path / "churn", pip_requirements=["scikit-learn==1.0.2"])
    assert any_names(build(folder, repo).report().warnings, "scikit-learn==1.0.2", "installed")


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        ("MLmodel", "flavors: [", "MLmodel"),
        ("MLmodel", "flavors: {crate: {}}", "crate"),
        ("model.pkl", "", "sklearn"),
    ],
)
def test_a_damaged_or_foreign_model_is_refused(repo, tmp_path, file, text, named):
    folder = save_churn(tmp_path / "churn")
    (folder / file).write_text(text)
    with pytest.raises(tb.BuildError, match=naming(named)):
        build(folder, repo)
    assert not repo.exists()
