"""The replay of stored examples. The endpoint is a real Triton that serves a different model than was built."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import FLOAT, build, rows, save_graph

import tritonbuild as tb
from tritonbuild.client.invocations import invocations_client
from tritonbuild.deploy.replay import ModelFailed, NoResponse, NotAllowed, replay

LABELS = (TensorProto.INT64, ["n"])


def scaled(path, factors, to=FLOAT):
    nodes = [helper.make_node("Mul", ["x", "w"], ["z"]), helper.make_node("Cast", ["z"], ["y"], to=to)]
    return save_graph(
        path, nodes, {"x": (FLOAT, ["n", 2])}, {"y": (to, ["n", 2])}, {"w": np.float32(factors)}
    )


def classifier(path, pick="ArgMax", **options):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["z"]),
        helper.make_node(pick, ["z"], ["y"], axis=1, keepdims=0, **options),
    ]
    return save_graph(
        path, nodes, {"x": (FLOAT, ["n", 2])}, {"y": LABELS}, {"w": np.eye(2, dtype=np.float32)}
    )


X, TIED = rows(12, 2), np.float32([[0.5, 0.5], [0.2, 0.7]])
# The model that was built, its build options, and the model that the endpoint serves.
MODELS = {
    "rounded": (lambda p: scaled(p, [1e6, 1]), {}, lambda p: scaled(p, [1.003e6, 1.003])),
    "small_column": (lambda p: scaled(p, [1e6, 1]), {}, lambda p: scaled(p, [1e6, -1])),
    "bf16": (
        lambda p: scaled(p, [1, 1], TensorProto.BFLOAT16),
        {},
        lambda p: scaled(p, [-1, -1], TensorProto.BFLOAT16),
    ),
    "labels": (classifier, {}, lambda p: classifier(p, "ArgMin")),
    "int8_labels": (classifier, {"precision": "int8"}, lambda p: classifier(p, "ArgMin")),
    "tie": (classifier, {"examples": TIED}, lambda p: classifier(p, select_last_index=1)),
}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    for name, (built, options, served) in MODELS.items():
        build(built(folder / "m.onnx"), folder / "built", name=name, **{"examples": X, **options})
        build(served(folder / "m.onnx"), folder / "served", name=name, instances=1)
    server, built = tb.serve(folder / "served"), tb.Repository(folder / "built")
    yield lambda name, on_gpu: replay(server.client(name), built, on_gpu, None), folder
    server.stop(0)


@pytest.mark.parametrize("name", ["small_column", "bf16", "labels", "int8_labels"])
def test_wrong_outputs_fail_on_a_gpu_too(deployed, name):
    with pytest.raises(tb.ParityError, match="'y'"):
        deployed[0](name, True)


def test_a_gpu_may_round_more_than_a_cpu(deployed):
    assert deployed[0]("rounded", True).compared == X.size
    with pytest.raises(tb.ParityError, match="tolerance="):
        deployed[0]("rounded", False)


def test_a_label_may_change_where_the_source_had_a_tie(deployed):
    assert deployed[0]("tie", False).status == "passed"


def test_examples_that_an_earlier_release_stored(deployed):
    for name in ("rounded", "small_column"):
        path = deployed[1] / "built" / name / "1" / "examples.json"
        stored = json.loads(path.read_text())
        path.write_text(
            json.dumps([{key: example[key] for key in ("inputs", "outputs")} for example in stored])
        )
    assert deployed[0]("rounded", True).status == "passed"
    with pytest.raises(tb.ParityError):
        deployed[0]("small_column", True)


@pytest.mark.fast
def test_the_kind_of_error_decides_what_a_failed_request_means(tmp_path, repo):
    built = build(scaled(tmp_path / "m.onnx", [1, 1]), repo, examples=X)

    def failing_with(error):
        def invoke(*arguments):
            raise error

        invoker = SimpleNamespace(limit=1 << 20, invoke=invoke)
        return replay(
            invocations_client("mock", "model", built.config(), lambda: invoker), built, False, None
        )

    assert failing_with(NotAllowed("denied")).status == "skipped"
    with pytest.raises(tb.ParityError, match="out of memory"):
        failing_with(ModelFailed("out of memory"))
    with pytest.raises(NoResponse, match="too slow"):
        failing_with(tb.InferenceTimeout("too slow"))
