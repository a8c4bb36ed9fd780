"""ONNX files as source models."""

import numpy as np
import onnx
import pytest
from naming import any_names, names, naming
from onnx import TensorProto, helper
from rounding import accepted_labels
from support import FLOAT, WEIGHTS, build, linear, rows, save_graph

import tritonbuild as tb
from tritonbuild.host.files import remove_tree

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


def stored(repo):
    return onnx.load(repo / "model" / "1" / "model.onnx")


def test_a_build_loads_the_model_in_triton(tmp_path, repo):
    report = tb.build(linear(tmp_path / "m.onnx"), repo).report()
    assert [(check.name, check.status) for check in report.checks] == [
        ("parity", "passed"),
        ("triton", "passed"),
    ]


@pytest.mark.fast
def test_a_build_without_examples_says_so(tmp_path, repo):
    source = linear(tmp_path / "m.onnx")
    assert any_names(build(source, repo).report().notes, "examples")
    assert build(source, repo, examples=rows(2)).report().notes == ()


def test_a_check_that_did_not_run_is_skipped_not_passed(tmp_path, repo, monkeypatch):
    source = linear(tmp_path / "m.onnx")
    assert build(source, repo).report().checks[1].status == "skipped"
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    check = tb.build(source, repo).report().checks[1]
    assert check.status == "skipped"
    assert "riscv64" in check.detail


def test_a_fixed_batch_is_never_declared_as_batching(tmp_path, repo):
    source = linear(tmp_path / "m.onnx", batch=1)
    config = tb.build(source, repo).config()
    assert (config.max_batch_size, list(config.input[0].dims)) == (0, [1, 4])
    with pytest.raises(tb.BuildError, match=naming("max_batch_size", 1)):
        build(source, repo, max_batch_size=1)


def test_output_dims_are_those_that_onnx_runtime_infers(tmp_path, repo):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    source = save_graph(
        tmp_path / "m.onnx", nodes, {"x": (FLOAT, ["n", 4])}, {"y": (FLOAT, None)}, {"w": WEIGHTS}
    )
    assert list(tb.build(source, repo).config().output[0].dims) == [3]
    assert stored(repo).graph.output[0].type.tensor_type.shape.dim[1].dim_value == 3


@pytest.mark.fast
def test_dependent_rows_are_found_without_examples(tmp_path, repo):
    nodes = [helper.make_node("Softmax", ["x"], ["y"], axis=0)]
    source = save_graph(tmp_path / "m.onnx", nodes, {"x": (FLOAT, ["n", 4])}, {"y": (FLOAT, ["n", 4])})
    built = build(source, repo)
    assert built.config().max_batch_size == 0
    assert names(built.report().batching, "x", "y")


@pytest.mark.fast
def test_a_new_file_is_lowered_for_old_releases(tmp_path, repo):
    build(linear(tmp_path / "m.onnx", opset=22, ir=11), repo)
    assert (stored(repo).ir_version, stored(repo).opset_import[0].version) == (9, 19)
    build(tmp_path / "m.onnx", repo, target="25.09")
    assert (stored(repo).ir_version, stored(repo).opset_import[0].version) == (11, 22)


@pytest.mark.fast
def test_a_graph_that_cannot_be_lowered_says_where_it_loads(tmp_path, repo):
    tensor = (FLOAT, ["n", 4])
    nodes = [helper.make_node("Gelu", ["x"], ["y"])]
    source = save_graph(tmp_path / "m.onnx", nodes, {"x": tensor}, {"y": tensor}, opset=20, ir=10)
    assert names(build(source, repo).report().artifact, "24.03")
    with pytest.raises(tb.BuildError, match=naming("Gelu", "target")):
        build(source, repo, target="24.01")


def test_external_weights_are_copied_with_the_model(tmp_path, repo):
    build(linear(tmp_path / "source" / "m.onnx", **EXTERNAL), repo)
    remove_tree(tmp_path / "source")
    with tb.serve(repo) as server:
        np.testing.assert_allclose(server.client().predict(rows(2)), rows(2) @ WEIGHTS, rtol=1e-5)


@pytest.mark.fast
def test_files_linked_as_in_the_hugging_face_cache(tmp_path, repo):
    linear(tmp_path / "blobs" / "m.onnx", **EXTERNAL)
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("m.onnx", "1111"), ("weights.bin", "2222")):
        (tmp_path / "snapshot" / name).symlink_to(
            (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        )
    build(tmp_path / "snapshot" / "m.onnx", repo)
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored(repo).graph.initializer[0]), WEIGHTS)


@pytest.mark.slow
def test_a_model_over_2_gb(tmp_path, repo):
    height, width = 540_000, 1024
    table = TensorProto(
        name="table", data_type=FLOAT, dims=[height, width], data_location=TensorProto.EXTERNAL
    )
    table.external_data.add(key="location", value="table.bin")
    last = rows(1, width)
    with (tmp_path / "table.bin").open("wb") as sparse:
        sparse.seek((height - 1) * width * 4)
        sparse.write(last.tobytes())
    nodes = [helper.make_node("Gather", ["table", "id"], ["row"])]
    source = save_graph(
        tmp_path / "m.onnx", nodes, {"id": (TensorProto.INT64, ["n"])}, {"row": (FLOAT, ["n", width])}
    )
    model = onnx.load(source)
    model.graph.initializer.append(table)
    source.write_bytes(model.SerializeToString())
    try:
        build(source, repo, examples=np.array([0, height - 1]))
        assert (repo / "model" / "1" / "model.onnx.data").stat().st_size > 2**31
        with tb.serve(repo) as server:
            np.testing.assert_array_equal(server.client().predict([height - 1]), last)
    finally:
        remove_tree(tmp_path)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", ["m.onnx"]),
        (b"\xff" * 100, ["m.onnx"]),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", ["m.onnx", "git lfs pull"]),
    ],
)
def test_a_file_that_is_not_a_model(tmp_path, repo, content, named):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(tmp_path / "m.onnx", repo)


@pytest.mark.fast
def test_missing_weights(tmp_path, repo):
    source = linear(tmp_path / "m.onnx", **EXTERNAL)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(tb.BuildError, match=naming("m.onnx", "weights.bin")):
        build(source, repo)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"examples": rows(1, 5)}, ["x", [1, 5], [-1, 4]]),
        ({"examples": {"z": rows(1)}}, ["z", "x"]),
        ({"dynamic": {"x": {1: "width"}}}, ["dynamic", "x", 4]),
        ({"tolerance": {"z": tb.Tolerance(1)}}, ["tolerance", "z", "y"]),
    ],
)
def test_options_that_do_not_fit_the_graph(tmp_path, repo, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(linear(tmp_path / "m.onnx"), repo, **options)


@pytest.mark.fast
def test_rounding_inside_an_onnx_model_is_simulated_for_integer_inputs(tmp_path):
    """In row 0 the two best scores differ only in their last digit, which is a tie. Row 1 has a clear winner."""
    table = np.float32([[0.3, 0.30000004, 0.1], [0.1, 0.2, 0.3]])
    nodes = [
        helper.make_node("Gather", ["table", "id"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["y"], axis=1, keepdims=0),
    ]
    ids = (TensorProto.INT64, ["n"])
    path = save_graph(tmp_path / "m.onnx", nodes, {"id": ids}, {"y": ids}, {"table": table})
    assert accepted_labels(path, np.int64([0, 1]), [[0, 2], [1, 1]]) == [True, False]
