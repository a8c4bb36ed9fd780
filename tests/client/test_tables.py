"""Reading and writing CSV, TSV and Parquet files, without a server."""

import csv
import io
import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from naming import names, naming

import tritonbuild as tb
from tritonbuild._backends.python import frames
from tritonbuild.client.table_inputs import table_inputs
from tritonbuild.client.table_outputs import encode_table
from tritonbuild.client.tables import is_table_file, read_table
from tritonbuild.host.files import MAX_TEXT_BYTES

pytestmark = pytest.mark.fast

CLEAN = "id,zip,city,size,income,member,joined\n1,01234,Köln,S,0.1,true,2024-01-31\n2,99501,NA,L,,false,2024-02-01\n"
EXPECTED = pd.DataFrame(
    {
        "income": [0.1, np.nan],
        "zip": ["01234", "99501"],
        "city": ["Köln", "NA"],
        "size": ["S", "L"],
        "member": [True, False],
        "joined": [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01")],
    }
)
MATRIX = [tb.TensorSpec("x", "FP32", (-1, 2))]
TEXT = [tb.TensorSpec("text", "BYTES", (-1,), "text")]


def frame_input(example):
    return [tb.TensorSpec("rows", "BYTES", (-1,), "frame", schema=frames.schema_of(example))]


FRAME = frame_input(EXPECTED.astype({"size": "category"}))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_table_files_are_recognized_by_their_suffix(tmp_path):
    assert all(map(is_table_file, ["a.csv", "A.TSV", tmp_path / "a.Parquet"]))
    assert not any(map(is_table_file, ["a.json", b"a.csv", None, ["a.csv"]]))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "rows.csv"),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), "ROWS.CSV"),
        (CLEAN.replace(",", "\t").encode("utf-16"), "rows.tsv"),
        (CLEAN.replace(",", ", "), "rows.csv"),
        (CLEAN.replace("zip,city", "ZIP,City").replace("true", "TRUE"), "rows.csv"),
        (CLEAN.replace("2024-01-31", "2024/1/31 00:00").replace("L,,", "L,N/A,"), "rows.csv"),
        ("\n,,,,,,\n" + CLEAN.replace("\n", ",,\n") + ",,,,,,,,\n\n", "rows.csv"),
    ],
)
def test_a_file_as_users_save_it_gives_the_same_frame(saved, content, name):
    pd.testing.assert_frame_equal(table_inputs(saved(content, name), FRAME)["rows"], EXPECTED)


@pytest.mark.parametrize(
    ("content", "mentions"),
    [
        (CLEAN.replace(",", ";"), ["semicolons", "commas"]),
        (CLEAN.replace(",", ";").replace("0.1", "0,1"), ["semicolons", "decimal"]),
        (CLEAN.replace(",", "\t"), ["tabs", ".tsv"]),
        (CLEAN.encode("cp1252"), ["line 2", "UTF-8"]),
        ("Customers\n" + CLEAN, ["title", "line 2"]),
        ("Customers,,,,,,\n" + CLEAN, ["title", "income"]),
        (CLEAN.replace("0.1", '"0,1"'), ["line 2", "income", "0,1", "decimal point"]),
        (CLEAN.replace("2024-02-01", "01/02/2024"), ["line 3", "joined", "01/02/2024"]),
        (CLEAN.replace("2024-02-01", "2024-02-30"), ["line 3", "joined", "2024-02-30"]),
        (CLEAN.replace("false", "maybe"), ["line 3", "member", "maybe"]),
        (CLEAN.replace(",L,", ",l,"), ["line 3", "size", "'l'", "'L'"]),
        (CLEAN.replace(",L,", ",Ｌ,"), ["line 3", "size", "'L'"]),
        (CLEAN.replace(",2024-02-01", ""), ["line 3", 6, 7]),
        (CLEAN.replace("Köln", '"Köln'), ["line 2", "quote"]),
        (CLEAN.replace("id,", "zip,"), ["2 columns", "zip"]),
        (CLEAN.replace("income", "salary"), ["income", "salary"]),
        (CLEAN.split("\n")[0], ["no rows"]),
        ("", ["no rows"]),
    ],
)
def test_a_file_that_could_be_misread_is_rejected_with_the_cause(saved, content, mentions):
    with pytest.raises(tb.TritonBuildError, match=naming("rows.csv", *mentions)):
        table_inputs(saved(content), FRAME)


