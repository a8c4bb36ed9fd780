"""Inputs that a call may leave out."""

import json
from concurrent.futures import ThreadPoolExecutor

import call_specs as specs
import numpy as np
import pytest
import torch
import urllib3
from naming import any_names, names, naming
from support import build, cli_in_process, rows, statuses

import tritonbuild as tb

X, W, S = rows(2), rows(2, seed=1), rows(2, seed=2)
WAITING = {"dynamic_batching": {"max_queue_delay_microseconds": 200_000}}


def optional(repo, name=None):
    return [spec.name for spec in repo.signature(name).inputs if spec.optional]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("optional") / "models"
    build(specs.Masked(), path, name="masked", examples=[X, {"x": X, "mask": W}], warmup=True)
    build(specs.greet, path, name="greet", examples={"name": "Ada", "greeting": "Hi"})
    build(specs.repeat, path, name="repeat", examples={"text": "a", "times": 3})
    example = {"x": X, "weights": W, "shift": S}
    return tb.build(specs.weigh, path, name="weigh", examples=example, max_batch_size=8, config=WAITING)


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built, gateway=True) as running:
        yield running


def test_the_report_covers_each_input_left_out(built):
    assert optional(built, "weigh") == ["weights", "shift"]
    checks = built.report("weigh").checks
    assert [check.name for check in checks] == ["parity", "optional", "optional", "optional", "triton"]
    assert {check.status for check in checks} == {"passed"}
    assert any_names([check.detail for check in checks], "weights", "shift")
    assert [finding for finding in tb.check(built) if finding.severity == "error"] == []


@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_ways_to_leave_an_input_out(server, protocol):
    with tb.Client(getattr(server, protocol), "masked") as client:
        for call in ((X,), ({"x": X},), (X, None), ({"x": X, "mask": None},)):
            np.testing.assert_allclose(client.predict(*call), X * 10)
        np.testing.assert_allclose(client.predict(X, W, parameters={"add": 1}), X * 10 * W + 1)
        with pytest.raises(tb.RequestError, match=naming("x")):
            client.predict({"mask": W})
    np.testing.assert_allclose(server.client("weigh").predict(X, W), X * W)


def test_requests_with_different_inputs_wait_in_one_queue(server):
    sets = [(), ("weights",), ("shift",), ("weights", "shift")]
    calls = [
        {name: rows(1, seed=3 * number + k) for k, name in enumerate(("x", *sets[number // 2 % 4]))}
        for number in range(16)
    ]
    with ThreadPoolExecutor(16) as pool:
        outputs = list(pool.map(server.client("weigh").predict, calls))
    for call, output in zip(calls, outputs, strict=True):
        np.testing.assert_array_equal(output, specs.weigh(**call))


def test_a_stream_with_an_optional_scalar(server):
    client = server.client("repeat")
    assert client.predict("ab") == "abab"
    assert list(client.stream({"text": "a", "times": 3})) == ["a"] * 3


def test_the_command_line_and_the_gateway(server):
    for inputs, expected in (({"name": "Bo"}, "Hello, Bo"), ({"name": "Bo", "greeting": "Hej"}, "Hej, Bo")):
        printed = cli_in_process("predict", server.url, json.dumps(inputs), "-m", "greet").stdout
        assert json.loads(printed) == {"output": expected}
        response = urllib3.request("POST", f"{server.gateway_url}/predict/greet", json={"inputs": inputs})
        assert response.json() == {"outputs": {"output": expected}}


def test_a_key_that_some_examples_lack_is_optional(repo):
    longer = rows(2, width=6)
    built = build(specs.from_a_dict, repo, examples=[{"x": longer}, {"x": X, "bias": W}])
    with tb.load(built) as client:
        np.testing.assert_array_equal(client.predict({"x": longer}), longer)
        np.testing.assert_array_equal(client.predict({"x": X, "bias": S}), X + S)


def test_a_default_that_does_not_work_stays_required(repo):
    built = build(specs.needs_its_mask, repo, examples={"x": X, "mask": W})
    assert optional(built) == []
    assert any_names(built.report().notes, "mask", "required")


def test_a_default_that_mixes_rows_is_not_batched(repo):
    with pytest.raises(tb.BuildError, match=naming("mean", "max_batch_size")):
        build(specs.center, repo, examples=[{"x": X, "mean": W}, {"x": X}], max_batch_size=8)
    built = build(specs.center, repo, examples={"x": X, "mean": W}, max_batch_size=8)
    assert (optional(built), built.signature().max_batch_size) == ([], 8)


def test_one_example_must_have_every_input(repo):
    with pytest.raises(tb.BuildError, match=naming("weights", "shift")):
        build(specs.weigh, repo, examples=[{"x": X, "weights": W}, {"x": X, "shift": S}])


def test_a_tuple_still_goes_to_the_only_required_argument(repo):
    with tb.load(build(specs.takes_a_pair, repo, examples=(X, W))) as client:
        np.testing.assert_array_equal(client.predict(X, S), specs.takes_a_pair((X, S)))
    with pytest.raises(tb.BuildError, match=naming('{"x": ..., "mean": ...}')):
        build(specs.center, repo, examples=(X, W))


def test_a_new_version_does_not_change_what_an_earlier_one_requires(repo):
    build(specs.needs_its_mask, repo, examples={"x": X, "mask": W})
    built = build(specs.Masked(), repo, examples={"x": X, "mask": W}, version=2)
    assert optional(built) == []
    assert any_names(built.report().warnings, "mask")


def gated():
    """The class is local, so that the model does not import this file."""

    class Gated(torch.nn.Linear):
        def forward(self, x, gate=0.5):
            return torch.nn.functional.linear(x, self.weight, self.bias) * gate

    return Gated(4, 4)


def test_a_torch_module_in_the_python_format(repo):
    module = gated()
    built = build(module, repo, examples=(X, W), format="python")
    assert statuses(built.report())["optional"] == "passed"
    with tb.load(built) as client, torch.no_grad():
        for call in ((S,), (S, X)):
            np.testing.assert_allclose(client.predict(*call), module(*map(torch.tensor, call)), rtol=1e-5)


def test_an_export_says_that_the_input_is_required(repo):
    with pytest.raises(tb.BuildError, match=naming("gate", 'format="python"')):
        build(gated(), repo, examples=[(X,), (X, W)])
    built = build(gated(), repo, examples=(X, W))
    assert optional(built) == []
    assert any(names(note, "gate", "required", 'format="python"') for note in built.report().notes)
