"""The queue policy in generated configs."""

import pytest
import specs
from support import build, linear, rows

from tritonbuild.builder.publish import model_config
from tritonbuild.repository.queues import merges_requests, queue_policy

pytestmark = pytest.mark.fast


def with_policy(**fields):
    return {"dynamic_batching": {"default_queue_policy": fields}}


@pytest.mark.parametrize("limit", [None, 0, 1, 8])
def test_the_queue_is_bounded_with_and_without_batching(repo, limit):
    config = build(specs.Double(), repo, examples=rows(2, 3), max_batch_size=limit).config()
    policy = queue_policy(config)
    assert (policy.max_queue_size, policy.allow_timeout_override) == (1024, True)
    assert merges_requests(config) == (limit == 8)


def test_a_policy_does_not_turn_batching_on(repo):
    config = build(specs.Double(), repo, examples=rows(2, 3), config=with_policy(max_queue_size=5)).config()
    assert (queue_policy(config).max_queue_size, merges_requests(config)) == (5, False)


def test_a_policy_keeps_the_defaults_that_it_does_not_set(repo, tmp_path):
    config = build(
        linear(tmp_path / "m.onnx"), repo, config=with_policy(default_timeout_microseconds=7)
    ).config()
    policy = queue_policy(config)
    assert (policy.max_queue_size, policy.default_timeout_microseconds) == (1024, 7)
    assert merges_requests(config)


def test_a_size_of_zero_removes_the_policy(repo):
    built = build(specs.count_up, repo, examples=rows(2, 3), config=with_policy(max_queue_size=0))
    assert [built.config(name).HasField("dynamic_batching") for name in built.models] == [False, False]


@pytest.mark.parametrize(
    ("edit", "size", "merges"),
    [("", 1024, False), ("dynamic_batching { default_queue_policy { max_queue_size: 9 } }", 9, True)],
)
def test_the_bound_does_not_conflict_with_edits_to_an_earlier_build(
    repo, tmp_path, monkeypatch, edit, size, merges
):
    source, path = linear(tmp_path / "m.onnx"), repo / "model" / "config.pbtxt"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(model_config, "bound_queue", lambda config: None)
        build(source, repo)
    path.write_text(path.read_text().replace("dynamic_batching {\n}", edit))
    config = build(source, repo).config()
    assert (queue_policy(config).max_queue_size, merges_requests(config)) == (size, merges)