def test_an_empty_row_between_rows_is_skipped_with_a_warning(saved, caplog):
    path = saved(CLEAN.replace("\n2,", "\n,,,,,,\n2,"))
    pd.testing.assert_frame_equal(table_inputs(path, FRAME)["rows"], EXPECTED)
    assert names(caplog.text, "rows.csv", "line 3")


def test_what_pandas_writes_is_read_back_exactly(tmp_path):
    frame = pd.DataFrame(
        {
            "real": np.random.default_rng(0).normal(size=3) * 1e-7,
            "large": [2**62 + 1, 0, -1],
            " note": [' a, "b"\nc', "null", np.nan],
            7: [date(2024, 1, 31), None, date(1999, 12, 1)],
            "at": pd.to_datetime(["2024-01-31 10:00", "2024-07-31 10:00", None]).tz_localize("Europe/Paris"),
        }
    )
    frame.to_csv(tmp_path / "rows.csv")
    (spec,) = frame_input(frame)
    sent = frames.encode(table_inputs(tmp_path / "rows.csv", [spec])["rows"], spec.schema)
    pd.testing.assert_frame_equal(frames.decode(sent, spec.schema), frame)


def test_types_are_inferred_when_the_model_does_not_say(saved):
    frame = read_table(saved(CLEAN))
    expected = EXPECTED.assign(id=[1, 2], joined=["2024-01-31", "2024-02-01"])
    pd.testing.assert_frame_equal(frame, expected, check_like=True)
    with pytest.raises(tb.TritonBuildError, match=naming("line 2", "income", "0,1")):
        read_table(saved(CLEAN.replace("0.1", '"0,1"')))


def test_a_column_of_numbers_that_becomes_text_is_reported(saved, caplog):
    assert read_table(saved("income\n1\n#DIV/0!\n3\n"))["income"].tolist() == ["1", "#DIV/0!", "3"]
    assert names(caplog.text, "income", "line 3", "#DIV/0!")


def test_only_the_models_text_columns_stay_text(saved):
    frame = read_table(saved(CLEAN.upper()), text=["id"], columns=["zip", "id", "joined"])
    expected = pd.DataFrame({"zip": [1234, 99501], "id": ["1", "2"], "joined": EXPECTED["joined"]})
    pd.testing.assert_frame_equal(frame, expected)


@pytest.mark.parametrize("header", [["a", "b"], [0, 1]])
@pytest.mark.parametrize("index", [False, True])
def test_a_matrix_takes_all_columns_in_order(tmp_path, header, index):
    frame = pd.DataFrame([[1.5, np.nan], [-3, 4]], columns=header)
    frame.to_csv(tmp_path / "x.csv", index=index)
    np.testing.assert_array_equal(table_inputs(tmp_path / "x.csv", MATRIX)["x"], frame.to_numpy())


@pytest.mark.parametrize(
    ("content", "specs", "mentions"),
    [
        ("1.5,2\n3,4\n", MATRIX, ["header"]),
        ("1,2\n3,4\n", MATRIX, ["header"]),
        ("1.5,NA\n3,4\n", MATRIX, ["header"]),
        ("id,a,b\n1,2,3\n", MATRIX, [2, 3, "'id'"]),
        ("a;b\n1;2\n", MATRIX, ["semicolons"]),
        ("a,b\n1,2\n3,\n", [tb.TensorSpec("x", "INT64", (-1, 2))], ["line 3", "'b'"]),
        ("a first review\nanother\n", TEXT, ["'text'"]),
        ("x\n1\n", [tb.TensorSpec("x", "FP32", (-1, 3, 8))], ["FP32[-1, 3, 8]", ".npz"]),
    ],
)
def test_a_table_that_does_not_fit_the_inputs_is_rejected(saved, content, specs, mentions):
    with pytest.raises(tb.TritonBuildError, match=naming(*mentions)):
        table_inputs(saved(content), specs)


