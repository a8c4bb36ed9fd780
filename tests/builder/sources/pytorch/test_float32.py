"""Modules with 16-bit weights are converted only when the user asks for FP32."""

import copy

import numpy as np
import pytest
import torch
from naming import any_names, naming
from support import build, cli_in_process
from torch import nn

import tritonbuild as tb

pytestmark = pytest.mark.usefixtures("quick_exports")

X = torch.linspace(-1, 2, 8).reshape(2, 4)


class Casting(nn.Linear):
    def forward(self, x):
        return super().forward(x.half()).float()


def network(dtype):
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.GELU()).to(dtype)


def test_a_float32_copy_is_served_and_the_module_is_unchanged(repo):
    cases = {
        "bf16": (network(torch.bfloat16), X.bfloat16(), "onnx"),
        "fp16": (network(torch.float16), X.half().numpy(), "onnx"),
        "script": (torch.jit.script(network(torch.bfloat16)), X, "onnx"),
        "python": (network(torch.bfloat16), {"input": X.bfloat16()}, "python"),
    }
    for name, (module, example, format) in cases.items():
        before = copy.deepcopy(module.state_dict())
        built = build(module, repo, name=name, examples=example, format=format, precision="fp32")
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
        assert module.training
        signature = built.signature()
        assert {spec.dtype for spec in (*signature.inputs, *signature.outputs)} == {"FP32"}
        assert any_names(built.report().notes, "float16" if name == "fp16" else "bfloat16", "float32")
    x = torch.randn(5, 4)
    with tb.serve(repo) as server:
        for name, (module, _, _) in cases.items():
            expected = module.float().eval()(x).detach()
            np.testing.assert_allclose(server.client(name).predict(x), expected, atol=1e-5)


def test_nothing_is_converted_by_default(repo):
    with pytest.raises(tb.BuildError, match=naming("bfloat16", 'precision="fp32"')):
        build(network(torch.bfloat16), repo, examples=X)


def test_the_command_line_converts_only_with_the_option(tmp_path, repo):
    torch.jit.script(nn.Linear(4, 2).half()).save(tmp_path / "half.pt")
    np.save(tmp_path / "x.npy", X.half().numpy())
    command = ["build", tmp_path / "half.pt", "-o", repo, "-e", tmp_path / "x.npy", "--no-load-check"]
    for option, dtype in (([], "FP16"), (["--precision", "fp32"], "FP32")):
        assert cli_in_process(*command, *option).returncode == 0
        assert tb.Repository(repo).signature().inputs[0].dtype == dtype


def test_a_module_that_casts_its_input_keeps_its_types(repo):
    built = build(Casting(4, 2).half(), repo, examples=X, precision="fp32")
    assert any_names(built.report().notes, "float16", "not converted", "casts")


def test_a_step_can_ask_for_fp32(repo):
    built = build(tb.Pipeline(tb.Step(network(torch.bfloat16), precision="fp32")), repo, examples=X)
    assert built.signature().outputs[0].dtype == "FP32"
