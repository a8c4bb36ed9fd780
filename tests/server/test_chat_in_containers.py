"""A chat model in the test image, which has neither Jinja nor transformers."""

import pytest
import tiny_hub
from gateway_calls import post
from support import build

import tritonbuild as tb

pytestmark = pytest.mark.slow

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The repository, and the answer of transformers."""
    home = tmp_path_factory.mktemp("chat")
    source = tiny_hub.chatter(home / "source")
    return build(source, home / "models"), tiny_hub.answered(source, HI)[0]


def test_a_conversation_goes_through_sagemakers_route(model, image):
    with tb.serve(model[0], image=image, sagemaker=True) as server:
        assert list(server.client().predict([HI])) == [model[1]]


def test_the_gateway_works_in_front_of_a_container(model, image):
    with tb.serve(model[0], image=image, gateway=True) as server:
        answer = post(server, "/v1/chat/completions", {"model": "model", "messages": HI, "max_tokens": 20})
        assert answer.json()["choices"][0]["message"]["content"] == model[1]
