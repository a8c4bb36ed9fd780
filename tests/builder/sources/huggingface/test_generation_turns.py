"""Requests that arrive while another one is being generated, through a real Triton.

The models have a huge context, so a request for all of it runs until its caller leaves.
"""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import tiny_hub
import transformers
from support import build, descendants, eventually, is_alive, statistics
from tiny_hub import generated

import tritonbuild as tb

STORY, OTHER = "Once upon a time, a fox", "The old bridge"
CONTEXT = 200_000
# Bans the end token and all but printable ASCII, so that each token is one chunk.
NO_END = {"bad_words_ids": [[token] for token in (0, *range(95, 257))]}
ENDLESS = {"max_new_tokens": CONTEXT, **NO_END}
SHORT = {"max_new_tokens": 8, **NO_END}
SEEDED = {"do_sample": True, "temperature": 1.5, "seed": 1}
KINDS = {"ctranslate2": transformers.GPT2LMHeadModel, "transformers": transformers.OlmoForCausalLM}
SHORT_QUEUE = {"dynamic_batching": {"default_queue_policy": {"max_queue_size": 8}}}


class Served(NamedTuple):
    source: str
    repository: tb.Repository
    client: tb.Client


@pytest.fixture(scope="module", params=KINDS)
def served(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param)
    source = tiny_hub.generator(home / "source", KINDS[request.param], context=CONTEXT, pad_token_id=0)
    if request.param == "transformers":  # It ignores a ban on the end token.
        transformers.GenerationConfig(bos_token_id=0, pad_token_id=0).save_pretrained(source)
    repository = build(source, home / "models", engine=request.param, config=SHORT_QUEUE)
    with tb.serve(repository) as server, tb.Client(server.grpc_url, timeout=60) as client:
        yield Served(str(source), repository, client)


@contextlib.contextmanager
def running(client, prompt=STORY, **parameters):
    """Start an endless stream, and yield a function that returns the start of its text."""
    with contextlib.closing(client.stream(prompt, parameters={**ENDLESS, **parameters})) as stream:
        chunks = [next(stream)]

        def read(count):
            chunks.extend(next(stream) for _ in range(count - len(chunks)))
            return "".join(chunks)

        yield read


@pytest.mark.parametrize(
    "parameters",
    [{}, {"num_beams": 2}, {"repetition_penalty": 1.8}],
    ids=["greedy", "beams", "penalty"],
)
def test_a_short_request_passes_a_long_one(served, parameters):
    source, _, client = served
    short = {**SHORT, **parameters}
    with running(client) as read:
        whole, chunks = client.predict(OTHER, parameters=short), list(client.stream(OTHER, parameters=short))
        long = read(100)
    assert whole == "".join(chunks) == generated(source, OTHER, **short)
    assert long == generated(source, STORY, max_new_tokens=100, **NO_END)


def test_a_request_with_a_high_limit_passes_a_long_one(served):
    source, _, client = served
    stop = generated(source, OTHER, **SHORT)[-1]
    with running(client):
        text = client.predict(OTHER, parameters={**ENDLESS, "stop": stop})
    assert text == generated(source, OTHER, stop_strings=[stop], **SHORT)


@pytest.mark.parametrize("parameters", [{}, {"repetition_penalty": 1.8}], ids=["one batch", "two batches"])
def test_the_wrapper_answers_a_short_request_that_arrived_with_a_long_one(served, parameters):
    source, _, client = served
    expected = generated(source, STORY, **SHORT, **parameters)

    async def main():
        async with tb.AsyncClient(client.url, timeout=60) as own:
            await own.predict(
                STORY, parameters=SHORT
            )  # The next two need no connection, so they leave together.
            long = asyncio.ensure_future(own.predict(STORY, parameters={**ENDLESS, **parameters}))
            short = asyncio.ensure_future(own.predict(STORY, parameters={**SHORT, **parameters}))
            assert await short == await own.predict(STORY, parameters={**SHORT, **parameters}) == expected
            assert not long.done()
            long.cancel()
            await asyncio.gather(long, return_exceptions=True)

    asyncio.run(main())


def test_seeded_samples_that_take_turns_are_what_they_are_alone(served):
    client = served.client
    short = {"max_new_tokens": 30, **NO_END, **SEEDED, "seed": 2}
    long_alone = client.predict(STORY, parameters={"max_new_tokens": 100, **NO_END, **SEEDED})
    short_alone = client.predict(OTHER, parameters=short)
    with running(client, **SEEDED) as read:
        assert client.predict(OTHER, parameters=short) == short_alone
        unseeded = {name: value for name, value in short.items() if name != "seed"}
        assert len({client.predict(OTHER, parameters=unseeded) for _ in range(3)}) == 3
        assert read(100) == long_alone


# No request is known to make CTranslate2 fail.
@pytest.mark.parametrize("served", ["transformers"], indirect=True)
def test_a_batch_that_fails_leaves_the_others_running(served):
    source, _, client = served
    with running(client) as read:
        for _ in range(5):  # This is more than can run side by side.
            with pytest.raises(tb.InferenceError, match="RuntimeError"):
                client.predict(OTHER, parameters={**SHORT, "temperature": 1e-45})  # The logits overflow.
        assert client.predict(OTHER, parameters=SHORT) == generated(source, OTHER, **SHORT)
        assert read(100) == generated(source, STORY, max_new_tokens=100, **NO_END)


def test_callers_that_have_left_free_their_places(served):
    source, _, client = served
    for _ in range(5):  # This is more than can run side by side.
        with running(client):
            pass
    assert client.predict(OTHER, parameters=SHORT) == generated(source, OTHER, **SHORT)


@pytest.mark.parametrize("method", ["predict", "stream"])
def test_a_backlog_is_refused(served, method):
    """Each request has a seed, so it needs a batch of its own, and those never end."""

    async def main():
        async with tb.AsyncClient(served.client.url, timeout=60) as client:

            async def call():
                answer = getattr(client, method)(STORY, parameters={**ENDLESS, **SEEDED})
                return await answer if method == "predict" else [chunk async for chunk in answer]

            calls = []
            while not any(each.done() for each in calls):
                assert len(calls) < 200
                calls.append(asyncio.ensure_future(call()))
                await asyncio.sleep(0.02)
            errors = [each.exception() for each in calls if each.done()]
            for each in calls:
                each.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
            return len(calls), errors

    def has_recovered():
        with contextlib.suppress(tb.Overloaded):
            return served.client.predict(OTHER, parameters=SHORT)

    count, errors = asyncio.run(main())
    assert count > 8 and {type(error) for error in errors} == {tb.Overloaded}
    eventually(has_recovered)


def test_a_server_that_stops_finishes_its_requests(served):
    source, repository, _ = served
    parameters, others = {"max_new_tokens": 1000, **NO_END}, descendants()

    def predict(url):
        with tb.Client(url) as client:  # Triton does not stop while a connection is open.
            return client.predict(STORY, parameters=parameters)

    with tb.serve(repository) as server, ThreadPoolExecutor(1) as pool:
        processes = [process for process in descendants() if process not in others]
        whole = pool.submit(predict, server.url)
        eventually(lambda: statistics(server, "model_stream")[0])
        server.stop(60)
        assert whole.result() == generated(source, STORY, **parameters)
        assert server.logs().count("successfully unloaded") == 2
    assert not any(map(is_alive, processes))
