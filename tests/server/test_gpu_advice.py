"""When a model cannot get the GPU that it needs, the error gives advice that works for that cause."""

import pytest
from naming import names, naming

import tritonbuild as tb
from tritonbuild.host.gpus import Gpu
from tritonbuild.repository import config as configs
from tritonbuild.server.container.running import _with_advice
from tritonbuild.server.runtime import Launch, Ports
from tritonbuild.server.view import choose_gpus

pytestmark = pytest.mark.fast

ANY_DEVICE = 'backend: "onnxruntime"'
SECOND_GPU = 'backend: "onnxruntime" instance_group { kind: KIND_GPU gpus: [1] }'
PLAN = 'platform: "tensorrt_plan"'
SERVE_ON_CPU = 'tb.serve(device="cpu")'
GPUS = [Gpu(0, "A10G", "550.1"), Gpu(1, "A10G", "550.1")]


def launch_of(folder, config, device="auto", rehearsal=False):
    models = {"model": configs.parse(config)}
    return Launch(
        tb.Repository(folder), models, {}, device, None, Ports(0, 0, 0), {}, (), False, rehearsal=rehearsal
    )


@pytest.mark.parametrize(
    ("config", "options", "gpus", "named", "can_serve_on_cpu"),
    [
        (SECOND_GPU, {}, 0, ["model"], True),
        (SECOND_GPU, {}, 1, ["model", "GPU 1", "tb.build(device=...)"], True),
        (SECOND_GPU, {"device": [1]}, 2, ["model", "GPU 1", 'tb.serve(device="gpu")'], True),
        (SECOND_GPU, {"rehearsal": True}, 0, ["model", 'tb.build(device="cpu")'], False),
        (ANY_DEVICE, {"rehearsal": True, "device": "gpu"}, 0, ["device", "gpu"], True),
        (ANY_DEVICE, {"device": [2]}, 2, ["[2]", "[0, 1]"], False),
        (PLAN, {}, 0, ["model", 'tb.build(format="onnx")'], False),
        (PLAN, {"device": "cpu"}, 0, ["model", "device", 'tb.build(format="onnx")'], False),
    ],
)
def test_the_advice_fits_the_cause(tmp_path, config, options, gpus, named, can_serve_on_cpu):
    with pytest.raises(tb.ServeError, match=naming(*named)) as raised:
        choose_gpus(launch_of(tmp_path, config, **options), GPUS[:gpus], "this machine")
    assert names(str(raised.value), SERVE_ON_CPU) == can_serve_on_cpu


def test_docker_without_gpu_support_suggests_the_cpu_only_if_that_can_work(tmp_path):
    error = "could not select device driver"
    assert names(_with_advice(error, launch_of(tmp_path, SECOND_GPU)), "Toolkit", SERVE_ON_CPU)
    for launch in (launch_of(tmp_path, PLAN), None):  # None is a job, such as building a TensorRT plan.
        advice = _with_advice(error, launch)
        assert names(advice, "Toolkit") and not names(advice, SERVE_ON_CPU)