def test_each_named_input_has_a_column(saved):
    weight = tb.TensorSpec("weight", "FP32", (-1, 1))
    unused = tb.TensorSpec("bias", "FP32", (-1,), optional=True)
    inputs = table_inputs(saved("weight,id,Text\n0.5,1,NA\n2,2,\n3,3,007\n"), [*TEXT, weight, unused])
    assert {name: value.tolist() for name, value in inputs.items()} == {
        "text": ["NA", "", "007"],
        "weight": [[0.5], [2], [3]],
    }


def test_parquet_keeps_its_types_and_can_hold_a_list_in_each_row(tmp_path, saved):
    path = tmp_path / "rows.parquet"
    EXPECTED.assign(x=[[1.0, 2.0], [3.0, 4.0]]).set_axis([9, 4]).to_parquet(path)
    pd.testing.assert_frame_equal(table_inputs(path, FRAME)["rows"], EXPECTED)
    assert table_inputs(path, MATRIX) == {"x": [[1, 2], [3, 4]]}
    with pytest.raises(tb.TritonBuildError, match=naming("cut.parquet", "Parquet")):
        read_table(saved(path.read_bytes()[:-20], "cut.parquet"))


def test_a_file_over_the_limit_is_rejected(tmp_path):
    with (tmp_path / "big.csv").open("wb") as stream:
        stream.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(tb.TritonBuildError, match=naming("256 MB", "Parquet")):
        read_table(tmp_path / "big.csv")


def written(outputs, suffix=".csv", rows=None, separator=","):
    text = encode_table(outputs, (), rows, suffix).decode()
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".tsv", "\t")])
def test_written_text_is_never_a_formula(suffix, separator):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1"]
    plain = ["-1.5", "a=b", "a\r=1"]
    cells = formulas + plain
    frame = pd.DataFrame({"=head": cells, "kind": pd.Categorical(cells), "number": -2.5})
    header, *rows = written({"out": frame}, suffix, separator=separator)
    assert header == ["'=head", "kind", "number"]
    assert rows == [[cell, cell, "-2.5"] for cell in [f"'{own}" for own in formulas] + plain]


def test_a_formula_after_a_semicolon_stays_inside_quotes():
    assert written({"text": np.array(["a;=1+1"], object)}, separator=";") == [["text"], ["a;=1+1"]]


def test_outputs_become_columns():
    entities = [[{"word": "a, b", "score": 0.5}], []]
    outputs = {
        "label": np.array(["x", "y"], object),
        "scores": np.float32([[0.1, 0.9], [1, 0]]),
        "single": np.int64([[2**62 + 1], [-1]]),
        "entities": entities,
    }
    header, *rows = written(outputs)
    assert header == ["label", "scores_0", "scores_1", "single", "entities"]
    assert [row[:4] for row in rows] == [["x", "0.1", "0.9", str(2**62 + 1)], ["y", "1.0", "0.0", "-1"]]
    assert [json.loads(row[4]) for row in rows] == entities


@pytest.mark.parametrize(
    ("outputs", "mentions"),
    [
        ({"total": np.ones(1)}, ["total", 1, 2]),
        ({"maps": np.ones((2, 3, 4))}, ["maps", "[2, 3, 4]"]),
        ({"a": np.ones((2, 2)), "a_1": np.ones(2)}, ["a_1"]),
    ],
)
def test_outputs_that_are_not_a_table_are_rejected(outputs, mentions):
    with pytest.raises(tb.TritonBuildError, match=naming(*mentions, ".json")):
        written(outputs, rows=2)
