"""Requests to Python code are merged or split only if the user turns batching on. These tests use real Triton."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import specs
from naming import names, naming
from support import WEIGHTS, build, linear, rows, statistics

import tritonbuild as tb
from tritonbuild._backends.python import frames
from tritonbuild.repository.queues import merges_requests

AGES = pd.DataFrame({"age": [30.0, 40.0, 50.0]})
WAIT_FOR_FOUR = {
    "dynamic_batching": {"preferred_batch_size": [4], "max_queue_delay_microseconds": 60_000_000}
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batching")
    network, path = linear(folder / "net.onnx"), folder / "models"
    build(network, path, name="shared", max_batch_size=8)
    build(specs.shout, path, name="loud", examples=["a"], max_batch_size=3)
    sources = {
        "impute": (specs.impute, AGES),
        "count": (specs.count_rows, ["a b"]),
        "own": (tb.Pipeline(specs.center_on_request, tb.Step(network, config=WAIT_FOR_FOUR)), rows(1)),
        "centered": (tb.Pipeline(specs.centered, network), rows(2)),
        "limited": (tb.Pipeline(specs.center_on_request, "shared"), rows(1)),
        "texts": (tb.Pipeline(specs.count_rows, "loud"), ["a b"]),
    }
    for name, (source, examples) in sources.items():
        repository = build(source, path, name=name, examples=examples)
    return repository


def test_requests_are_not_merged_and_a_large_request_is_not_split(server):
    client = server.client("impute")
    with ThreadPoolExecutor(8) as pool:
        calls = [pd.DataFrame({"age": [float(n), np.nan]}) for n in range(64)]
        assert [result["age"][1] for result in pool.map(client.predict, calls)] == list(range(64))
    long = pd.DataFrame({"age": [np.nan, *range(99)]})
    pd.testing.assert_frame_equal(client.predict(long), specs.impute(long))


def test_the_report_says_what_the_probes_found_and_how_to_turn_batching_on(built):
    assert names(built.report("impute").batching, "age")
    assert not names(built.report("impute").batching, "max_batch_size")
    assert names(built.report("count").batching, "max_batch_size", 32)
    assert tb.check(built) == []


@pytest.mark.fast
@pytest.mark.parametrize("options", [{"max_batch_size": 8}, {"config": {"max_batch_size": 8}}])
def test_batching_is_rejected_if_a_probe_finds_dependent_rows(repo, options):
    with pytest.raises(tb.BuildError, match=naming("max_batch_size", 8, "age")):
        build(specs.impute, repo, examples=AGES, **options)


def test_a_missing_value_in_an_integer_column_does_not_make_rows_dependent(repo):
    example = pd.DataFrame({"width": [1, 2], "height": [3, 4]})
    assert build(specs.with_area, repo, examples=example, max_batch_size=8).signature().max_batch_size == 8


@pytest.mark.parametrize(("name", "row"), [("count", "a"), ("impute", '{"age": 1.0}'), ("texts", "a")])
def test_tensors_have_the_same_shape_as_with_batching(server, name, row):
    body = {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [2, 1], "data": [row, row]}]}
    with urllib.request.urlopen(f"{server.url}/v2/models/{name}/infer", json.dumps(body).encode()) as result:
        assert json.load(result)["outputs"][0]["shape"] == [2, 1]


def test_a_network_in_a_pipeline_still_merges_requests(built, server):
    assert not merges_requests(built.config("own_center_on_request"))
    before = statistics(server, "own_net")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(server.client("own").predict, rows(4)))
    np.testing.assert_allclose(results, rows(4) @ WEIGHTS, atol=1e-5)
    assert np.subtract(statistics(server, "own_net"), before).tolist() == [4, 1]
    assert merges_requests(built.config("centered_net"))


@pytest.mark.parametrize("name", ["own", "centered", "limited"])
def test_code_in_a_pipeline_receives_a_large_request_whole(server, name):
    result = server.client(name).predict(rows(100), parameters={"centre": True})
    np.testing.assert_allclose(result, specs.centered(rows(100)) @ WEIGHTS, atol=1e-5)


def test_a_request_is_split_for_a_step_with_a_limit_and_keeps_its_parameters_and_errors(server):
    texts = [f"t{number}" for number in range(10)]
    result = server.client("texts").predict(texts, parameters={"count": True, "end": "!"})
    assert result.tolist() == [f"T{number} OF 10!" for number in range(10)]
    with pytest.raises(tb.InferenceError, match="TypeError"):
        server.client("texts").predict(texts, parameters={"end": 1})


@pytest.mark.fast
def test_a_new_version_next_to_a_version_that_batches(repo):
    build(specs.count_rows, repo, examples=["a b"], max_batch_size=32)
    built = build(specs.count_rows, repo, examples=["a b"], version=2)
    assert names(built.report().warnings[0], "max_batch_size", 32)
    assert not merges_requests(built.config())


def test_a_new_version_next_to_a_version_whose_dataframe_schema_has_no_notes(repo, monkeypatch):
    with monkeypatch.context() as earlier_release:
        schema_of = frames.schema_of
        earlier_release.setattr(frames, "schema_of", lambda frame: frames.without_notes(schema_of(frame)))
        before = build(specs.impute, repo, examples=AGES).signature()
    assert build(specs.impute, repo, examples=AGES, version=2).signature() == before


@pytest.mark.fast
def test_an_edit_cannot_turn_batching_on(repo):
    build(specs.count_rows, repo, examples=["a b"])
    config = repo / "model" / "config.pbtxt"
    config.write_text(config.read_text().replace("preferred_batch_size: [1]", ""))
    with pytest.raises(tb.BuildError, match=naming("dynamic_batching", "config.pbtxt")):
        build(specs.count_rows, repo, examples=["a b"])
