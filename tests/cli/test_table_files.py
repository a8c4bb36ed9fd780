"""CSV, TSV and Parquet files as examples, inputs and outputs, against real Triton."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from naming import names, naming
from support import WEIGHTS, build, cli_in_process, linear, rows

import tritonbuild as tb
from tritonbuild.tuning.workload import make_workload

CODE = """
import numpy as np

def describe(frame):
    text = [f"{row.zip}/{row.country}" for row in frame.itertuples()]
    return {"label": np.array(text, object), "scores": np.outer(frame["income"], [1, -1])}

def count_lines(files):
    return np.array([len(file.decode("latin-1").splitlines()) for file in files])

def size(files):
    return np.array([len(file) for file in files])

def shout(text):
    return [own.upper() for own in text]
"""
EXAMPLE = "zip,country,income\n01234,DE,1.5\n99501,US,\n"


def run(*arguments):
    result = cli_in_process(*arguments)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "table_code.py").write_text(CODE)
    (folder / "example.csv").write_text(EXAMPLE)
    (folder / "legacy.csv").write_bytes("Größe;Preis\n1;2,5\n".encode("latin-1"))
    examples = {
        "describe": folder / "example.csv",
        "count_lines": folder / "legacy.csv",
        "size": folder / "example.csv",
        "shout": '"a"',
    }
    for name, example in examples.items():
        options = ["--name", name, "-e", example, "--no-load-check"]
        run("build", f"{folder / 'table_code.py'}:{name}", "-o", folder / "models", *options)
    pd.DataFrame(rows(2), columns=list("abcd")).to_parquet(folder / "x.parquet")
    build(linear(folder / "m.onnx"), folder / "models", name="linear", examples=folder / "x.parquet")
    return folder


@pytest.fixture(scope="module")
def url(folder):
    with tb.serve(folder / "models") as server:
        yield server.url


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".parquet"])
def test_a_scoring_file_is_read_with_the_models_types(url, tmp_path, suffix):
    frame = pd.DataFrame(
        {"id": [7, 8], "income": [2, 3], "Country": ["NA", "=A1"], "zip": ["10115", "00501"]}
    )
    source, output = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    separator = "\t" if suffix == ".TSV" else ","
    is_parquet = suffix == ".parquet"
    frame.to_parquet(source) if is_parquet else frame.to_csv(source, sep=separator, index=False)
    run("predict", url, source, "-m", "describe", "-o", output)
    result = pd.read_parquet(output) if is_parquet else pd.read_csv(output, sep=separator)
    assert result.to_dict("list") == {
        "label": ["10115/NA", "00501/=A1"],
        "scores_0": [2, 3],
        "scores_1": [-2, -3],
    }


def test_a_table_of_numbers_larger_than_a_batch_keeps_its_order(url, tmp_path):
    x = rows(70)
    pd.DataFrame(x).to_csv(tmp_path / "x.csv", index=False)
    run("predict", url, tmp_path / "x.csv", "-m", "linear", "-o", tmp_path / "y.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "y.csv"), x @ WEIGHTS, atol=1e-5)


def test_a_request_without_a_batch_axis_is_written_as_one_row(url, tmp_path):
    run("predict", url, "[0, 1, 0, 0]", "-m", "linear", "-o", tmp_path / "y.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "y.csv"), WEIGHTS[1:2], atol=1e-6)


def test_a_text_input_takes_the_column_with_its_name(url, folder, tmp_path):
    name = tb.Repository(folder / "models").signature("shout").inputs[0].name
    (tmp_path / "in.csv").write_text(f"id,{name}\n1,na\n2,=a1\n")
    run("predict", url, tmp_path / "in.csv", "-m", "shout", "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == ["NA", "'=A1"]


def test_code_that_parses_the_file_itself_gets_its_bytes(url, folder):
    for name, expected in {"count_lines": 3, "size": len(EXAMPLE)}.items():
        assert json.loads(run("predict", url, folder / "example.csv", "-m", name).stdout) == {
            "output": expected
        }


def test_a_failed_write_keeps_the_previous_file(url, folder, tmp_path):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "y.csv").write_text("previous")
    with mock.patch.object(Path, "write_bytes", fill_the_disk):
        result = cli_in_process(
            "predict", url, folder / "x.parquet", "-m", "linear", "-o", tmp_path / "y.csv"
        )
    assert result.returncode == 1
    assert names(result.stderr, "y.csv", "No space")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("y.csv", "previous")]


def test_a_measurement_sends_one_request_for_each_row(url, folder):
    with tb.Client(url, "describe") as client:
        workload = make_workload(client, None, folder / "example.csv", None, "bench")
        labels = [workload.send(client, number)["label"].tolist() for number in range(3)]
    assert labels == [[b"01234/DE"], [b"99501/US"], [b"01234/DE"]]
    options = ["-m", "linear", "-i", folder / "x.parquet", "-c", 1, "--duration", 0.2]
    (measured,) = json.loads(run("bench", url, *options, "--json").stdout)["runs"]
    assert (measured["errors"], measured["throughput"] > 0) == (0, True)


def test_a_bad_example_file_is_reported_with_its_cause(folder, repo):
    result = cli_in_process(
        "build", f"{folder / 'table_code.py'}:describe", "-o", repo, "-e", folder / "legacy.csv"
    )
    assert result.returncode == 1
    assert names(result.stderr, "legacy.csv", "UTF-8")
    assert not repo.exists()


def test_a_table_of_numbers_is_an_example_for_a_torch_module(tmp_path, repo):
    (tmp_path / "x.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    built = build(torch.nn.Linear(3, 2), repo, examples=[tmp_path / "x.csv"], format="python")
    assert str(built.signature().inputs[0]) == "input: FP32[batch, 3]"
    (tmp_path / "x.csv").write_text("a,b,c\n1,two,3\n")
    with pytest.raises(tb.BuildError, match=naming("line 2", "'b'", "two")):
        build(torch.nn.Linear(3, 2), repo, examples=tmp_path / "x.csv")
