"""Tests that repositories built by earlier releases can still be opened, verified, served and extended.

write_repository.py wrote each archive in releases/, and they are never changed. Each model contains the
server-side code of the release that built it, so these tests run the current client and server with that older code.
"""

import hashlib
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gateway_calls import assert_refused, post, predict
from later_specs import discounted, lower, triple
from support import WEIGHTS, build, linear, rows

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.host.wheels import unpacked_wheel

HERE = Path(__file__).parent
CODE_MODELS = ["network", "pipeline", "spec", "table", "words"]
X = rows(3)


@pytest.fixture(scope="module", params=sorted(HERE.glob("releases/*.tar.gz")), ids=lambda path: path.name)
def release(request, tmp_path_factory):
    """Unpack the archive of a release, and restore the wheels that were left out of it."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as tar:
        tar.extractall(folder, filter="data")
    for model, wheels in recorded(folder)["wheels"].items():
        restore_wheels(folder / "models" / model, wheels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONBUILD_KEY_FILE", shutil.copy(HERE / "formats/test-only.key", str(folder)))
        yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def stored(release):
    return tb.Repository(release / "models")


@pytest.fixture(scope="module")
def server(stored):
    with tb.serve(stored, gateway=True) as running:
        yield running


def recorded(release):
    return json.loads((release / "recorded.json").read_text())


def restore_wheels(model, wheels):
    """Restore the files of a model's wheels.

    The wheels of one package for several Python versions are unpacked into the same folder, so the hash in the
    manifest determines which wheel each file comes from.
    """
    written = json.loads((model / "tritonbuild.json").read_text())["versions"]["1"]["files"]
    for wheel in wheels:
        files = unpacked_wheel(wheel["requirement"], wheel["python"], "x86_64")
        for path in files.rglob("*"):
            name = f"wheels/x86_64/{path.relative_to(files)}"
            destination = model / "1" / name
            if name in written and not destination.exists() and sha256(path) == written[name]:
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, destination)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def hashes(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256(path) for path in files}


def copy_models(stored, names, repo):
    for model in stored.models:
        if model.partition("_")[0] in names:
            shutil.copytree(stored.path / model, repo / model)


def test_every_file_matches_the_hash_in_its_manifest(stored):
    for name in stored.models:
        manifest = json.loads((stored.path / name / "tritonbuild.json").read_text())
        written = dict(manifest["files"])
        for version, record in manifest["versions"].items():
            written |= {f"{version}/{path}": digest for path, digest in record["files"].items()}
        found = hashes(stored.path / name)
        del found["tritonbuild.json"]
        assert found == written, name


def test_the_versions_reports_and_signatures_can_be_read(stored):
    assert {*CODE_MODELS, "embed", "writer"} == {name.partition("_")[0] for name in stored.models}
    assert stored.versions("network") == [1, 2]
    for name in (*CODE_MODELS, "embed", "writer"):
        assert {check.status for check in stored.report(name).checks} == {"passed"}, name
    (text,), (embedding,) = stored.signature("embed").inputs, stored.signature("embed").outputs
    assert (text.kind, text.shape, embedding.dtype, embedding.shape) == ("text", (-1,), "FP32", (-1, 16))


def test_verify_returns_the_recorded_digests(stored, release):
    digests = recorded(release)["digests"]
    assert "spec" in digests
    assert tb.verify(stored) == digests


def test_verify_detects_an_edited_file(stored, repo):
    copy_models(stored, ["spec"], repo)
    (repo / "spec/1/files/offset.txt").write_text("1.5")
    with pytest.raises(tb.SignatureError, match="offset.txt"):
        tb.verify(repo)


def test_check_has_no_findings_for_the_repository_or_its_archive(stored, tmp_path):
    assert tb.check(stored) == []
    assert tb.check(sagemaker.package(stored, tmp_path, name="pipeline", also=["embed"])) == []


def test_a_spec_loads_without_a_server(stored):
    with tb.load(stored, "spec") as client:
        np.testing.assert_allclose(client.predict(X, parameters={"factor": 2}), 2 * X + 0.5)
    with tb.load(stored, "words") as client:
        assert list(client.stream("a é")) == ["A", "É"]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_networks_specs_and_pipelines_return_the_expected_outputs(server, protocol):
    def client(name, **options):
        return server.client(name, protocol=protocol, **options)

    for version in (1, 2):
        output = client("network", version=version).predict(X)
        np.testing.assert_allclose(output, X @ WEIGHTS * version, atol=1e-5)
    np.testing.assert_allclose(client("pipeline").predict(X), 2 * X @ WEIGHTS, atol=1e-5)
    np.testing.assert_allclose(client("spec").predict(X, parameters={"factor": 2}), 2 * X + 0.5)
    assert list(client("words").stream("a é")) == ["A", "É"]
    pd.testing.assert_frame_equal(client("table").predict(frame()), frame().assign(total=[10, np.nan]))


def test_the_gateway_serves_the_models(server, release):
    assert predict(server, "words", "a é") == {"output": "AÉ"}
    for call in recorded(release)["answers"]["writer"]:
        outputs = predict(server, "writer", call["texts"], parameters=call["parameters"])
        assert outputs["generated_text"] == call["answer"]
    outputs = predict(server, "writer", "Hi", parameters={"logprobs": True, "max_new_tokens": 3})
    assert len(outputs["logprobs"]) == 3
    call = next(call for call in recorded(release)["answers"]["embed"] if not call["parameters"])
    answer = post(server, "/v1/embeddings", {"model": "embed", "input": call["texts"]}).json()
    np.testing.assert_allclose([row["embedding"] for row in answer["data"]], call["answer"], atol=1e-5)
    assert answer["usage"]["prompt_tokens"] > len(call["texts"])
    assert_refused(
        post(server, "/v1/completions", {"model": "writer", "prompt": "Hi"}), 400, "build it again"
    )


def frame():
    columns = {"price": [2.5, np.nan], "count": [4, 1], "size": pd.Categorical(["L", "S"])}
    return pd.DataFrame(columns, index=["first", "second"])


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_embeddings_match_sentence_transformers(server, release, protocol):
    with server.client("embed", protocol=protocol) as client:
        for call in recorded(release)["answers"]["embed"]:
            output = client.predict(call["texts"], parameters=call["parameters"])
            np.testing.assert_allclose(output, call["answer"], atol=1e-5)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_generated_text_matches_transformers_with_and_without_streaming(server, release, protocol):
    calls = recorded(release)["answers"]["writer"]
    with server.client("writer", protocol=protocol) as client:
        for call in calls:
            assert list(client.predict(call["texts"], parameters=call["parameters"])) == call["answer"]
            chunks = client.stream(call["texts"], parameters=call["parameters"])
            assert ["".join(row) for row in zip(*chunks, strict=True)] == call["answer"]
        chunks = list(client.stream(calls[0]["texts"][0]))
    assert len(chunks) > 1
    assert "".join(chunks) == calls[0]["answer"][0]


def test_a_new_build_adds_versions_and_replaces_a_pipeline(stored, repo, tmp_path):
    copy_models(stored, CODE_MODELS, repo)
    build(linear(tmp_path / "m.onnx", 3), repo, name="network", version=3)
    build(triple, repo, name="spec", version=2, examples=X)
    build(lower, repo, name="words", version=2, examples=["a b", "c"])
    build(discounted, repo, name="table", version=2, examples=frame())
    build(tb.Pipeline(triple, tb.Step(tmp_path / "m.onnx", name="layer")), repo, name="pipeline", examples=X)
    for name in ("network", "spec", "words", "words_stream", "table"):
        assert hashes(repo / name / "1") == hashes(stored.path / name / "1")
    assert tb.verify(repo).keys() == {"spec", "words", "words_stream", "table", "pipeline_triple"}
    assert tb.check(repo) == []
    with tb.serve(repo) as server:
        for version in (1, 2, 3):
            output = server.client("network", version=version).predict(X)
            np.testing.assert_allclose(output, X @ WEIGHTS * version, atol=1e-5)
        for version, numbers, words, total in ((1, X + 0.5, ["A", "É"], 10), (2, 3 * X, ["a", "é"], 9)):
            np.testing.assert_allclose(server.client("spec", version=version).predict(X), numbers)
            assert list(server.client("words", version=version).stream("A é")) == words
            assert server.client("words", version=version).predict("A é") == "".join(words)
            output = server.client("table", version=version).predict(frame())
            pd.testing.assert_frame_equal(output, frame().assign(total=[total, np.nan]))
        np.testing.assert_allclose(server.client("pipeline").predict(X), 9 * X @ WEIGHTS, atol=1e-5)


@pytest.mark.slow
def test_a_new_build_replaces_a_task_and_adds_a_text_generation_version(stored, release, repo, tmp_path):
    import sentence_transformers
    import tiny_hub
    import transformers

    copy_models(stored, ["embed", "writer"], repo)
    embedder = tiny_hub.embedder(tmp_path / "embedder", transformers.ElectraModel)
    generator = tiny_hub.generator(tmp_path / "generator", n_inner=48)
    build(embedder, repo, name="embed", machine=1)
    build(generator, repo, name="writer", version=2, machine=1)
    assert hashes(repo / "writer_stream/1") == hashes(stored.path / "writer_stream/1")
    assert tb.check(repo) == []
    texts, before = (recorded(release)["answers"]["writer"][0][key] for key in ("texts", "answer"))
    after = [tiny_hub.generated(generator, text) for text in texts]
    assert before != after
    with tb.serve(repo) as server:
        expected = sentence_transformers.SentenceTransformer(str(embedder)).encode(texts)
        np.testing.assert_allclose(server.client("embed").predict(texts), expected, atol=1e-5)
        for version, output in ((1, before), (2, after)):
            with server.client("writer", version=version) as client:
                assert list(client.predict(texts)) == output
                assert "".join(client.stream(texts[0])) == output[0]
    shutil.rmtree(repo)
