"""Each example in docs/how-to/extend-tritonbuild.md is loaded as written, added to its table, and used."""

import importlib
import re
import sys
import types

import numpy as np
import onnx
import pytest
import specs
import tiny_hub
import transformers
from support import ROOT, WEIGHTS, build, linear, rows

import tritonbuild as tb

RECIPE = re.compile(r"```py\n# (\S+)\.py\n(.*?)```\s+Add `(.*?)` to `(\w+)` in `(\S+)\.py`", re.S)
RECIPES = {
    found[3]: found for found in RECIPE.findall((ROOT / "docs/how-to/extend-tritonbuild.md").read_text())
}


@pytest.fixture
def follow(monkeypatch):
    def follow(table_name):
        path, code, row, _, table_path = RECIPES[table_name]
        module = types.ModuleType(path.replace("/", "."))
        exec(code, vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        home = importlib.import_module(table_path.replace("/", "."))
        names = {**vars(home), **vars(module), path.rpartition("/")[2]: module}
        table = getattr(home, table_name)
        if isinstance(table, dict):
            monkeypatch.setitem(table, *eval(f"{{{row}}}", names).popitem())
        else:
            monkeypatch.setattr(home, table_name, [*table, eval(row, names)])

    return follow


def test_a_new_source_builds_alone_and_in_a_pipeline(follow, tmp_path, repo):
    proto, x = onnx.load(linear(tmp_path / "m.onnx")), rows(3)
    with pytest.raises(tb.BuildError, match="ModelProto"):
        build(proto, repo)
    follow("SOURCES")
    build(proto, repo, name="alone")
    build(tb.Pipeline(specs.Double(), proto), repo, name="piped", examples=x)
    with tb.serve(repo) as server:
        np.testing.assert_allclose(server.client("alone").predict(x), x @ WEIGHTS, atol=1e-5)
        np.testing.assert_allclose(server.client("piped").predict(x), 2 * x @ WEIGHTS, atol=1e-5)


def test_a_new_hugging_face_task_builds_and_serves(follow, tmp_path, repo):
    follow("TASKS")
    folder = tiny_hub.text_model(tmp_path / "m", transformers.BertForSequenceClassification, ["no", "yes"])
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("the key", return_tensors="pt")
    expected = transformers.BertForSequenceClassification.from_pretrained(folder)(**tokens).logits
    with tb.serve(build(folder, repo, task="text-logits", instances=1)) as server:
        np.testing.assert_allclose(server.client().predict(["the key"]), expected.detach(), atol=1e-4)


def test_a_new_accelerator_is_written_to_the_config(follow, tmp_path, repo):
    follow("ACCELERATORS")
    config = build(linear(tmp_path / "m.onnx"), repo, accelerator="openvino").config()
    assert config.optimization.execution_accelerators.cpu_execution_accelerator[0].name == "openvino"
    with pytest.raises(tb.BuildError, match="OpenVINO"):
        build(tmp_path / "m.onnx", repo, accelerator="openvino", precision="fp16")


def test_a_new_check_rule_reports_its_finding(follow, tmp_path, repo):
    build(
        linear(tmp_path / "m.onnx"), repo, config="dynamic_batching { max_queue_delay_microseconds: 2000000 }"
    )
    follow("RULES")
    assert "long-queue-delay" in [finding.code for finding in tb.check(repo)]
