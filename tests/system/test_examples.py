"""The examples, run as their readers would."""

import re
import subprocess
import sys

from support import ROOT, snapshot


def run_example(path, *arguments):
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / path, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_quickstart(repo, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_a_token_that_must_not_be_stored")
    printed = run_example("embeddings.py", repo)
    assert re.search(r"source +hf:sentence-transformers/all-MiniLM-L6-v2@[0-9a-f]{40}\n", printed)
    assert "triton    passed" in printed
    assert re.search(r"money back\?\n +0\.[3-9]\d  Refunds", printed)
    assert not [name for name, data in snapshot(repo).items() if b"hf_a_token" in data]


def test_sentiment(repo):
    printed = run_example("sentiment.py", repo)
    labels = [line.split()[0] for line in printed.splitlines() if line.startswith(("POSITIVE", "NEGATIVE"))]
    assert labels == ["POSITIVE", "NEGATIVE", "POSITIVE", "NEGATIVE"]
    assert "parity    passed" in printed
    assert "triton    passed" in printed


def test_scikit_learn_from_a_packed_environment(repo):
    printed = run_example("wine/main.py", repo)
    assert "with the modules features, wine_spec; environment of" in printed
    assert re.search(r"pins joblib==\S+, scikit-learn==[\d.]+\n", printed)
    assert "NumPy is pinned to 1.26.4" in printed
    assert "Triton gives scikit-learn's answers for 89 unseen wines" in printed


def test_the_image_pipeline(repo):
    printed = run_example("image_pipeline.py", repo)
    assert "triton    passed" in printed
    assert re.search(r"china.jpg: (palace|monastery|stupa|bell cote)", printed)


def test_streaming(repo):
    printed = run_example("streaming.py", repo).splitlines()
    assert printed == ["THESE ", "COME ", "ONE ", "BY ", "ONE ", "AND! THESE! TOGETHER! "]


def test_keras(repo):
    printed = run_example("keras_reviews.py", repo)
    assert "triton    passed" in printed
    assert printed.endswith("liked: fine\ndisliked: a very very dull film\nliked: very good plot\n")
