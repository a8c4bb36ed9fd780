"""The examples, run as their readers would."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from manual import follow
from naming import any_names, names
from projects import built, edit
from support import ROOT, cli, snapshot, statuses

import tritonbuild as tb

pytestmark = pytest.mark.independent


def run_process(path, *arguments):
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / path, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


def run_example(path, *arguments):
    return run_process(path, *arguments).stdout


def proven_report(repo, printed):
    """The report of the example's model, which Triton has passed and the example has printed."""
    report = tb.Repository(repo).report()
    assert statuses(report)["triton"] == "passed"
    assert str(report) in printed
    return report


@pytest.mark.slow
def test_the_quickstart(repo, monkeypatch):
    import sentence_transformers

    monkeypatch.setenv("HF_TOKEN", "hf_a_token_that_must_not_be_stored")
    result = run_process("embeddings.py", repo)
    # The example indents its progress messages, so any other line is a library's warning or progress bar.
    assert {line[:6] for line in result.stderr.splitlines()} == {" " * 6}, result.stderr
    printed = result.stdout
    source = proven_report(repo, printed).source
    assert re.fullmatch(r"hf:sentence-transformers/all-MiniLM-L6-v2@[0-9a-f]{40}", source)
    assert re.search(r"money back\?\n +0\.[3-9]\d  Refunds", printed)
    assert not [name for name, data in snapshot(repo).items() if b"hf_a_token" in data]
    # Run the last two commands that it shows.
    *_, serve, _, curl = (line.strip().removeprefix(".venv/bin/") for line in printed.splitlines())
    *_, answer = follow(f"```console\n$ {serve}\n...\n$ {curl}\n...\n```", repo.parent)
    expected = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(
        "How do I get my money back?"
    )
    embedding = json.loads(re.search(r'\{"outputs.*\}', answer)[0])["outputs"]["embedding"]
    np.testing.assert_allclose(embedding, expected, atol=1e-5)


@pytest.mark.slow
def test_sentiment(repo):
    printed = run_example("sentiment.py", repo)
    labels = [line.split()[0] for line in printed.splitlines() if line.startswith(("POSITIVE", "NEGATIVE"))]
    assert labels == ["POSITIVE", "NEGATIVE", "POSITIVE", "NEGATIVE"]
    assert statuses(proven_report(repo, printed))["parity"] == "passed"


@pytest.mark.slow
def test_scikit_learn_from_a_packed_environment(repo):
    printed = run_example("wine/main.py", repo)
    report = proven_report(repo, printed)
    assert names(report.artifact, "features", "wine_spec")
    assert (repo / "wine" / "env.tar.gz").is_file()
    assert any_names(report.notes, "joblib==", "scikit-learn==")
    assert any_names(report.notes, "NumPy", "1.26.4")
    assert names(printed.splitlines()[-1], 89)


@pytest.mark.slow
def test_the_image_pipeline(repo):
    printed = run_example("image_pipeline.py", repo)
    proven_report(repo, printed)
    assert re.search(r"china.jpg: (palace|monastery|stupa|bell cote)", printed)


@pytest.mark.slow
def test_the_project(tmp_path):
    import pandas as pd
    import sentence_transformers

    shop = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop", ignore=shutil.ignore_patterns("models"))
    customers = pd.read_csv(shop / "customers.csv")

    def source_labels():
        return runpy.run_path(str(shop / "churn.py"))["model"]().predict(customers)

    assert built(shop) == {"churn", "embed", "tickets"}
    assert built(shop) == set()
    released, before = shutil.copytree(shop / "models", tmp_path / "released"), source_labels()

    edit(shop / "churn.py", "REGULARIZATION = 1.0", "REGULARIZATION = 20.0")
    assert built(shop) == {"churn"}
    after = source_labels()

    result = cli("diff", released, "models", "--json", cwd=shop)
    found = {model["name"]: model["status"] for model in json.loads(result.stdout)["models"]}
    assert (result.returncode, found) == (1, {"churn": "changed", "embed": "same", "tickets": "same"})
    label = tb.diff(released, shop / "models", "churn", shop / "customers.csv").models[0].answers.outputs[0]
    assert label.flipped == (before != after).sum() > 0

    command = [sys.executable, "-m", "tritonbuild", "serve", "--json"]
    with subprocess.Popen(command, cwd=shop, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            assert list(tb.Client(url, "churn").predict(customers)["label"]) == list(after)
            embedding = tb.Client(url, "tickets").predict(["Where is #5?"])
            assert tb.diff(url, shop / "models").same
        finally:
            server.terminate()
    encoder = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    np.testing.assert_allclose(embedding, encoder.encode(["Where is an order?"]), atol=1e-5)


def test_streaming(repo):
    printed = run_example("streaming.py", repo).splitlines()
    assert printed == ["THESE ", "COME ", "ONE ", "BY ", "ONE ", "AND! THESE! TOGETHER! "]


@pytest.mark.slow
def test_keras(repo):
    printed = run_example("keras_reviews.py", repo)
    proven_report(repo, printed)
    assert printed.endswith("liked: fine\ndisliked: a very very dull film\nliked: very good plot\n")
