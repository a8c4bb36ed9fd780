"""The tutorial works from start to end, and its commands print what it shows."""

import pytest
from manual import follow
from support import ROOT


@pytest.mark.slow
def test_the_tutorial(tmp_path, image, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")  # The reader has no AWS account.
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    text = (ROOT / "docs/tutorial.md").read_text()
    follow(text.replace(" --sagemaker ", f" --sagemaker --image {image} "), tmp_path)
