"""The config that a build writes, read back with Triton's own schema."""

import logging

import pytest
from google.protobuf import text_format
from naming import any_names, names, naming
from support import build, linear, rows, statuses
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

import tritonbuild as tb
from tritonbuild.repository.queues import merges_requests
from tritonbuild.repository.targets import resolve_target


@pytest.fixture
def source(tmp_path):
    return linear(tmp_path / "m.onnx")


def written(repo):
    return text_format.Parse((repo / "model" / "config.pbtxt").read_text(), ModelConfig())


@pytest.mark.fast
def test_defaults(source, repo):
    build(source, repo, examples=rows(2))
    config = written(repo)
    assert (config.name, config.backend, config.max_batch_size) == ("model", "onnxruntime", 32)
    assert [list(tensor.dims) for tensor in (*config.input, *config.output)] == [[4], [3]]
    assert merges_requests(config)
    assert [(group.count, group.kind) for group in config.instance_group] == [
        (1, ModelInstanceGroup.KIND_AUTO)
    ]
    file = config.model_warmup[0].inputs["x"].input_data_file
    assert (repo / "model" / "warmup" / file).read_bytes() == rows(2)[0].tobytes()


def test_instance_groups_for_gpus_are_checked_on_the_cpu(source, repo):
    groups = [tb.InstanceGroup(2, "cpu"), tb.InstanceGroup(3, [0, 2]), tb.InstanceGroup(1)]
    built = tb.build(source, repo, instances=groups, device="gpu")
    kinds = [
        (g.count, ModelInstanceGroup.Kind.Name(g.kind), list(g.gpus)) for g in written(repo).instance_group
    ]
    assert kinds == [(2, "KIND_CPU", []), (3, "KIND_GPU", [0, 2]), (1, "KIND_GPU", [])]
    assert statuses(built.report())["triton"] == "passed"
    assert names(built.report().checks[1].detail, "CPU")


@pytest.mark.fast
@pytest.mark.parametrize(
    "extra",
    [
        {
            "max_batch_size": 4,
            "dynamic_batching": {"max_queue_delay_microseconds": 50},
            "parameters": {"intra_op_thread_count": 1},
            "instance_group": [{"count": 2, "kind": "KIND_CPU"}],
            "input": [{"name": "x", "dims": [4]}],
        },
        """max_batch_size: 4  dynamic_batching { max_queue_delay_microseconds: 50 }
        parameters { key: "intra_op_thread_count" value { string_value: "1" } }
        instance_group { count: 2 kind: KIND_CPU }  input { name: "x" dims: 4 }""",
    ],
)
def test_any_field_through_config(source, repo, extra):
    built = build(source, repo, config=extra, warmup=False)
    config = written(repo)
    assert config.dynamic_batching.max_queue_delay_microseconds == 50
    assert config.parameters["intra_op_thread_count"].string_value == "1"
    assert [group.count for group in config.instance_group] == [2]
    assert [list(tensor.dims) for tensor in config.input] == [[4]]
    assert config.max_batch_size == 4
    assert names(built.report().batching, 4)
    assert not config.model_warmup
    assert not (repo / "model" / "warmup").exists()


def test_batching_can_be_turned_off_through_config(source, repo):
    build(source, repo, config="max_batch_size: 0")
    assert (written(repo).max_batch_size, list(written(repo).input[0].dims)) == (0, [-1, 4])


@pytest.mark.fast
@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"config": {"dynamic_bathing": {}}}, ["dynamic_bathing", "dynamic_batching"]),
        ({"config": "input { name: "}, ["config", "Expected string"]),
        ({"config": {"output": [{"name": "y", "dims": [-1]}]}}, ["y", "[-1]", "[3]"]),
        ({"config": {"input": [{"name": "z", "dims": [4]}]}}, ["z", "x"]),
        ({"config": {"name": "other"}}, ["other", "model"]),
        ({"config": {"backend": "tensorrt"}}, ["backend", "tensorrt", "onnxruntime"]),
        ({"config": {"max_batch_size": 4}, "max_batch_size": 8}, ["max_batch_size", 4, 8]),
        ({"config": {"dynamic_batching": {"preferred_batch_size": [64]}}}, ["preferred_batch_size", 64, 32]),
        (
            {"config": {"dynamic_batching": {"priority_levels": 2, "default_priority_level": 3}}},
            ["default_priority_level", 3, 2],
        ),
        ({"name": "../out"}, ["name", "../out"]),
        ({"name": "two words"}, ["name", "two words"]),
        ({"version": 0}, ["version", 0, 1]),
        ({"instances": 0}, ["count", 0, 1]),
        ({"device": "cuda"}, ["device", "cuda"]),
        ({"max_batch_size": -1}, ["max_batch_size", -1]),
        ({"target": "latest"}, ["target", "latest"]),
        ({"target": 24.12}, ["target", 24.12]),
        ({"format": "pickle"}, ["format", "pickle"]),
    ],
)
def test_bad_settings_are_rejected(source, repo, options, values):
    with pytest.raises(tb.BuildError, match=naming(*values)):
        build(source, repo, **options)
    assert list(repo.parent.iterdir()) == [source]


def test_a_setting_that_only_triton_rejects(source, repo):
    with pytest.raises(tb.BuildError, match=naming("failed to load 'model'", "execution_mode")):
        tb.build(source, repo, config={"parameters": {"execution_mode": "7"}})
    assert list(repo.parent.iterdir()) == [source]


@pytest.mark.fast
def test_targets(caplog, tmp_path, monkeypatch):
    image = resolve_target("example.test:5000/tritonserver:24.01-py3")
    assert (image.release, image.python, image.max_ir, image.max_opset) == ("24.01", "3.10", 9, 19)
    assert not caplog.records
    with caplog.at_level(logging.WARNING):
        assert resolve_target("29.01").max_opset == 25
    assert any_names(caplog.messages, "29.01", "TRITONBUILD_IMAGES")
    (tmp_path / "facts.json").write_text('{"releases": {"29.01": {"max_opset": 30}}}')
    monkeypatch.setenv("TRITONBUILD_IMAGES", str(tmp_path / "facts.json"))
    caplog.clear()
    assert (resolve_target("29.01").max_opset, caplog.text) == (30, "")
