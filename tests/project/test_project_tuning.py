"""The results of `tune` survive the rebuild of a project, even in a fresh checkout."""

import json
import shutil
import time

import numpy as np
import pytest
from naming import names
from projects import built, edit, out_of_date, write
from support import WEIGHTS, cli_in_process, linear, rows

import tritonbuild as tb
from tritonbuild.client.measuring import served_config
from tritonbuild.tuning import goal, search
from tritonbuild.tuning.load import Measurement
from tritonbuild.tuning.settings import Knobs

SCALE = "import numpy as np\nexamples = [np.ones((1, 4), np.float32)]\ndef scale(x): return x * 2"


def tune(monkeypatch, folder, is_fast, **options):
    """Tune with a stub for the measurements, because which settings are the fastest depends on the machine."""

    def measure(self, client, workload, seconds):
        rate = 200 + time.time() % 1 if is_fast(client) else 100
        return Measurement(1, None, 1, 0, rate, 1, 1, 1, None, None, (), None)

    monkeypatch.setattr(goal.Goal, "measure", measure)
    monkeypatch.setattr(goal, "MAX_PAIRS", 3)
    monkeypatch.setattr(search, "usable_cores", lambda: 1)
    monkeypatch.setattr("tritonbuild.tuning.tune._RUNS_IN_A_BUDGET", 6000)
    monkeypatch.setattr(Knobs, "batchings", lambda *_: [])
    result = tb.tune(folder / "models", **options)
    assert result.written, result
    return result


def instances(folder):
    return tb.Repository(folder / "models").config().instance_group[0].count


def test_settings_survive_until_the_user_sets_others(tmp_path, monkeypatch):
    write(tmp_path, '[models.scale]\nsource = "scale.py:scale"\nload_check = false\n', scale=SCALE)
    built(tmp_path)
    result = tune(
        monkeypatch, tmp_path, lambda client: served_config(client, "scale").instance_group[0].count == 2
    )
    assert "tritonbuild.tuned.json" in str(result)
    assert (instances(tmp_path), out_of_date(tmp_path)) == (2, {})

    edit(tmp_path / "scale.py", "* 2", "* 3")
    rebuild = cli_in_process("build", cwd=tmp_path)
    assert instances(tmp_path) == 2
    assert "warning" not in rebuild.stderr

    shutil.rmtree(tmp_path / "models")
    built(tmp_path)
    assert (instances(tmp_path), out_of_date(tmp_path)) == (2, {})
    assert tb.verify(tmp_path / "models")

    saved = (tmp_path / "tritonbuild.tuned.json").rename(tmp_path / "saved")
    assert built(tmp_path) == {"scale"}
    assert instances(tmp_path) == 1

    saved.rename(tmp_path / "tritonbuild.tuned.json")
    edit(tmp_path / "tritonbuild.toml", "load_check", "instances = 5\nload_check")
    assert names(
        cli_in_process("build", cwd=tmp_path).stderr, "warning", "instances", "tritonbuild.tuned.json"
    )
    assert (instances(tmp_path), out_of_date(tmp_path)) == (5, {})


def test_a_precision_is_applied_to_new_weights_if_they_pass_the_accuracy_check(tmp_path, monkeypatch):
    write(tmp_path, '[models.rank]\nsteps = ["layer.onnx"]\nexamples = "rows.npy"\nload_check = false\n')
    np.save(linear(tmp_path / "layer.onnx").with_name("rows.npy"), rows(8))
    built(tmp_path)

    def is_reduced():
        return b"MatMulInteger" in (tmp_path / "models/rank_layer/1/model.onnx").read_bytes()

    def is_inexact(client):
        return not np.allclose(client.predict(rows(4)), rows(4) @ WEIGHTS, atol=1e-5)

    tune(monkeypatch, tmp_path, is_inexact, precisions=["int8"], concurrency=1)
    assert is_reduced() and out_of_date(tmp_path) == {}
    linear(tmp_path / "layer.onnx", 2)
    assert built(tmp_path) == {"rank"}
    assert is_reduced() and out_of_date(tmp_path) == {}
    assert 0.99 < tb.Repository(tmp_path / "models").report("rank").outputs[0].cosine <= 1
    with tb.serve(tmp_path / "models") as server:
        np.testing.assert_allclose(server.client().predict(rows(4)), rows(4) @ WEIGHTS * 2, atol=0.1)

    edit(tmp_path / "tritonbuild.toml", "load_check", "tolerance = { relative_error = 0 }\nload_check")
    assert names(cli_in_process("build", cwd=tmp_path).stderr, "warning", "precision", "relative error")
    assert not is_reduced()


@pytest.mark.fast
@pytest.mark.parametrize(
    "content", ["<<<<<<< HEAD", {"format": 1, "models": {"a": {"built": {}}}}, {"format": 2}]
)
def test_a_damaged_or_newer_file_is_named(tmp_path, content):
    linear(write(tmp_path, '[models.a]\nsource = "a.onnx"') / "a.onnx")
    (tmp_path / "tritonbuild.tuned.json").write_text(
        content if isinstance(content, str) else json.dumps(content)
    )
    assert names(cli_in_process("build", cwd=tmp_path).stderr, "error", "tritonbuild.tuned.json")
