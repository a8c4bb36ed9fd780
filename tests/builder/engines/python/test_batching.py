"""Python code is merged across callers and split into pieces only when the user asks, in real Triton."""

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
        "own": (tb.Pipeline(specs.centre_on_request, tb.Step(network, config=WAIT_FOR_FOUR)), rows(1)),
        "centred": (tb.Pipeline(specs.centred, network), rows(2)),
        "limited": (tb.Pipeline(specs.centre_on_request, "shared"), rows(1)),
        "texts": (tb.Pipeline(specs.count_rows, "loud"), ["a b"]),
    }
    for name, (source, examples) in sources.items():
        repository = build(source, path, name=name, examples=examples)
    return repository


def test_callers_are_not_merged_and_a_long_call_is_not_split(server):
    client = server.client("impute")
    with ThreadPoolExecutor(8) as pool:
        calls = [pd.DataFrame({"age": [float(n), np.nan]}) for n in range(64)]
        assert [answer["age"][1] for answer in pool.map(client.predict, calls)] == list(range(64))
    long = pd.DataFrame({"age": [np.nan, *range(99)]})
    pd.testing.assert_frame_equal(client.predict(long), specs.impute(long))


def test_the_report_says_what_the_probes_saw_and_how_to_turn_it_on(built):
    assert names(built.report("impute").batching, "age")
    assert not names(built.report("impute").batching, "max_batch_size")
    assert names(built.report("count").batching, "max_batch_size", 32)
    assert tb.check(built) == []


@pytest.mark.fast
@pytest.mark.parametrize("options", [{"max_batch_size": 8}, {"config": {"max_batch_size": 8}}])
def test_asking_does_not_overrule_a_probe(repo, options):
    with pytest.raises(tb.BuildError, match=naming("max_batch_size", 8, "age")):
        build(specs.impute, repo, examples=AGES, **options)


def test_a_gap_in_a_column_of_integers_is_no_interaction(repo):
    example = pd.DataFrame({"width": [1, 2], "height": [3, 4]})
    assert build(specs.with_area, repo, examples=example, max_batch_size=8).signature().max_batch_size == 8


@pytest.mark.parametrize(("name", "row"), [("count", "a"), ("impute", '{"age": 1.0}'), ("texts", "a")])
def test_the_tensors_travel_as_they_do_with_batching(server, name, row):
    body = {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [2, 1], "data": [row, row]}]}
    with urllib.request.urlopen(f"{server.url}/v2/models/{name}/infer", json.dumps(body).encode()) as answer:
        assert json.load(answer)["outputs"][0]["shape"] == [2, 1]


def test_a_pipelines_network_still_merges_callers(built, server):
    assert not built.config("own_centre_on_request").HasField("dynamic_batching")
    before = statistics(server, "own_net")
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(server.client("own").predict, rows(4)))
    np.testing.assert_allclose(answers, rows(4) @ WEIGHTS, atol=1e-5)
    assert np.subtract(statistics(server, "own_net"), before).tolist() == [4, 1]
    assert built.config("centred_net").HasField("dynamic_batching")


@pytest.mark.parametrize("name", ["own", "centred", "limited"])
def test_a_pipelines_code_sees_a_long_call_whole(server, name):
    answer = server.client(name).predict(rows(100), parameters={"centre": True})
    np.testing.assert_allclose(answer, specs.centred(rows(100)) @ WEIGHTS, atol=1e-5)


def test_a_step_with_a_limit_gets_pieces_with_their_parameters_and_errors(server):
    texts = [f"t{number}" for number in range(10)]
    answer = server.client("texts").predict(texts, parameters={"count": True, "end": "!"})
    assert answer.tolist() == [f"T{number} OF 10!" for number in range(10)]
    with pytest.raises(tb.InferenceError, match="TypeError"):
        server.client("texts").predict(texts, parameters={"end": 1})


@pytest.mark.fast
def test_a_new_version_beside_one_that_batches(repo):
    build(specs.count_rows, repo, examples=["a b"], max_batch_size=32)
    built = build(specs.count_rows, repo, examples=["a b"], version=2)
    assert names(built.report().warnings[0], "max_batch_size", 32)
    assert not built.config().HasField("dynamic_batching")


def test_a_new_version_beside_one_whose_frames_have_no_notes(repo, monkeypatch):
    with monkeypatch.context() as earlier_release:
        schema_of = frames.schema_of
        earlier_release.setattr(frames, "schema_of", lambda frame: frames.without_notes(schema_of(frame)))
        before = build(specs.impute, repo, examples=AGES).signature()
    assert build(specs.impute, repo, examples=AGES, version=2).signature() == before


@pytest.mark.fast
def test_an_edit_cannot_turn_batching_on(repo):
    build(specs.count_rows, repo, examples=["a b"])
    with (repo / "model" / "config.pbtxt").open("a") as config:
        print("dynamic_batching {}", file=config)
    with pytest.raises(tb.BuildError, match=naming("dynamic_batching", "config.pbtxt")):
        build(specs.count_rows, repo, examples=["a b"])
