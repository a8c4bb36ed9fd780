"""The /predict route and its documentation, for each kind of model."""

import base64
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton
from gateway_calls import (
    AUTHORIZED,
    KEY,
    assert_refused,
    events,
    fuzz,
    get,
    post,
    predict,
    request,
    run_examples,
)
from PIL import Image
from support import WEIGHTS, build, linear, python_model, rows

import tritonbuild as tb
from tritonbuild.gateway.process import GatewayProcess
from tritonbuild.gateway.settings import Triton, read_settings

ODD = "it's <b>$(x)"  # The name of a tensor.
ECHO = """
def execute(self, requests):
    tensors = [request.inputs()[0].as_numpy() for request in requests]
    return [pb.InferenceResponse([pb.Tensor("same", array)]) for array in tensors]
"""


def image_file(size=(3, 2), color=(10, 20, 30)):
    Image.new("RGB", size, color).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    def mixed(inputs, parameters):
        return {
            "loud": [text.upper() for text in inputs["text"]],
            "scaled": inputs["x"] * parameters.get("gain", 1),
            "size": np.array([len(data) for data in inputs["file"]]),
            "reversed": [data[::-1] for data in inputs["file"]],
        }

    def order(record):
        return [{"total": record["price"] * record["count"], "note": record.get("note")}]

    def table(frame):
        return frame.assign(year=frame["when"].dt.year, half=frame["price"] / 2)

    def flip(images):
        return [image.transpose(Image.Transpose.ROTATE_90) for image in images]

    def words(texts):
        for word in texts[0].split():
            if word == "crash":
                raise RuntimeError("cannot read /srv/secret/weights.bin")
            yield [word.upper()]

    def ramp(x):
        for step in range(2):
            yield x + step

    home = tmp_path_factory.mktemp("predict")
    repo = home / "models"
    frame = pd.DataFrame(
        {"price": [1.5, 2], "when": pd.to_datetime(["2020-01-02", "2021-03-04"]), "shop": ["a", "b"]}
    )
    build(linear(home / "m.onnx"), repo, name="linear", max_batch_size=4)
    build(
        mixed,
        repo,
        name="mixed",
        examples={"text": ["a", "b"], "x": np.float32([1, 2]), "file": [b"\xff", b"c"]},
    )
    build(order, repo, name="order", examples=[{"price": 2.5, "count": 2, "note": {"gift": None}}])
    build(table, repo, name="table", examples=frame)
    build(flip, repo, name="flip", examples=[[Image.new("RGB", (4, 2))]])
    build(words, repo, name="words", examples=["one two"])
    build(ramp, repo, name="ramp", examples=[np.ones((1, 1200), np.float32)])
    for name, kind in (("foreign", "STRING"), ("half", "FP16")):
        tensor = f"data_type: TYPE_{kind} dims: [1]"
        config = f'max_batch_size: 8 input {{ name: "{ODD}" {tensor} }} output {{ name: "same" {tensor} }}'
        python_model(repo, name, config, ECHO)
    with tb.serve(repo, api_key=KEY) as running:
        yield running


def test_a_batch_of_any_size_and_a_single_row(server):
    x = rows(11)
    np.testing.assert_allclose(predict(server, "linear", x.tolist())["y"], x @ WEIGHTS, atol=1e-5)
    np.testing.assert_allclose(
        predict(server, "linear", {"x": x[0].tolist()})["y"], x[0] @ WEIGHTS, atol=1e-5
    )


def test_named_inputs_parameters_and_base64(server):
    files = [
        b64(b"\x00\xff\x01"),
        f"data:application/octet-stream;base64,{base64.encodebytes(b'z' * 90).decode()}",
    ]
    outputs = predict(
        server, "mixed", {"text": ["é", ""], "x": [0.1, 2], "file": files}, parameters={"gain": 2}
    )
    assert outputs == {
        "loud": ["É", ""],
        "scaled": [0.2, 4],
        "size": [3, 90],
        "reversed": [b64(b"\x01\xff\x00"), b64(b"z" * 90)],
    }


