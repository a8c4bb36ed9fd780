"""Tests unusual text and names in every package that reads or writes them."""

import contextlib
import tarfile
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from naming import naming
from onnx import helper
from support import FLOAT, build, save_graph

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.builder.bundle.recipe import from_requirements
from tritonbuild.client.reading import read_input
from tritonbuild.djl import properties
from tritonbuild.tuning.display import write_chart


@pytest.mark.fast
@given(st.lists(st.sampled_from([*"a=:#! \\\n\r-.[;/\0", "\\u", "-r ", "://", "é"])).map("".join))
def test_parsers_of_handwritten_files_raise_only_tritonbuild_errors(tmp_path_factory, text):
    with contextlib.suppress(tb.TritonBuildError):
        read = properties.parse(text, "it")
        assert properties.parse(properties.render(read), "it") == read
    with contextlib.suppress(tb.TritonBuildError):
        from_requirements(text.split("\n"), tmp_path_factory.getbasetemp() / "absent", "it")
    with contextlib.suppress(tb.TritonBuildError):
        read_input(f"[{text}")


def test_special_characters_in_names_are_never_interpreted(tmp_path, repo):
    input_name, output_name = '../../in "x"\n} backend: "y', "<out>\\ $(touch made) 名"
    kind = (FLOAT, ["n", 2])
    source = save_graph(
        tmp_path / "m.onnx",
        [helper.make_node("Neg", [input_name], [output_name])],
        {input_name: kind},
        {output_name: kind},
    )
    with tb.serve(built := build(source, repo)) as server:
        for protocol in ("http", "grpc"):
            client = server.client(protocol=protocol)
            assert [spec.name for spec in (*client.signature.inputs, *client.signature.outputs)] == [
                input_name,
                output_name,
            ]
            assert client.predict({input_name: [1, 2]}).tolist() == [-1, -2]
    with tarfile.open(sagemaker.package(built, tmp_path).path) as archive:
        assert not [name for name in archive.getnames() if ".." in name or '"' in name]
    write_chart(
        tmp_path / "chart.svg", output_name, {"</text>": [(1, 1, input_name)], "b": [(2, 2, "")]}, False
    )
    assert {output_name, "</text>"} <= {
        element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()
    }
    for name in ("../model", "a b", 'a"', "a\n", ".hidden"):
        with pytest.raises(tb.BuildError, match=naming("name", repr(name))):
            build(source, repo, name=name)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "chart.svg",
        "m.onnx",
        "model.tar.gz",
        "models",
    ]
