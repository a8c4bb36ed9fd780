"""GPU queries, using NVIDIA's own bindings and a mock of the driver library."""

import pytest
from tensorrt_mocks import fake_driver

from tritonbuild.host.gpus import Gpu, find_gpus

T4, A10G = "Tesla T4, 580.65.06, 7.5", "NVIDIA A10G, 580.65.06, 8.6"


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([], []),
        ([T4, A10G], [Gpu(0, "Tesla T4", "580.65.06", "7.5"), Gpu(1, "NVIDIA A10G", "580.65.06", "8.6")]),
        (["forbidden, 580.65.06, 7.5", A10G], [Gpu(1, "NVIDIA A10G", "580.65.06", "8.6")]),
    ],
)
def test_only_accessible_gpus_are_listed(tmp_path, monkeypatch, listed, expected):
    fake_driver(monkeypatch, tmp_path, *listed)
    assert find_gpus() == find_gpus() == expected