def test_numbers_that_json_lacks_become_strings(server):
    inputs = {"text": ["", ""], "x": [float("nan"), -float("inf")], "file": ["", ""]}
    assert predict(server, "mixed", inputs)["scaled"] == ["NaN", "-Infinity"]


def test_json_values(server):
    record = {"price": 10**30, "count": 2, "note": {"to": ["Zoë", None]}}
    assert predict(server, "order", record) == {"output": [{"total": 2 * 10**30, "note": record["note"]}]}


def test_frames_are_lists_of_records(server):
    records = [
        {"shop": "x", "when": "1999-12-31", "price": 3},
        {"price": None, "when": "2001-01-01", "shop": "y"},
    ]
    first, second = predict(server, "table", records)["output"]
    assert first == {"price": 3, "when": "1999-12-31T00:00:00", "shop": "x", "year": 1999, "half": 1.5}
    assert (second["year"], second["half"]) == (2001, None)


def test_images_as_base64_or_uploads(server):
    def sizes(outputs):
        return [Image.open(io.BytesIO(base64.b64decode(text))).size for text in np.ravel(outputs["output"])]

    def upload(*fields):
        return request(server, "POST", "/predict/flip", fields=fields).json()["outputs"]

    one, other = image_file((3, 2)), image_file((5, 7))
    assert sizes(predict(server, "flip", [b64(one), {"base64": b64(other)}])) == [(2, 3), (7, 5)]
    assert sizes(upload(("input", ("a.png", one)), ("input", ("b.png", other)))) == [(2, 3), (7, 5)]
    assert upload(("file", ("a.png", one))) == predict(server, "flip", b64(one))


def test_a_form_with_several_inputs_and_parameters(server):
    fields = {
        "text": ("note.txt", "é".encode()),
        "x": "1.5",
        "file": ("f", b"\xfe\x00"),
        "parameters": '{"gain": 2}',
    }
    outputs = request(server, "POST", "/predict/mixed", fields=fields).json()["outputs"]
    assert outputs == {"loud": "É", "scaled": 3, "size": 2, "reversed": b64(b"\x00\xfe")}
    assert_refused(
        request(server, "POST", "/predict/mixed", fields={**fields, "txt": "a"}), 400, "txt", "text"
    )
    assert_refused(request(server, "POST", "/predict/mixed", fields={"x": "1"}), 400, "missing", "text")
    headers = {**AUTHORIZED, "Content-Type": "multipart/form-data; boundary=x"}
    assert_refused(post(server, "/predict/mixed", b"no parts", headers=headers), 400, "multipart")


def test_a_stream_is_sent_as_events_or_whole(server):
    streamed = events(post(server, "/predict/words", {"inputs": "a é", "stream": True}))
    assert streamed == [{"outputs": {"output": "A"}}, {"outputs": {"output": "É"}}]
    assert predict(server, "words", "a é") == {"output": "AÉ"}
    assert predict(server, "words", "") == {"output": ""}
    x = rows(2, 1200)
    np.testing.assert_allclose(
        predict(server, "ramp", x.tolist())["output"], np.stack([x, x + 1], 1), atol=1e-6
    )
    assert events(post(server, "/predict/linear", {"inputs": [0] * 4, "stream": True})) == [
        {"outputs": {"y": [0] * 3}}
    ]
    assert_refused(post(server, "/predict/words_stream", {"inputs": "a"}), 400, "stream")


def test_an_error_in_a_stream_is_its_status_or_its_last_event(server):
    for body in ({"inputs": "crash", "stream": True}, {"inputs": "a crash"}):
        assert "/srv" not in assert_refused(
            post(server, "/predict/words", body), 500, "RuntimeError", "cannot read"
        )
    first, last = events(post(server, "/predict/words", {"inputs": "a crash", "stream": True}))
    assert first == {"outputs": {"output": "A"}}
    assert last["error"]["type"] == "server_error" and "/srv" not in last["error"]["message"]


