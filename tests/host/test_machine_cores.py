"""Counting CPU cores, which determines the instances and threads of a Hugging Face model."""

import pytest

from tritonbuild.host.cores import cores_of, usable_cores

pytestmark = pytest.mark.fast


def test_cores_under_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    (tmp_path / "own").write_text("0::/pod/container\n3:cpu,cpuacct:/old\n")
    (tmp_path / "pod/container").mkdir(parents=True)
    (tmp_path / "pod/container/cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path, tmp_path / "own") == 64
    (tmp_path / "pod/cpu.max").write_text("650000 100000\n")
    assert usable_cores(tmp_path, tmp_path / "own") == 6
    (tmp_path / "cpu/old").mkdir(parents=True)
    (tmp_path / "cpu/old/cpu.cfs_quota_us").write_text("50000\n")
    (tmp_path / "cpu/old/cpu.cfs_period_us").write_text("100000\n")
    assert usable_cores(tmp_path, tmp_path / "own") == 1


def test_cores_of_a_named_machine():
    cores = {3: 3, "12": 12, "ml.m5.large": 2, "c7i.xlarge": 4, "ml.g5.12xlarge": 48}
    assert {machine: cores_of(machine) for machine in cores} == cores
