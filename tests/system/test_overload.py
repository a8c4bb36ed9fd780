"""What a real Triton does with more requests than it can run, and with requests whose callers have left."""

import asyncio
import contextlib
import json
import os
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from naming import naming
from support import build, descendants, eventually, linear, rows, statistics

import tritonbuild as tb
from tritonbuild.client.grpc import AsyncGrpcTransport
from tritonbuild.client.transport import Address, parse_address

ONE = np.float32([[1], [2]])
SHORT_QUEUE = {"dynamic_batching": {"default_queue_policy": {"max_queue_size": 2}}}
PROTOCOLS = ["url", "grpc_url", "gateway_url"]


def sources():
    """The functions are local, so that they are pickled by value and the server does not import this module."""

    def begin(parameters):
        if "log" in parameters:
            with open(parameters["log"], "a") as log:  # noqa: PTH123
                log.write("x")
        while "gate" in parameters and not os.path.exists(parameters["gate"]):  # noqa: PTH110
            time.sleep(0.01)

    def double(x, parameters):
        begin(parameters)
        return 2 * x

    def ticks(x, parameters):
        begin(parameters)
        try:
            for number in range(parameters.get("count", 2)):
                if "sent" in parameters:
                    begin({"log": parameters["sent"]})
                yield np.full(parameters.get("size", 1), number, np.float32)
                time.sleep(parameters.get("pause", 0))
        finally:
            if "closed" in parameters:
                begin({"log": parameters["closed"]})

    def keys(x, parameters):
        yield ",".join(parameters)

    return double, ticks, keys


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path, (double, ticks, keys) = tmp_path_factory.mktemp("overload"), sources()
    streams = {"examples": ONE, "dynamic": {"output": {0: "size"}}}
    build(double, path, name="whole", examples=ONE, config=SHORT_QUEUE)
    build(double, path, name="batched", examples=ONE, max_batch_size=2, config=SHORT_QUEUE)
    # The second step has room for the three requests that can leave the first one at nearly the same time.
    roomy = {"dynamic_batching": {"default_queue_policy": {"max_queue_size": 8}}}
    build(
        tb.Pipeline(tb.Step(double, name="first"), tb.Step(double, name="second", config=roomy)),
        path,
        name="pipeline",
        examples=ONE,
        config=SHORT_QUEUE,
    )
    build(ticks, path, name="ticks", config=SHORT_QUEUE, **streams)
    build(keys, path, name="keys", examples=ONE)
    build(double, path, name="default", examples=ONE[:, 0])  # It has a batch axis but no batching.
    return build(linear(path.parent / "linear.onnx"), path, name="onnx", max_batch_size=0)


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built, gateway=True) as running:
        yield running


@pytest.fixture
def busy(server, tmp_path):
    """A context manager that keeps a model's only instance busy."""

    @contextlib.contextmanager
    def holding(name):
        log, gate = tmp_path / "holding", tmp_path / "gate"
        with ThreadPoolExecutor(1) as pool, server.client(name) as client:
            held = pool.submit(client.predict, ONE, parameters={"log": str(log), "gate": str(gate)})
            try:
                eventually(log.exists)
                yield
            finally:
                gate.touch()
            held.result()

    return holding


@pytest.fixture
def remote(monkeypatch):
    """Make clients behave as if the server were on another machine."""
    monkeypatch.setattr(Address, "is_local", False)
    monkeypatch.setenv("no_proxy", "*")


def count(path):
    return len(path.read_text()) if path.exists() else 0


def test_check_has_nothing_to_report(built):
    assert [finding for finding in tb.check(built) if "python" not in finding.code] == []


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ["whole", "batched", "pipeline", "ticks"])
def test_a_full_queue_refuses_requests(server, busy, name, protocol):
    client = tb.Client(getattr(server, protocol), name)
    with ThreadPoolExecutor(5) as pool, busy(name):
        calls = [pool.submit(client.predict, ONE) for _ in range(5)]
        eventually(lambda: sum(call.done() for call in calls) == 3)
        refused = [call.exception() for call in calls if call.done()]
    for error in refused:
        with pytest.raises(tb.Overloaded, match=naming(name, "max_queue_size")):
            raise error
        assert error.status == 429
    assert sum(call.exception() is None for call in calls) == 2


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_full_queue_refuses_async_streams(server, busy, protocol):
    async def main():
        async with tb.AsyncClient(getattr(server, protocol), "ticks") as client:

            async def read():
                return [chunk async for chunk in client.stream(ONE)]

            with busy("ticks"):
                calls = [asyncio.ensure_future(read()) for _ in range(3)]
                await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            return await asyncio.gather(*calls, return_exceptions=True)

    assert sorted(type(result).__name__ for result in asyncio.run(main())) == ["Overloaded", "list", "list"]


def test_the_gateway_answers_a_full_queue_with_429(server, busy):
    def post():
        body = json.dumps({"inputs": ONE.tolist()}).encode()
        urllib.request.urlopen(f"{server.gateway_url}/predict/whole", body).close()

    with ThreadPoolExecutor(3) as pool, busy("whole"):
        calls = [pool.submit(post) for _ in range(3)]
        eventually(lambda: any(call.done() for call in calls))
    (error,) = filter(None, (call.exception() for call in calls))
    with error:
        assert (error.status, error.headers["Retry-After"]) == (429, "1")
        assert json.load(error)["error"]["code"] == "overloaded"


@pytest.mark.slow
def test_a_burst_is_not_refused_and_not_merged(server):
    async def burst(name, inputs):
        async with tb.AsyncClient(server.grpc_url, name) as client:
            return await asyncio.gather(*map(client.predict, inputs))

    inputs = [rows(1 + number % 3, 1, number)[:, 0] for number in range(500)]
    for x, y in zip(inputs, asyncio.run(burst("default", inputs)), strict=True):
        np.testing.assert_array_equal(y, 2 * x)
    assert statistics(server, "default") == (sum(map(len, inputs)), 500)
    before = statistics(server, "onnx")[1]
    asyncio.run(burst("onnx", [rows(2)] * 500))
    assert statistics(server, "onnx")[1] == before + 500