def test_a_model_that_tritonbuild_did_not_build(server):
    raw = {"base64": b64(b"\xff")}
    assert predict(server, "foreign", ["é", raw]) == {"same": [["é"], [raw]]}
    assert predict(server, "foreign", raw) == {"same": [raw]}
    assert predict(server, "half", [[0.5]]) == {"same": [[0.5]]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_and_text_files_are_read_as_editors_save_them(server, encoding):
    upload = request(server, "POST", "/predict/words", fields={"file": ("a.txt", "é\r\n".encode(encoding))})
    assert upload.json() == {"outputs": {"output": "É"}}
    headers = {**AUTHORIZED, "Content-Type": "application/x-www-form-urlencoded"}  # The default of `curl -d`.
    response = post(server, "/predict/words", '{"inputs": "é"}\r\n'.encode(encoding), headers=headers)
    assert response.json() == {"outputs": {"output": "É"}}


@pytest.mark.parametrize(
    ("model", "body", "status", "named"),
    [
        ("nope", {"inputs": 1}, 404, ["nope", "linear", "words"]),
        ("linear", b"", 400, ["JSON"]),
        ("linear", b'{"inputs": [1, 2,]}', 400, ["JSON", "column"]),
        ("linear", b'{"inputs": 1, "inputs": 2}', 400, ["inputs", "twice"]),
        ("linear", '{"inputs": "é"}'.encode("cp1252"), 400, ["UTF-8"]),
        ("words", b'{"inputs": "a", "parameters": {"a": "\\ud800"}}', 400, ["UTF-8"]),
        ("linear", [1, 2, 3, 4], 400, ["object"]),
        ("linear", {"x": [1, 2, 3, 4]}, 400, ["inputs"]),
        ("linear", {"inputs": [0] * 4, "params": {}}, 400, ["params", "parameters"]),
        ("linear", {"inputs": [0] * 4, "stream": "yes"}, 400, ["stream"]),
        ("linear", {"inputs": [1, 2]}, 400, ["x", "[2]", 4]),
        ("linear", {"inputs": ["a"] * 4}, 400, ["x", "FP32"]),
        # As one of NumPy's own string types, this would take 4 TB.
        ("linear", {"inputs": [*[0] * 10**6, "a" * 10**6]}, 400, ["x", "FP32"]),
        ("half", {"inputs": [0] * 10_001}, 413, ["rows"]),
        ("linear", {"inputs": [0] * 4, "parameters": {"a": 10**30}}, 400, ["a"]),
        ("linear", {"inputs": [0] * 4, "parameters": {"triton_x": 1}}, 400, ["triton_"]),
        ("linear", {"inputs": [0] * 4, "parameters": {"a\0": 1}}, 400, ["NUL"]),
        ("words", {"inputs": "a", "parameters": {"priority": [1]}}, 400, ["priority"]),
        ("mixed", {"inputs": {"text": "a"}}, 400, ["missing", "x"]),
        ("flip", {"inputs": "https://example.invalid/cat.png"}, 400, ["base64", "URLs"]),
        ("flip", {"inputs": b64(b"%PDF-1.4")}, 400, ["not an image", "PNG"]),
        ("flip", {"inputs": b64(image_file((50, 50))[:-30])}, 400, ["image"]),
        ("table", {"inputs": [{"price": 1}]}, 400, ["column", "when"]),
        ("order", {"inputs": {"price": 1}}, 400, ["KeyError", "count"]),
    ],
)
def test_bad_input_is_refused_with_its_cause(server, model, body, status, named):
    assert_refused(post(server, f"/predict/{model}", body), status, *named)


def test_tritons_clients_work_through_v2(server):
    x = rows(3)
    with tb.Client(server.gateway_url, "linear", headers=AUTHORIZED) as client:
        np.testing.assert_allclose(client.predict(x), x @ WEIGHTS, atol=1e-5)
    with tb.Client(server.gateway_url, "words", headers=AUTHORIZED) as client:
        assert list(client.stream("a é")) == ["A", "É"]
        assert client.predict("a é") == "AÉ"
    with triton.InferenceServerClient(server.gateway_url.removeprefix("http://")) as client:
        assert client.is_server_ready(AUTHORIZED) and client.is_model_ready("linear", "1", AUTHORIZED)
        assert not client.is_model_ready("linear", "7", AUTHORIZED)
        assert client.get_server_metadata(AUTHORIZED)["name"] == "triton"
        assert client.get_model_metadata("linear", headers=AUTHORIZED)["versions"] == ["1"]
        tensor = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary_data=False)
        np.testing.assert_allclose(
            client.infer("linear", [tensor], headers=AUTHORIZED).as_numpy("y"), x @ WEIGHTS, 1e-4
        )
    last = events(post(server, "/v2/models/words_stream/generate_stream", {"input": "a crash"}))[-1]
    assert "cannot read" in last["error"] and "/srv" not in last["error"]


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("linear", {}),
        (
            "linear/versions/1",
            {"id": "first", "outputs": [{"name": "y", "parameters": {"binary_data": True}}]},
        ),
        ("linear", {"outputs": [{"name": "y", "parameters": {"classification": 2}}]}),
        ("linear", {"parameters": {"binary_data_output": True, "priority": 1, "own": 0.5}}),
        ("foreign", {"inputs": [{"name": ODD, "datatype": "BYTES", "shape": [2, 1], "data": [["é"], [""]]}]}),
    ],
    ids=str,
)
def test_v2_gives_the_response_that_triton_gives(server, model, fields):
    def parts(address):
        response = post(address, f"/v2/models/{model}/infer", body)
        size = int(response.headers.get("Inference-Header-Content-Length", len(response.data)))
        return (
            response.status,
            response.headers["Content-Type"],
            json.loads(response.data[:size]),
            response.data[size:],
        )

    body = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 4], "data": rows(2).tolist()}],
        **fields,
    }
    assert parts(server.gateway_url) == parts(server.url)
    assert parts(server.url)[0] == 200


