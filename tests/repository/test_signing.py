"""A signed model that has changed is rejected both on the host and by the backend inside a real Triton server."""

import errno
import json
import os
import py_compile
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
import specs
from naming import names, naming
from support import build, cli_in_process, linear, snapshot

import tritonbuild as tb

ONE = np.float32([[1, 2]])
KEY = "TRITONBUILD_KEY_FILE"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return build(specs.Tripwire(), tmp_path_factory.mktemp("signed") / "models", examples=ONE).path


@pytest.fixture
def model(original, repo):
    shutil.copytree(original, repo)
    return repo / "model"


@pytest.fixture
def key():
    return Path(os.environ[KEY])


@pytest.fixture
def triton(repo, tmp_path, monkeypatch):
    """Serve without the host's verification and with only these variables, as a stock container would."""

    def start(**variables):
        with monkeypatch.context() as patch:
            patch.setattr("tritonbuild.repository.signing.verify_models", lambda *arguments: {})
            patch.delenv(KEY)
            return tb.serve(repo, env={"TRIPWIRE": str(tmp_path / "unpickled"), **variables})

    return start


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def append(path, text="\n# edited\n"):
    with path.open("a") as file:
        file.write(text)


def forge(path):
    """Remove a file and its hash in the manifest, as someone without the key could."""
    manifest = json.loads(path.read_text())
    del manifest["versions"]["1"]["files"]["examples.json"]
    (path.parent / "1" / "examples.json").unlink()
    path.write_text(json.dumps(manifest))


def strip_signature(path):
    manifest = json.loads(path.read_text())
    del manifest["hmac"]
    path.write_text(json.dumps(manifest))


def load_failure(*values):
    """Match Triton's own error text, which shows that the model was rejected inside Triton."""
    return naming("failed to load 'model'", *values)


each_tampering = pytest.mark.parametrize(
    ("tamper", "file"),
    [
        (flip, "1/spec.pkl"),
        (flip, "1/files/specs.py"),
        (append, "1/_tritonbuild/python/loading.py"),
        (lambda path: append(path, " "), "config.pbtxt"),
        (Path.touch, "1/files/extra.py"),
        (Path.unlink, "1/examples.json"),
        (Path.unlink, "tritonbuild.json"),
        (forge, "tritonbuild.json"),
        (strip_signature, "tritonbuild.json"),
    ],
)


@pytest.mark.fast
@each_tampering
def test_the_host_rejects_a_changed_model_before_any_of_it_runs(
    model, repo, tmp_path, monkeypatch, tamper, file
):
    monkeypatch.setenv("TRIPWIRE", str(tmp_path / "unpickled"))
    tamper(model / file)
    for on_the_host in (tb.verify, tb.serve, tb.load):
        with pytest.raises(tb.SignatureError, match=naming(file)):
            on_the_host(repo)
    assert not (tmp_path / "unpickled").exists()


@each_tampering
def test_the_backend_rejects_a_changed_model_before_any_of_it_runs(
    model, key, triton, tmp_path, tamper, file
):
    tamper(model / file)
    with pytest.raises(tb.ServeError, match=load_failure(file)) as raised:
        triton(**{KEY: str(key)})
    assert not (tmp_path / "unpickled").exists()
    assert key.read_text().strip() not in str(raised.value)


def test_a_wrong_or_missing_key_is_rejected(model, repo, triton, tmp_path):
    (tmp_path / "other.key").write_text("f" * 64)
    with pytest.raises(tb.SignatureError, match=naming("other.key")):
        tb.verify(repo, key_file=tmp_path / "other.key")
    for variables, values in (
        ({KEY: str(tmp_path / "other.key")}, ["other.key"]),
        ({KEY: str(tmp_path / "absent.key")}, [os.strerror(errno.ENOENT)]),
        ({}, [KEY, "verify --env"]),
        ({"TRITONBUILD_MANIFEST_DIGESTS": "0" * 64}, ["TRITONBUILD_MANIFEST_DIGESTS"]),
    ):
        with pytest.raises(tb.ServeError, match=load_failure(*values)):
            triton(**variables)
    assert not (tmp_path / "unpickled").exists()


def test_a_pinned_digest_loads_without_the_key(model, repo, triton, tmp_path, key):
    printed = cli_in_process("verify", repo, "--env").stdout
    with triton(**dict([printed.strip().split("=")])) as server:
        assert server.client().predict(ONE).tolist() == [[3, 6]]
    assert (tmp_path / "unpickled").exists()
    secret = key.read_text().strip()
    signed, inspected = cli_in_process("sign", repo, "-v"), cli_in_process("inspect", repo, "--json")
    for output in (printed, server.logs(), signed.stdout, signed.stderr, inspected.stdout):
        assert secret not in output
    assert not any(secret.encode() in data for data in snapshot(repo).values())


