"""An error about the choice of a model names only models that would work instead."""

import pytest
from naming import names, naming

import tritonbuild as tb
from tritonbuild.repository.archive import members_of
from tritonbuild.repository.config import STREAM_KEY
from tritonbuild.repository.reader import choose_model

pytestmark = pytest.mark.fast

DECOUPLED = "model_transaction_policy { decoupled: true }"


@pytest.fixture
def repository(tmp_path):
    configs = {
        "chat": f'parameters {{ key: "{STREAM_KEY}" value {{ string_value: "chat_stream" }} }}',
        "chat_stream": DECOUPLED,
        "ticker": DECOUPLED,
    }
    for name, config in configs.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.pbtxt").write_text(config)
    return tb.Repository(tmp_path)


def test_the_error_for_a_decoupled_model_names_its_wrapper_if_it_has_one(repository):
    with pytest.raises(tb.DeployError, match=naming("'chat_stream'", "'chat'")):
        members_of(repository, "chat_stream", multi_model=False)
    assert members_of(repository, "chat", multi_model=False) == ["chat", "chat_stream"]
    with pytest.raises(tb.DeployError, match=naming("'chat'", "single-model")):
        members_of(repository, "chat_stream", multi_model=True)
    with pytest.raises(tb.DeployError, match=naming("ticker")) as raised:
        members_of(repository, "ticker", multi_model=False)
    assert not names(str(raised.value), "chat")


def test_a_model_that_is_not_served_is_not_reported_as_missing_from_the_repository(repository):
    with pytest.raises(tb.TritonBuildError, match=naming("ticker", "server", "chat")):
        choose_model(repository, "ticker", among=["chat"])
