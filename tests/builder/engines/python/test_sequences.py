"""Specs that keep state behind Triton's sequence batcher."""

import json
from concurrent.futures import ThreadPoolExecutor

import call_specs as specs
import numpy as np
import pytest
import urllib3
from naming import any_names, naming
from support import build, cli_in_process, rows, statuses

import tritonbuild as tb
from tritonbuild._backends.common.sequences import Position, Sequences
from tritonbuild.deploy.replay import replay

BATCHER = {"sequence_batching": {}}
START = {"name": "START", "control": [{"kind": "CONTROL_SEQUENCE_START", "fp32_false_true": [0, 1]}]}


def at(number, start=False, end=False):
    return {"sequence_id": number, "sequence_start": start, "sequence_end": end}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("sequences") / "models"
    direct = {"sequence_batching": {"direct": {}, "control_input": [START]}}
    build(specs.RunningTotal(), path, name="direct", examples=rows(2), config=direct, max_batch_size=8)
    tb.build(specs.echo_history, path, name="history", examples=["a", "b"], config=BATCHER)
    options = {"config": BATCHER, "instances": 2, "warmup": True}
    return tb.build(specs.RunningTotal(), path, name="total", examples=rows(1), **options)


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built, gateway=True) as running:
        yield running


@pytest.mark.parametrize("name", ["total", "history"])
def test_the_build_checks_whole_sequences(built, name):
    report = built.report(name)
    assert statuses(report) == {"parity": "passed", "sequence": "passed", "triton": "passed"}
    assert report.warnings == ()
    assert any_names(report.notes, "max_sequence_idle_microseconds", 60)


@pytest.mark.parametrize(("name", "protocol"), [("total", "url"), ("total", "grpc_url"), ("direct", "url")])
def test_concurrent_sequences_have_their_own_state(server, name, protocol):
    ids, steps = [1, "1", 2, "caller", 2**40, "é"], 5
    with tb.Client(getattr(server, protocol), name) as client, ThreadPoolExecutor(len(ids)) as pool:
        data = [rows(steps, seed=seed) for seed in range(len(ids))]
        for step in range(steps):
            flags = step == 0, step == steps - 1
            calls = [
                pool.submit(client.predict, own[step], parameters=at(number, *flags))
                for number, own in zip(ids, data, strict=True)
            ]
            for number, own, call in zip(ids, data, calls, strict=True):
                np.testing.assert_allclose(call.result()["total"], own.cumsum(0)[step], rtol=1e-6)
                assert call.result()["place"] == f"{number!r} {flags[0]} {flags[1]}"


@pytest.mark.parametrize("is_local", [False, True])
def test_starting_ending_and_failing(built, server, is_local):
    ones = np.ones(4, np.float32)
    with tb.load(built, "total") if is_local else server.client("total") as client:
        client.predict(ones, parameters=at(7, start=True))
        with pytest.raises(tb.InferenceError, match="too small"):
            client.predict(-9999 * ones, parameters=at(8, start=True, end=True))
        assert client.predict(ones, parameters=at(7))["total"][0] == 2
        assert client.predict(ones, parameters=at(7, start=True, end=True))["total"][0] == 1
        with pytest.raises(tb.InferenceError, match=naming(7)):
            client.predict(ones, parameters=at(7))
        for parameters in (None, at(""), at(-1), at(1.5)):
            with pytest.raises(tb.RequestError, match=naming("sequence_id")):
                client.predict(ones, parameters=parameters)


def test_a_batched_sequence_takes_one_row_at_a_time(server):
    with pytest.raises(tb.RequestError, match=naming("direct", 3)):
        server.client("direct").predict(rows(3), parameters=at(9, start=True))


def test_a_stream_and_its_wrapper_share_the_state(server):
    client = server.client("history")
    assert client.predict("a", parameters=at("s", start=True)) == "a"
    assert list(client.stream("b", parameters=at("s"))) == ["a", "b"]
    assert client.predict("c", parameters=at("s", end=True)) == "abc"


def test_the_command_line_and_the_gateway_continue_one_sequence(server):
    first = json.dumps(at("shell", start=True))
    cli_in_process("predict", server.url, "[1, 2, 3, 4]", "-m", "total", "--parameters", first)
    url, body = f"{server.gateway_url}/predict/total", {"inputs": [1, 1, 1, 1]}
    last = {**body, "parameters": at("shell", end=True)}
    assert urllib3.request("POST", url, json=last).json()["outputs"]["total"] == [2, 3, 4, 5]
    assert [urllib3.request("POST", url, json=own).status for own in (last, body)] == [400, 400]


@pytest.mark.parametrize("name", ["total", "direct", "history"])
def test_a_deployment_replays_the_examples(built, server, name):
    assert replay(server.client(name), built, False, None).status == "passed"


def test_a_stateful_step_in_a_pipeline(repo):
    pipeline = tb.Pipeline(tb.Step(specs.running_total, config=BATCHER), specs.weigh)
    assert statuses(tb.build(pipeline, repo, examples=rows(1)).report())["triton"] == "passed"


def test_state_that_sequences_share_gets_a_warning(repo):
    report = build(specs.SharedTotal(), repo, examples=rows(1), config=BATCHER).report()
    assert any_names(report.warnings, "sequence.state")


def test_an_input_can_still_be_called_sequence(repo):
    with tb.load(build(specs.ReadsDna(), repo, examples="GATTACA", config=BATCHER)) as client:
        assert client.predict("GGC") == 2


def test_the_sequence_argument_needs_the_batcher(repo):
    with pytest.raises(tb.BuildError, match=naming("sequence_batching")):
        build(specs.running_total, repo, examples=rows(1))


@pytest.mark.fast
def test_the_state_of_an_abandoned_sequence_is_dropped():
    times = iter([0, 0, 30, 80, 80])
    sequences = Sequences(idle_seconds=10, clock=lambda: next(times))
    for name in ("abandoned", "queued"):
        sequences.enter(Position(name, True, False)).state["name"] = name
    assert sequences.enter(Position("queued", False, False)).state == {"name": "queued"}
    assert sequences.enter(Position("queued", False, False)).state == {"name": "queued"}
    with pytest.raises(LookupError, match="abandoned"):
        sequences.enter(Position("abandoned", False, False))
