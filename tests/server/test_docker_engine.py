"""The container runtime without a real Docker engine: connection errors, archives, and pulls from a stub engine."""

import io
import socket
import tarfile

import docker
import pytest
from support import EXECUTE, VECTOR, python_model

import tritonbuild as tb
from tritonbuild.errors import RuntimeUnavailable
from tritonbuild.server.container.engine import ensure_image


@pytest.mark.fast
def test_no_engine_and_no_permission(tmp_path, repo, monkeypatch):
    python_model(repo, "model", VECTOR, EXECUTE)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    with pytest.raises(RuntimeUnavailable, match="absent.sock.*DOCKER_HOST"):
        tb.serve(repo, runtime="container")

    def denied(self, address):  # The tests may run as root, which ignores file permissions.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(socket.socket, "connect", denied)
    with pytest.raises(RuntimeUnavailable, match="absent.sock.*'docker'"):
        tb.serve(repo, runtime="container")


@pytest.mark.fast
def test_a_rehearsal_rejects_an_archive_without_the_models_folder(tmp_path):
    with tarfile.open(tmp_path / "flat.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("config.pbtxt"), io.BytesIO())
    with pytest.raises(tb.ServeError, match="flat.tar.gz.*model/config.pbtxt.*multi_model=True"):
        tb.serve(tmp_path / "flat.tar.gz", image="example.test/triton:1", sagemaker=True)


class RecordingEngine:
    """A stub engine that records a pull, so that the tests never pull a real image."""

    def __init__(self, events):
        self.api, self.events = self, events

    def inspect_image(self, image):
        raise docker.errors.ImageNotFound(image)

    def pull(self, image, **options):
        self.login = options["auth_config"]
        return self.events


def test_a_pull_logs_in_to_ecr_and_shows_progress(monkeypatch, caplog):
    from moto import mock_aws

    monkeypatch.delenv("TRITONBUILD_PULL")
    caplog.set_level("INFO", "tritonbuild")
    engine = RecordingEngine(
        [{"status": "Downloading", "id": "a", "progressDetail": {"current": 5e8, "total": 2e9}}]
    )
    with mock_aws():
        ensure_image(engine, "763104351884.dkr.ecr.us-west-2.amazonaws.com/sagemaker-tritonserver:25.09-py3")
    assert engine.login["username"] == "AWS"
    assert "500 MB" in caplog.text and "2.0 GB" in caplog.text
    with pytest.raises(tb.ServeError, match="example.test/triton:1.*manifest unknown"):
        ensure_image(RecordingEngine([{"error": "manifest unknown"}]), "example.test/triton:1")
