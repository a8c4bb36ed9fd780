"""Signed models: the host refuses a changed one, and so does the backend inside real Triton."""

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
from support import build, cli, linear, snapshot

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
    """Serve with the host's check taken out and only these variables, as in a stock container."""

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


def forge(model):
    """Change a file and correct its hash, as someone without the key could."""
    manifest = json.loads((model / "tritonbuild.json").read_text())
    del manifest["versions"]["1"]["files"]["examples.json"]
    (model / "1" / "examples.json").unlink()
    (model / "tritonbuild.json").write_text(json.dumps(manifest))


def strip_signature(model):
    manifest = json.loads((model / "tritonbuild.json").read_text())
    del manifest["hmac"]
    (model / "tritonbuild.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda m: flip(m / "1/spec.pkl"), "1/spec.pkl has changed"),
        (lambda m: flip(m / "1/files/specs.py"), "1/files/specs.py has changed"),
        (
            lambda m: append(m / "1/_tritonbuild/python/loading.py"),
            "1/_tritonbuild/python/loading.py has changed",
        ),
        (lambda m: append(m / "config.pbtxt", " "), "config.pbtxt has changed"),
        (lambda m: (m / "1/files/extra.py").touch(), "1/files/extra.py was added"),
        (lambda m: (m / "1/examples.json").unlink(), "1/examples.json is missing"),
        (lambda m: (m / "tritonbuild.json").unlink(), "tritonbuild.json cannot be read"),
        (forge, "tritonbuild.json has changed since it was signed"),
        (strip_signature, "has no signature"),
    ],
)
def test_a_changed_model_is_refused_before_any_of_it_runs(
    model, repo, key, triton, tmp_path, tamper, message
):
    tamper(model)
    for on_the_host in (tb.verify, tb.serve, tb.load):
        with pytest.raises(tb.SignatureError, match=message):
            on_the_host(repo)
    with pytest.raises(tb.ServeError, match=f"refusing to load.*{message}") as raised:
        triton(**{KEY: str(key)})
    assert not (tmp_path / "unpickled").exists()
    assert key.read_text().strip() not in str(raised.value)


def test_a_wrong_key_or_none(model, repo, triton, tmp_path):
    (tmp_path / "other.key").write_text("f" * 64)
    with pytest.raises(tb.SignatureError, match="signed with another key"):
        tb.verify(repo, key_file=tmp_path / "other.key")
    for variables, message in (
        ({KEY: str(tmp_path / "other.key")}, "signed with another key"),
        ({KEY: str(tmp_path / "absent.key")}, "key file cannot be read"),
        ({}, "there is no key.*verify --env"),
        ({"TRITONBUILD_MANIFEST_DIGESTS": "0" * 64}, "digest that is not in"),
    ):
        with pytest.raises(tb.ServeError, match=message):
            triton(**variables)
    assert not (tmp_path / "unpickled").exists()


def test_a_pinned_digest_loads_without_the_key(model, repo, triton, tmp_path, key):
    printed = cli("verify", repo, "--env").stdout
    with triton(**dict([printed.strip().split("=")])) as server:
        assert server.client().predict(ONE).tolist() == [[3, 6]]
    assert (tmp_path / "unpickled").exists()
    secret = key.read_text().strip()
    for output in (
        printed,
        server.logs(),
        cli("sign", repo, "-v").stdout,
        cli("inspect", repo, "--json").stdout,
    ):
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
    assert cli("verify", repo).returncode == 1
    assert cli("sign", repo).stdout == "model: signed; 1/files/specs.py has changed\n"
    assert "edited after the build" in str(tb.Repository(repo).report())
    with tb.serve(repo) as server:
        assert server.client().predict(ONE).tolist() == [[4, 7]]


def test_moving_to_a_new_key(model, repo, key, tmp_path):
    new, digests = tmp_path / "new.key", tb.verify(repo)
    append(model / "config.pbtxt")
    with pytest.raises(tb.SignatureError, match="config.pbtxt has changed"):
        tb.sign(repo, key_file=new, old_key_file=key)
    (model / "config.pbtxt").write_text((model / "config.pbtxt").read_text().replace("\n# edited\n", ""))
    assert cli("sign", repo, "--key-file", new, "--old-key-file", key).returncode == 0
    assert tb.verify(repo, key_file=new) == digests
    with pytest.raises(tb.SignatureError, match="another key"):
        tb.verify(repo)


def test_a_rebuild_does_not_sign_what_someone_else_put_there(model, repo):
    append(model / "config.pbtxt")
    (model / "labels.txt").touch()
    with pytest.raises(
        tb.BuildError, match="labels.txt was added, config.pbtxt has changed.*tritonbuild sign"
    ):
        build(specs.Double(), repo, examples=ONE)
    tb.sign(repo)
    build(specs.Double(), repo, examples=ONE, version=2)
    assert "# edited" in (model / "config.pbtxt").read_text()
    with tb.serve(repo) as server:
        assert [server.client(version=number).predict([1, 1]).tolist() for number in (1, 2)] == [
            [3, 3],
            [2, 2],
        ]


def test_the_key_is_made_on_first_use_for_its_owner_alone(repo, tmp_path, monkeypatch):
    monkeypatch.delenv(KEY)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    build(linear(tmp_path / "m.onnx"), repo, name="network")
    assert not (tmp_path / "config").exists()
    build(specs.Double(), repo, examples=ONE)
    (made,) = (tmp_path / "config" / "tritonbuild").iterdir()
    assert stat.S_IMODE(made.stat().st_mode) == 0o600
    assert list(tb.verify(repo)) == ["model"]


def test_the_backend_refuses_another_python_instead_of_crashing(repo, key, monkeypatch):
    build(lambda x: x, repo, examples=ONE)
    description = repo / "model" / "1" / "spec.json"
    description.write_text(json.dumps({**json.loads(description.read_text()), "python": "3.7"}))
    tb.sign(repo)
    with pytest.raises(tb.ServeError, match="by value under Python 3.7.*'file.py:Class'"):
        tb.serve(repo)
