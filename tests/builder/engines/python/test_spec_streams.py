"""Specs that yield their output in chunks, served by real Triton."""

import asyncio
import json
import urllib.request

import numpy as np
import pytest
import specs
from naming import naming
from support import build, eventually, rows, start_python

import tritonbuild as tb

ONE = np.float32([[1, 2, 3]])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("streams")
    sources = {
        "words": (specs.Words(), ["a b"]),
        "count_up": (specs.count_up, ONE),
        "chunks": (specs.chunks, b"ab"),
        "endless": (specs.endless, ONE),
    }
    for name, (source, examples) in sources.items():
        repository = build(source, path, name=name, examples=examples)
    return repository


def test_a_plain_http_request_works_without_the_tritonbuild_client(server):
    body = {"inputs": [{"name": "input", "datatype": "BYTES", "shape": [1], "data": ["a b"]}]}
    with urllib.request.urlopen(f"{server.url}/v2/models/words/infer", json.dumps(body).encode()) as response:
        assert json.load(response)["outputs"][0]["data"] == ["<a><b>"]


def test_streams_and_their_collected_form(connect):
    words, numbers = connect("words"), connect("count_up")
    assert list(words.stream("a é c")) == ["<a>", "<é>", "<c>"]
    assert words.predict("a é c") == "<a><é><c>"
    assert words.predict("") == ""
    assert [chunk.tolist() for chunk in numbers.stream([1, 2, 3])] == [[1, 2, 3], [2, 3, 4], [3, 4, 5]]
    np.testing.assert_array_equal(numbers.predict(rows(2, 3)), np.stack(list(specs.count_up(rows(2, 3))), 1))
    assert next(connect("endless").stream(ONE)) == "again"


@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_a_chunk_arrives_before_the_next_is_produced(server, tmp_path, protocol):
    chunks = tb.Client(getattr(server, protocol), "words").stream(
        "a b", parameters={"gate": str(tmp_path / "go")}
    )
    assert next(chunks) == "<a>"
    (tmp_path / "go").touch()
    assert list(chunks) == ["<b>"]


def test_a_cancelled_stream_stops_the_work(connect, tmp_path):
    words = [f"w{index}" for index in range(10_000)]
    chunks = connect("words").stream(
        " ".join(words), parameters={"pause": 0.01, "done": str(tmp_path / "done")}
    )
    assert next(chunks) == "<w0>"
    chunks.close()
    eventually(lambda: (tmp_path / "done").exists() and (tmp_path / "done").read_text())
    assert (tmp_path / "done").read_text() != words[-1]


@pytest.mark.slow
def test_the_server_survives_streams_that_are_closed_as_they_finish(server):
    """If each of these were canceled at once, Triton 24.10 would crash after about a thousand."""
    client = server.client("words", timeout=30)
    assert {next(client.stream("a b c")) for _ in range(4000)} == {"<a>"}


def test_a_program_exits_cleanly_with_a_stream_open(server):
    code = """
        import sys, tritonbuild as tb
        chunks = tb.Client(sys.argv[1], "words").stream("a b", parameters={"pause": 0.3})
        print(next(chunks))
    """
    with start_python(code, server.grpc_url, stderr=-1) as program:
        try:
            assert program.communicate(timeout=60) == ("<a>\n", "")
        finally:
            program.kill()


@pytest.mark.slow
def test_an_endless_stream_is_not_collected_forever(server):
    with pytest.raises(tb.InferenceError, match=naming("100,000", "stream")):
        server.client("endless").predict(ONE)


def test_a_stream_that_fails_midway(server):
    for client in (server.client("words"), tb.Client(server.url, "words")):
        chunks = client.stream("a boom")
        assert next(chunks) == "<a>"
        with pytest.raises(tb.InferenceError, match=naming("RuntimeError", "it went boom")):
            next(chunks)
        with pytest.raises(tb.InferenceError, match="it went boom"):
            client.predict("a boom")


@pytest.mark.slow
def test_the_server_survives_many_streams_that_fail(server):
    client = server.client("words")
    for _ in range(500):
        with pytest.raises(tb.InferenceError, match="it went boom"):
            list(client.stream("a boom"))


@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_async_streams(server, protocol):
    async def main():
        async with tb.AsyncClient(getattr(server, protocol), "count_up") as client:
            return [chunk.tolist() async for chunk in client.stream([0, 0, 1])]

    assert asyncio.run(main()) == [[0, 0, 1], [1, 1, 2], [2, 2, 3]]


def test_http_rejects_a_stream_that_cannot_be_encoded_as_json(server):
    with pytest.raises(tb.RequestError, match=naming("input", "gRPC")):
        next(tb.Client(server.url, "chunks").stream(b"\xff"))
    assert list(server.client("chunks").stream(b"\xff\x00")) == [b"\xff", b"\x00"]


def test_the_weights_of_a_stream_are_in_one_model(built):
    assert not built.config("words").model_transaction_policy.decoupled
    assert built.config("words_stream").model_transaction_policy.decoupled
    assert [path.parts[-3] for path in built.path.glob("words*/1/spec.pkl")] == ["words_stream"]


def test_the_streaming_model_is_removed_when_the_spec_stops_yielding(repo):
    assert tb.build(specs.count_up, repo, name="steps", examples=ONE).models == ["steps", "steps_stream"]
    with pytest.raises(tb.BuildError, match=naming("steps_stream", "steps")):
        build(specs.Double(), repo, name="steps_stream", examples=ONE)
    assert build(specs.Double(), repo, name="steps", examples=ONE).models == ["steps"]