MODELS = ["flip", "foreign", "half", "linear", "mixed", "order", "ramp", "table", "words"]


def test_every_example_on_the_docs_page_works(server):
    assert list(run_examples(server)) == [f"/predict/{name}" for name in MODELS]


def test_the_docs_page_loads_nothing_and_shows_names_as_text(server):
    response = get(server, "/docs")
    page = response.data.decode()
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert not re.search(r"<script|<link|<b>|src=|url\(|@import|href=\"(https?:)?//", page)
    assert "&lt;b&gt;$(x)" in page and "FP32[batch, 4]" in page


def test_each_model_has_its_own_schema_and_example(server):
    paths = get(server, "/openapi.json").json()["paths"]
    content = paths["/predict/linear"]["post"]["requestBody"]["content"]["application/json"]
    row = {"type": "array", "items": {"type": "number"}, "minItems": 4, "maxItems": 4}
    assert content["schema"]["properties"]["inputs"]["anyOf"] == [{"type": "array", "items": row}, row]
    assert post(server, "/predict/linear", content["example"]).status == 200
    assert "multipart/form-data" in paths["/predict/flip"]["post"]["requestBody"]["content"]
    assert '"when"' in json.dumps(paths["/predict/table"]["post"]["requestBody"])


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_one_of_tritons_addresses_is_enough(server, protocol):
    """Without the repository, the examples are made up. That works unless a model needs particular JSON."""
    address = Triton(server.url) if protocol == "http" else Triton(grpc_url=server.grpc_url)
    gateway = GatewayProcess(read_settings("127.0.0.1", 0, False, None), address)
    try:
        assert get(gateway.url, "/health/ready").status == 200
        for name in set(MODELS) - {"order"}:
            response = post(gateway.url, f"/predict/{name}", get(gateway.url, f"/docs/{name}.json").data)
            assert response.status == 200, (name, response.data)
        assert len(events(post(gateway.url, "/predict/words", {"inputs": "a b c", "stream": True}))) == 3
        assert_refused(post(gateway.url, "/predict/order", {"inputs": {}}), 400, "KeyError")
        assert_refused(post(gateway.url, "/predict/nope", {"inputs": 1}), 404, "nope")
        assert get(gateway.url, "/v2").status == (200 if protocol == "http" else 404)
    finally:
        gateway.stop(0)


@pytest.mark.slow
def test_fuzzing_causes_no_server_error(server):
    statuses = fuzz(server, 40)
    assert all({200, 400} <= statuses[f"/predict/{name}"] for name in ("linear", "table", "words", "foreign"))
    assert get(server, "/health/ready").status == 200
    assert predict(server, "words", "still here") == {"output": "STILLHERE"}