@pytest.mark.parametrize("kind", ["spec", "onnx"])
def test_the_batcher_does_not_preempt_an_instance(repo, tmp_path, kind):
    build(sources()[0] if kind == "spec" else linear(tmp_path / "m.onnx"), repo, examples=rows(2))
    others = descendants()
    with tb.serve(repo):
        processes = {process.name(): process for process in descendants() if process not in others}
        threads = processes["tritonserver"].threads()
        assert {os.sched_getscheduler(thread.id) for thread in threads} == {os.SCHED_BATCH}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ["whole", "batched", "pipeline", "ticks"])
def test_a_request_that_timed_out_in_the_queue_never_starts(server, busy, tmp_path, name, protocol):
    client = tb.Client(getattr(server, protocol), name)
    client.predict(ONE)
    with busy(name), pytest.raises(tb.InferenceTimeout):
        client.predict(ONE, parameters={"log": str(tmp_path / "log")}, timeout=0.3)
    client.predict(ONE)
    assert count(tmp_path / "log") == 0


def test_a_request_that_triton_expires_raises_a_timeout(server, busy):
    with busy("whole"), pytest.raises(tb.InferenceTimeout, match=naming("whole", "timeout")) as raised:
        server.client("whole").predict(ONE, parameters={"timeout": 1000})
    assert raised.value.status == 504


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("method", ["predict", "stream"])
def test_a_request_that_is_canceled_in_the_queue_never_starts(server, busy, tmp_path, protocol, method):
    async def main():
        async with tb.AsyncClient(getattr(server, protocol), "ticks") as client:
            call = getattr(client, method)(ONE, parameters={"log": str(tmp_path / "log")})
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(call if method == "predict" else anext(call), 0.6)
            await asyncio.sleep(0.3)  # The gateway needs a moment to notice.

    with busy("ticks"):
        asyncio.run(main())
    server.client("ticks").predict(ONE)
    assert count(tmp_path / "log") == 0


def test_a_backlog_is_canceled_one_request_at_a_time_from_the_oldest(server):
    async def main():
        transport = AsyncGrpcTransport(parse_address(server.grpc_url, {}), "")
        calls = [asyncio.Future() for _ in range(4)]
        for age, call in enumerate(calls):
            transport._abandon(call, asyncio.get_running_loop().time() - age)
        await asyncio.wait(calls[3:])
        assert [call.cancelled() for call in calls] == [True, False, False, True]
        calls[2].set_result(None)
        await asyncio.wait(calls)
        assert calls[1].cancelled() and not transport.abandoned
        await transport.close()

    asyncio.run(main())


def endless(tmp_path):
    return {"count": 10_000, "pause": 0.07, "closed": str(tmp_path / "closed")}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("method", ["predict", "stream"])
@pytest.mark.parametrize("where", ["local", "remote"])
def test_a_timeout_stops_the_generator(server, tmp_path, request, protocol, method, where):
    if where == "remote":
        request.getfixturevalue("remote")
    call = getattr(tb.Client(getattr(server, protocol), "ticks"), method)
    with pytest.raises(tb.InferenceTimeout):
        list(call(ONE, parameters=endless(tmp_path), timeout=0.6))
    eventually((tmp_path / "closed").exists)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_closing_a_stream_stops_the_generator(server, tmp_path, protocol):
    chunks = tb.Client(getattr(server, protocol), "ticks").stream(ONE, parameters=endless(tmp_path))
    assert next(chunks).tolist() == [0]
    chunks.close()
    eventually((tmp_path / "closed").exists)


def test_canceling_a_remote_predict_stops_the_generator(server, tmp_path, remote):
    async def main():
        async with tb.AsyncClient(server.grpc_url, "ticks") as client:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.predict(ONE, parameters=endless(tmp_path)), 0.6)
            await asyncio.to_thread(eventually, (tmp_path / "closed").exists)

    asyncio.run(main())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_deadline_is_not_among_the_parameters(server, protocol):
    client = tb.Client(getattr(server, protocol), "keys", timeout=60)
    assert client.predict(ONE, parameters={"own": 1}) == "own"
    assert list(client.stream(ONE, parameters={"own": 1})) == ["own"]


@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_a_paused_reader_pauses_the_generator(server, tmp_path, protocol):
    sent, parameters = tmp_path / "sent", {"count": 20, "size": 250_000}  # Each chunk has 1 MB.
    client = tb.Client(getattr(server, protocol), "ticks")
    chunks = client.stream(ONE, parameters={**parameters, "sent": str(sent)})
    assert next(chunks)[0] == 0
    eventually(lambda: count(sent) >= 8)
    time.sleep(1)
    assert count(sent) <= 10
    assert [chunk[0] for chunk in chunks] == list(range(1, 20))


def test_a_paused_reader_of_the_gateway_pauses_the_generator(server, tmp_path):
    parameters = {
        "count": 10_000,
        "size": 250_000,
        "sent": str(tmp_path / "sent"),
        "closed": str(tmp_path / "closed"),
    }
    body = json.dumps({"inputs": ONE.tolist(), "parameters": parameters, "stream": True}).encode()
    with urllib.request.urlopen(f"{server.gateway_url}/predict/ticks", body):
        eventually(lambda: count(tmp_path / "sent") >= 8)
        time.sleep(2)
        assert count(tmp_path / "sent") < 40  # The sockets hold some chunks too.
    eventually((tmp_path / "closed").exists)
