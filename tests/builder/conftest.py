import contextlib
import functools
import itertools

import pytest

import tritonbuild as tb


@pytest.fixture(scope="module")
def server(built):
    """A Triton server for the repository that the test file's `built` fixture returns."""
    running = tb.serve(built)
    yield running
    running.stop(
        0
    )  # A graceful stop takes a second or more, and is not needed because no request is running.


@pytest.fixture(params=["served", "local"])
def connect(request, built, server):
    """Opens clients either through Triton or through `tb.load`. Both kinds must behave the same."""
    with contextlib.ExitStack() as stack:
        open_client = server.client if request.param == "served" else lambda name: tb.load(built, name)
        yield lambda name: stack.enter_context(open_client(name))


@pytest.fixture(scope="session")
def quick_exports():
    """Caches ONNX Script's 500 operators. torch parses them for each export, which is half of a small export's time."""
    from torch.onnx._internal._lazy_import import onnxscript_apis

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxscript_apis, "get_torchlib_ops", functools.cache(onnxscript_apis.get_torchlib_ops))
        yield


@pytest.fixture
def speedups(monkeypatch):
    """Returns a function that sets the speedups that a build measures, in turn, in place of this machine's."""
    from tritonbuild.builder.engines.onnxruntime import reduce, speed

    def measure(*values):
        remaining = itertools.cycle(values)
        monkeypatch.setattr(reduce, "compare_speed", lambda *_: speed.Speed(next(remaining), 1, False))

    return measure
