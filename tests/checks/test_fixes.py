"""Where one code has several causes, the fix fits the cause and names the value to use."""

import errno
import json

import pytest
from naming import names
from onnx import parser, save
from support import EXECUTE, VECTOR, linear, python_model

import tritonbuild as tb

pytestmark = pytest.mark.fast

CPU_IMAGE = "763104351884.dkr.ecr.us-west-2.amazonaws.com/sagemaker-tritonserver:25.09-py3-cpu"


def fix_for(repo, code, target=None):
    [finding] = [finding for finding in tb.check(repo, target) if finding.code == code]
    return finding.fix


def write_model(repo, config):
    (repo / "model/1").mkdir(parents=True, exist_ok=True)
    (repo / "model/config.pbtxt").write_text(config)


@pytest.mark.parametrize(
    ("config", "code", "value"),
    [
        ('max_batch_size: "8"', "invalid-value", "`max_batch_size: 8`"),
        ("max_batch_size: 9999999999", "invalid-value", 32),
        ("name: model", "invalid-value", '`name: "model"`'),
        (r'name: "a\model"', "invalid-value", "backslash"),
        ("dynamic_batching { priority_levels: -1 }", "invalid-value", "non-negative"),
        ("dynamic_batching { preferred_batch_size: [2, 4] }", "preferred-batch-size", "`max_batch_size: 4`"),
        ("instance_group { gpus: -1 }", "missing-gpu", "`gpus: [0]`"),
    ],
)
def test_the_fix_names_the_value(repo, config, code, value):
    python_model(repo, "model", f"{VECTOR} {config}", EXECUTE)
    assert names(fix_for(repo, code), value)


def test_an_ensemble_is_a_platform_and_not_a_backend(repo):
    write_model(repo, 'backend: "ensemble"')
    assert names(fix_for(repo, "unknown-backend"), '`platform: "ensemble"`')


@pytest.mark.parametrize(("backend", "can_use_cpu"), [("onnxruntime", True), ("tensorrt", False)])
def test_a_plan_is_not_advised_to_use_the_cpu(repo, backend, can_use_cpu):
    write_model(repo, f'backend: "{backend}" instance_group {{ kind: KIND_GPU }}')
    assert names(fix_for(repo, "missing-gpu", CPU_IMAGE), "KIND_CPU") == can_use_cpu


@pytest.mark.parametrize(("instances", "threads", "reduce"), [(2, '"2"', False), (6, '"1"', True)])
def test_the_advised_threads_fit_the_cores(repo, monkeypatch, instances, threads, reduce):
    monkeypatch.setattr("tritonbuild.checks.rules.advice.usable_cores", lambda: 4)
    write_model(repo, f'backend: "onnxruntime" instance_group {{ count: {instances} }}')
    fix = fix_for(repo, "too-many-threads")
    assert names(fix, threads) and names(fix, "instance_group") == reduce


@pytest.mark.parametrize(("manifest", "is_newer"), [({"format": 99}, True), ({}, False)])
def test_only_a_newer_manifest_needs_an_upgrade(repo, manifest, is_newer):
    (python_model(repo, "model", VECTOR, EXECUTE) / "tritonbuild.json").write_text(json.dumps(manifest))
    assert names(fix_for(repo, "invalid-manifest"), "upgrade") == is_newer


@pytest.mark.parametrize(
    ("error", "is_unreadable"),
    [(PermissionError(errno.EACCES, "Denied"), True), (OSError("too large"), False)],
)
def test_unreadable_code_is_not_treated_as_too_large(repo, monkeypatch, error, is_unreadable):
    def parse_code(path):
        raise error

    monkeypatch.setattr("tritonbuild.checks.rules.python_model.parse_code", parse_code)
    python_model(repo, "model", VECTOR, EXECUTE)
    assert names(fix_for(repo, "code-not-checked"), "readable") == is_unreadable


def test_weights_outside_the_folder_need_a_new_export(repo):
    write_model(repo, 'backend: "onnxruntime"')
    file = repo / "model/1/model.onnx"
    linear(file, save_as_external_data=True, location="xx_w.bin", size_threshold=0)
    (repo / "model/1/xx_w.bin").unlink()
    assert not names(fix_for(repo, "missing-weights"), "export")
    file.write_bytes(file.read_bytes().replace(b"xx_w.bin", b"../w.bin"))
    assert names(fix_for(repo, "missing-weights"), "export")


def test_no_data_type_is_advised_for_an_output_that_is_not_a_tensor(repo):
    write_model(repo, f'backend: "onnxruntime" {VECTOR}')
    graph = '<ir_version: 9, opset_import: ["": 19]> g (float[1] x) => (seq(float[1]) y) { y = SequenceConstruct(x) }'
    save(parser.parse_model(graph), repo / "model/1/model.onnx")
    fix = fix_for(repo, "graph-type-mismatch")
    assert names(fix, "zipmap") and not names(fix, "data_type")
