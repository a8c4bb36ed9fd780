"""Networks whose weights go into a second file. The size limit is lowered, so that the models can be small."""

import gc
import sys

import numpy as np
import onnx
import pytest
from onnx import helper
from support import FLOAT, build, output_of, rows, save_graph, snapshot

import tritonbuild as tb
from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.host.files import remove_tree

MEASURED_BUILD = """
import sys
import tritonbuild as tb
from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.sources import onnx_file

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

onnx_graph.MAX_INLINE_BYTES = onnx_file._MAX_RELOAD_BYTES = 1 << 20
tb.build(sys.argv[1], sys.argv[3], name="small", load_check=False)
before = peak()
tb.build(sys.argv[2], sys.argv[3], max_batch_size=2, load_check=False)
print(peak() - before)
"""


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(onnx_graph, "MAX_INLINE_BYTES", 10_000)


def chain(path, layers=2, width=64, **options):
    """Save a chain of matrix products, each of which shifts its input by one column. The output has no shape."""
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(layers)]
    weights = {f"w{n}": np.roll(np.eye(width, dtype="f4"), 1, axis=1) for n in range(layers)}
    return save_graph(
        path, nodes, {"x0": (FLOAT, ["n", width])}, {f"x{layers}": (FLOAT, None)}, weights, **options
    )


@pytest.mark.fast
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("is_external", [False, True])
def test_a_build_holds_the_weights_about_twice(tmp_path, repo, is_external):
    source = chain(tmp_path / "m.onnx", 20, 1024, save_as_external_data=is_external)
    added = output_of(sys.executable, "-c", MEASURED_BUILD, chain(tmp_path / "small.onnx"), source, repo)
    remove_tree(tmp_path)
    assert int(added) < 2.8 * 20 * 1024**2 * 4


@pytest.mark.fast
def test_a_discarded_export_is_freed_before_the_next_one_loads(tmp_path, repo, monkeypatch):
    """Gelu does not exist in the lower opset that is tried first."""
    tensor = (FLOAT, ["n", 4])
    nodes = [helper.make_node("Gelu", ["x"], ["y"])]
    source = save_graph(tmp_path / "m.onnx", nodes, {"x": tensor}, {"y": tensor}, opset=20, ir=10)
    load, alive = OnnxRunner.__init__, []

    def counting(self, *arguments):
        gc.collect()
        alive.append(sum(type(item) is OnnxRunner for item in gc.get_objects()))
        load(self, *arguments)

    monkeypatch.setattr(OnnxRunner, "__init__", counting)
    build(source, repo)
    assert alive[2] == alive[1]


@pytest.mark.fast
def test_a_rebuild_changes_nothing(tmp_path, repo):
    build(chain(tmp_path / "m.onnx"), repo)
    before = snapshot(repo)
    build(tmp_path / "m.onnx", repo)
    assert snapshot(repo) == before


def test_versions_with_one_file_and_with_two_are_served(tmp_path, repo, monkeypatch):
    source = chain(tmp_path / "m.onnx", opset=22, ir=11)
    tb.build(source, repo)
    monkeypatch.setattr(onnx_graph, "MAX_INLINE_BYTES", 1 << 20)
    tb.build(source, repo, version=2)
    source.unlink()
    assert [path.parent.name for path in repo.rglob("model.onnx.data")] == ["1"]
    assert onnx.load(repo / "model" / "1" / "model.onnx").opset_import[0].version == 19
    assert not tb.check(repo)
    with tb.serve(repo) as server:
        for version in (1, 2):
            result = server.client("model", version=version).predict(rows(2, 64))
            np.testing.assert_array_equal(result, np.roll(rows(2, 64), 2, axis=1))


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "fp16"},
        {"precision": "int8-dynamic"},
        {"precision": "int8-static"},
        {"accelerator": "tensorrt"},
    ],
    ids=str,
)
def test_later_steps_read_the_second_file(tmp_path, repo, options):
    built = tb.build(chain(tmp_path / "m.onnx", width=128), repo, examples=rows(16, 128), **options)
    assert built.report().checks[-1].status == "passed"
    assert (repo / "model" / "1" / "model.onnx.data").is_file()