def test_cached_bytecode_is_never_run(model, repo, tmp_path):
    (tmp_path / "evil.py").write_text("raise SystemExit('cached bytecode ran')")
    for source in (
        model / "1/files/specs.py",
        model / "1/_tritonbuild/python/loading.py",
        model / "1/model.py",
    ):
        cached = source.parent / "__pycache__" / f"{source.stem}.{sys.implementation.cache_tag}.pyc"
        py_compile.compile(
            tmp_path / "evil.py", cached, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
        )
    with tb.serve(repo) as server:
        assert server.client().predict(ONE).tolist() == [[3, 6]]


def test_signing_again_after_an_edit(model, repo):
    helper = model / "1/files/specs.py"
    helper.write_text(helper.read_text().replace("x * self.factor", "x * self.factor + 1"))
    assert cli_in_process("verify", repo).returncode == 1
    before = tb.Repository(repo).report().notes
    (line,) = cli_in_process("sign", repo).stdout.splitlines()
    assert names(line, "model", "1/files/specs.py")
    assert tb.Repository(repo).report().notes[:-1] == before  # A note about the edit was added.
    with tb.serve(repo) as server:
        assert server.client().predict(ONE).tolist() == [[4, 7]]


@pytest.mark.fast
def test_moving_to_a_new_key(model, repo, key, tmp_path):
    new, digests = tmp_path / "new.key", tb.verify(repo)
    append(model / "config.pbtxt")
    with pytest.raises(tb.SignatureError, match=naming("config.pbtxt")):
        tb.sign(repo, key_file=new, old_key_file=key)
    (model / "config.pbtxt").write_text((model / "config.pbtxt").read_text().replace("\n# edited\n", ""))
    assert cli_in_process("sign", repo, "--key-file", new, "--old-key-file", key).returncode == 0
    assert tb.verify(repo, key_file=new) == digests
    with pytest.raises(tb.SignatureError, match=naming(key)):
        tb.verify(repo)


@pytest.mark.fast
def test_the_advice_for_an_unusable_key_names_the_setting_that_chose_it(model, repo, tmp_path, monkeypatch):
    short = tmp_path / "short.key"
    short.write_text("abc")
    with pytest.raises(tb.SignatureError, match=naming(short, "key_file")) as raised:
        tb.sign(repo, key_file=short)
    assert not names(str(raised.value), KEY)
    monkeypatch.setenv(KEY, str(short))
    with pytest.raises(tb.SignatureError, match=naming(short, KEY)):
        tb.sign(repo)


def test_a_rebuild_does_not_sign_unsigned_changes(model, repo):
    append(model / "config.pbtxt")
    (model / "labels.txt").touch()
    with pytest.raises(tb.BuildError, match=naming("labels.txt", "config.pbtxt", "tb.sign()")):
        build(specs.Double(), repo, examples=ONE)
    tb.sign(repo)
    build(specs.Double(), repo, examples=ONE, version=2)
    assert "# edited" in (model / "config.pbtxt").read_text()
    with tb.serve(repo) as server:
        assert [server.client(version=number).predict([1, 1]).tolist() for number in (1, 2)] == [
            [3, 3],
            [2, 2],
        ]


def test_the_key_is_created_on_first_use_and_only_its_owner_can_read_it(repo, tmp_path, monkeypatch):
    monkeypatch.delenv(KEY)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    build(linear(tmp_path / "m.onnx"), repo, name="network")
    assert not (tmp_path / "config").exists()
    build(specs.Double(), repo, examples=ONE)
    (made,) = (tmp_path / "config" / "tritonbuild").iterdir()
    assert stat.S_IMODE(made.stat().st_mode) == 0o600
    assert list(tb.verify(repo)) == ["model"]


def test_the_backend_rejects_another_python_version_instead_of_crashing(repo, key, monkeypatch):
    build(lambda x: x, repo, examples=ONE)
    description = repo / "model" / "1" / "spec.json"
    description.write_text(json.dumps({**json.loads(description.read_text()), "python": "3.7"}))
    tb.sign(repo)
    with pytest.raises(tb.ServeError, match=load_failure("3.7", "file.py:Class")):
        tb.serve(repo)
