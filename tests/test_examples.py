"""The examples, run as their readers would."""

import subprocess
import sys

from support import ROOT


def run_example(path, *arguments):
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / path, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_sentiment(repo):
    printed = run_example("sentiment.py", repo)
    labels = [line.split()[0] for line in printed.splitlines() if line.startswith(("POSITIVE", "NEGATIVE"))]
    assert labels == ["POSITIVE", "NEGATIVE", "POSITIVE", "NEGATIVE"]
    assert "parity    passed" in printed
    assert "triton    passed" in printed
