"""Errors from reading input files and JSON name the file or value."""

import errno
import json

import numpy as np
import pytest
from naming import names, naming

import tritonbuild as tb
from tritonbuild.client.reading import read_input, read_requests

pytestmark = pytest.mark.fast


def test_invalid_json_in_an_argument_is_shown():
    with pytest.raises(tb.TritonBuildError, match=naming("[1, 2,]")):
        read_input("[1, 2,]")


@pytest.mark.parametrize("name", ["request.json", "requests.jsonl"])
def test_data_that_does_not_match_its_shape(tmp_path, name):
    (tmp_path / name).write_text(json.dumps({"inputs": [{"name": "ids", "shape": [2, 2], "data": [1]}]}))
    with pytest.raises(tb.TritonBuildError, match=naming(name, "ids", "[2, 2]")):
        read_requests(tmp_path / name)


def test_an_unreadable_numpy_file_is_not_reported_as_corrupt(tmp_path, monkeypatch):
    def denied(*arguments, **options):  # The tests may run as root, which ignores file permissions.
        raise PermissionError(errno.EACCES, "Permission denied")

    np.save(tmp_path / "x.npy", np.ones(1))
    monkeypatch.setattr(np, "load", denied)
    with pytest.raises(tb.TritonBuildError, match=naming("x.npy", "Permission denied")) as raised:
        read_input(str(tmp_path / "x.npy"))
    assert not names(str(raised.value), "numpy.save")
