import contextlib
import functools

import pytest

import tritonbuild as tb


@pytest.fixture(scope="module")
def server(built):
    """Triton, serving the repository that a file's `built` fixture returns."""
    running = tb.serve(built)
    yield running
    running.stop(0)  # An orderly stop takes a second or more, and no request is running.


@pytest.fixture(params=["served", "local"])
def connect(request, built, server):
    """Clients through Triton, or through `load`, which must behave alike."""
    with contextlib.ExitStack() as stack:
        open_client = server.client if request.param == "served" else lambda name: tb.load(built, name)
        yield lambda name: stack.enter_context(open_client(name))


@pytest.fixture(scope="session")
def quick_exports():
    """torch parses ONNX Script's 500 operators again for each export, which is half the time of a small one."""
    from torch.onnx._internal._lazy_import import onnxscript_apis

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxscript_apis, "get_torchlib_ops", functools.cache(onnxscript_apis.get_torchlib_ops))
        yield
