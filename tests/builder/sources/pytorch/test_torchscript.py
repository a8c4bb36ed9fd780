"""TorchScript modules and files, served by real Triton."""

from pathlib import Path

import numpy as np
import pytest
import torch
from naming import naming
from support import build, statuses
from torch import nn

import tritonbuild as tb

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = torch.linspace(-1, 2, 8).reshape(2, 4)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(4, 3), nn.Dropout()

    def forward(self, x):
        hidden = self.dropout(self.linear(x))
        if x.sum() > 0:
            hidden = hidden * -2
        return {"scores": hidden}


class NoForward(nn.Module):
    @torch.jit.export
    def encode(self, x):
        return x + 1


def plain():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Tanh()).eval()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Return the server, and the eager source of each of its models."""
    folder = tmp_path_factory.mktemp("torchscript")
    branching, network = Branching(), plain()
    torch.jit.script(branching).save(folder / "scripted.pt")  # In training mode.
    torch.jit.trace(network, X).save(folder / "traced.PTH")
    cases = {
        "scripted": (folder / "scripted.pt", "onnx", branching.eval()),
        "scripted_python": (str(folder / "scripted.pt"), "python", branching),
        "traced": (folder / "traced.PTH", "onnx", network),
        "in_memory": (torch.jit.trace(network, X), "onnx", network),
        "frozen": (torch.jit.freeze(torch.jit.script(network)), "onnx", network),
        "function": (torch.jit.trace(lambda x: x.sin(), X), "onnx", torch.sin),
    }
    for name, (source, format, _) in cases.items():
        built = build(source, folder / "models", name=name, examples=X, format=format)
        assert statuses(built.report())["parity"] == "passed"
    with tb.serve(built.path) as server:
        yield server, built, {name: case[2] for name, case in cases.items()}


@pytest.mark.parametrize("name", ["scripted", "scripted_python", "traced", "in_memory", "frozen", "function"])
def test_torchscript_gives_the_outputs_of_the_eager_module(served, name):
    server, _, sources = served
    for x in (torch.rand(5, 4), -torch.rand(1, 4)):
        expected = sources[name](x)
        expected = expected["scores"] if isinstance(expected, dict) else expected
        np.testing.assert_allclose(server.client(name).predict(x), expected.detach(), atol=1e-5)


def test_a_python_model_has_no_path_of_the_source_code(served):
    _, built, _ = served
    assert built.report("scripted").source == "scripted.pt"
    for file in (built.path / "scripted_python").rglob("*.pkl"):
        assert str(Path(__file__).parent).encode() not in file.read_bytes()


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("content", [plain, lambda: plain().state_dict()])
def test_a_checkpoint_is_not_taken_for_torchscript(tmp_path, repo, content, is_zip):
    torch.save(content(), tmp_path / "m.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(tb.BuildError, match=naming("m.pt", "checkpoint", "load_state_dict")):
        build(tmp_path / "m.pt", repo, examples=X)


def test_a_file_that_cannot_be_built_is_reported_with_the_cause(tmp_path, repo):
    path = tmp_path / "m.pt"
    torch.jit.script(plain()).save(path)
    with pytest.raises(tb.BuildError, match=naming("m.pt", "examples")):
        build(path, repo)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(tb.BuildError, match=naming("m.pt", "incomplete")):
        build(path, repo, examples=X)
    torch.jit.script(NoForward()).save(path)
    with pytest.raises(tb.BuildError, match=naming("m.pt", "forward", "encode")):
        build(path, repo, examples=X)
