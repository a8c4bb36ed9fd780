"""The key, the limits, the routes that stay closed, overload and cancellation."""

import base64
import contextlib
import gzip
import io
import json
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gateway_calls import (
    AUTHORIZED,
    KEY,
    assert_refused,
    get,
    metric,
    post,
    predict,
    raw_request,
    request,
    status_of,
)
from PIL import Image
from support import VECTOR, build, eventually, linear, python_model

import tritonbuild as tb
from tritonbuild.gateway.bodies import count_values
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.process import GatewayProcess
from tritonbuild.gateway.settings import Limits, Triton, read_settings

IN_FLIGHT = "tritonbuild_gateway_requests_in_flight"
WAITS = """
def execute(self, requests):
    folder = json.loads(requests[0].parameters())["folder"]
    open(f"{folder}/started", "w").close()
    while not os.path.exists(f"{folder}/finish"):
        if requests[0].is_cancelled():
            open(f"{folder}/cancelled", "w").close()
            break
        time.sleep(0.01)
    return [pb.InferenceResponse([pb.Tensor("y", np.float32([1]))])]
"""
RAISES = "def execute(self, requests): open(__file__ + '.missing')"
KNOWS_KEY = """
def execute(self, requests):
    return [pb.InferenceResponse([pb.Tensor("y", np.float32(["TRITONBUILD_API_KEY" in os.environ]))])]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    def endless(folders):
        import pathlib
        import time

        [folder] = folders
        try:
            while folder:
                pathlib.Path(folder, "started").touch()
                time.sleep(0.01)
                yield ["more"]
            yield ["end"]
        finally:
            if folder:
                pathlib.Path(folder, "cancelled").touch()

    def wrong(x):
        return x[0] if x.max() == 12345 else x

    home = tmp_path_factory.mktemp("safety")
    repo = home / "models"
    build(linear(home / "m.onnx"), repo, name="linear")
    build(
        lambda images: np.array([i.width for i in images]),
        repo,
        name="width",
        examples=[[Image.new("L", (2, 2))]],
    )
    build(endless, repo, name="endless", examples=[""])
    build(wrong, repo, name="wrong", examples=[np.ones((1, 2))])
    for name, code in (("waits", WAITS), ("raises", RAISES), ("knows_key", KNOWS_KEY)):
        python_model(repo, name, VECTOR, code)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONBUILD_API_KEY", f"{KEY}\n")
        # With this flag, Triton itself would let any caller load and unload models.
        running = tb.serve(repo, gateway=True, args=["--model-control-mode=explicit", "--load-model=*"])
    with running:
        yield running


@contextlib.contextmanager
def limited(server, grpc=True, **limits):
    triton = Triton(server.url, server.grpc_url if grpc else "")
    gateway = GatewayProcess(read_settings("127.0.0.1", 0, KEY, limits), triton)
    try:
        yield gateway.url
    finally:
        gateway.stop(0)


def assert_answers(server):
    assert predict(server, "linear", [0, 0, 0, 0]) == {"y": [0, 0, 0]}


def tensor(**changes):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [0] * 4, **changes}]}


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer wrong", f"Bearer {KEY}x", KEY, "Bearer é"])
@pytest.mark.parametrize(
    "route", ["POST /predict/linear", "GET /v1/models", "GET /v2", "GET /docs", "GET /nope"]
)
def test_a_request_without_the_key_is_refused(server, route, header):
    response = request(server, *route.split(), headers={} if header is None else {"Authorization": header})
    assert KEY not in assert_refused(response, 401, "Bearer")
    assert "WWW-Authenticate" in response.headers


def test_probes_and_metrics_need_no_key(server):
    assert [get(server, f"/health/{name}", headers={}).status for name in ("live", "ready")] == [200, 200]
    series = 'tritonbuild_gateway_requests_total{route="/predict/{model}",status="200"}'
    before = metric(server, series), metric(server, 'nv_inference_request_success{model="linear"')
    assert_answers(server)
    assert metric(server, series) == before[0] + 1
    eventually(lambda: metric(server, 'nv_inference_request_success{model="linear"') == before[1] + 1)
    for path in ("/metrics/../v1/models", "/health/live/../../v2", "/metrics%2f..%2fv2"):
        with raw_request(server, f"GET {path}", headers={"Authorization": ""}) as connection:
            assert status_of(connection) == 401


def test_a_browser_can_open_only_the_docs_with_the_key_as_a_password(server):
    headers = {"Authorization": f"Basic {base64.b64encode(f'anyone:{KEY}'.encode()).decode()}"}
    assert get(server, "/docs", headers={}).headers["WWW-Authenticate"].startswith("Basic")
    assert [get(server, path, headers=headers).status for path in ("/docs", "/openapi.json")] == [200, 200]
    assert post(server, "/predict/linear", {"inputs": [0] * 4}, headers=headers).status == 401


def test_models_do_not_see_the_key(server):
    assert predict(server, "knows_key", [0]) == {"y": [0]}


CLOSED = [
    "repository/index",
    "repository/models/linear/unload",
    "repository/models/linear/load",
    "systemsharedmemory/status",
    "systemsharedmemory/region/a/register",
    "cudasharedmemory/status",
    "logging",
    "trace/setting",
    "models/linear/trace/setting",
    "models/linear/stats",
    "models/stats",
]
SPELLINGS = [
    "/v2/{}",
    "/v2/{}/",
    "//v2/{}",
    "/v2//{}",
    "/v2/./{}",
    "/V2/{}",
    "/%76%32/{}",
    "/v2/models/../{}",
    "/v2/models/%2e%2e/{}",
    "/v2/models/linear/infer/../../../{}",
    "/v2/models/..%2f{encoded}",
    "/v2/models/..%2f{encoded}%3f/infer",
    "/v2/models/..%252f{twice}%253f/infer",
    "/v2/models/..%2f{encoded}%23/config",
    "/v2/models/..\\{}",
    "/v2/models/linear/versions/1/../../../../{}",
    "/v2/{}?/v2/models/linear/infer",
    "/v2/{};/v2/models/linear/infer",
    "/v2/{}%00/infer",
    "/v2/models/linear%0d%0a%0d%0aPOST%20%2fv2%2f{encoded}/infer",
    "/predict/..%2f{encoded}",
    "{triton}/v2/{}",
]


@pytest.mark.parametrize("route", CLOSED)
def test_tritons_other_routes_are_unreachable_however_they_are_spelled(server, route):
    forms = {"encoded": route.replace("/", "%2f"), "twice": route.replace("/", "%252f"), "triton": server.url}
    for spelling in SPELLINGS:
        for method in ("GET", "POST", "PUT"):
            with raw_request(server, f"{method} {spelling.format(route, **forms)}", b"{}") as connection:
                assert status_of(connection) in (400, 404, 405), (method, spelling)
    assert_answers(server)


def test_those_routes_are_open_on_triton_itself(server):
    assert [get(server.url, f"/v2/{route}").status for route in ("logging", "systemsharedmemory/status")] == [
        200
    ] * 2
    assert post(server.url, "/v2/repository/index", {}).status == 200


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_shared_memory_cannot_be_named_in_a_request(server, side):
    body = {"outputs": [{"name": "y"}], **tensor()}
    body[side][0]["parameters"] = {"shared_memory_region": "a", "shared_memory_byte_size": 16}
    escaped = json.dumps(body).replace("shared", "\\u0073hared").encode()
    assert_refused(post(server, "/v2/models/linear/infer", escaped), 403, "shared memory")


@pytest.mark.parametrize(
    "path", ["/v2/models/linear/infer", "/v2/models/linear/generate", "/predict/linear", "/v1/embeddings"]
)
def test_deep_nesting_is_refused(server, path):
    body = json.dumps(tensor(data="DATA")).replace('"DATA"', "[" * 200_000 + "]" * 200_000).encode()
    assert_refused(post(server, path, body), 413, "nesting", "200,003", 64)
    assert_answers(server)


@pytest.mark.parametrize(
    ("changes", "status", "named"),
    [
        ({"shape": [2**27, 4]}, 413, ["elements", "x"]),
        ({"shape": [2**62, 4]}, 413, ["elements"]),
        ({"shape": [0, 4], "data": []}, 400, ["x", "no rows"]),
        ({"shape": [-1, 4]}, 400, ["shape"]),
        ({"shape": [1.0, 4]}, 400, ["shape"]),
        ({"shape": [1] * 1000}, 400, ["shape"]),
        ({"datatype": "BYTES"}, 400, ["datatype", "FP32"]),
        ({"name": "z"}, 400, ["z", "x"]),
        ({"parameters": {"binary_data_size": 2**31}}, 400, ["binary_data_size"]),
        ({"data": [0] * 5}, 400, ["shape"]),
        ({"data": [0] * 3}, 400, ["shape"]),
        ({"data": ["a"] * 4}, 400, ["x", "FP32"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_tensor_that_is_not_what_it_claims_is_refused(server, changes, status, named):
    assert_refused(post(server, "/v2/models/linear/infer", tensor(**changes)), status, *named)
    assert_answers(server)


def test_triton_never_reads_other_json_than_the_gateway_checked(server):
    path, huge = "/v2/models/linear/infer", json.dumps(tensor(shape=[2**27, 4])).encode()
    assert_refused(post(server, path, huge.replace(b'"data"', b'"shape": [1, 4], "data"')), 400, "twice")
    assert_refused(
        post(server, path, gzip.compress(huge), headers={**AUTHORIZED, "Content-Encoding": "gzip"}), 415
    )
    for size, status in ((len(huge), 413), (len(huge) + 9, 400), (-1, 400), ("0x10", 400), (0, 400)):
        headers = {**AUTHORIZED, "Inference-Header-Content-Length": str(size)}
        assert_refused(post(server, path, huge + b"data", headers=headers), status)


@pytest.mark.fast
@pytest.mark.parametrize("text", ['"[[[["', '"\\"[[[["', '"\\\\"', '"{,{,{\\\\\\""'])
def test_brackets_and_commas_in_strings_are_not_counted(text):
    limits = Limits(nesting=3, elements=5)
    assert count_values(f"[{text}, [[{text}]], {text}]".encode(), limits) == 5
    for beyond in (f"[{text}, [[[{text}]]]]", f"[{text}, 1, 2, 3, 4, 5]"):
        with pytest.raises(Failure, match="limit"):
            count_values(beyond.encode(), limits)


def test_a_large_body_is_refused_before_it_is_sent(server):
    with raw_request(server, "POST /predict/linear", headers={"Content-Length": 10**12}) as connection:
        assert status_of(connection) == 413


def test_an_image_with_too_many_pixels_is_refused_on_every_route(server):
    for side in (9000, 20_000):
        Image.new("1", (side, side)).save(file := io.BytesIO(), "PNG")
        data = file.getvalue()
        assert_refused(
            post(server, "/predict/width", {"inputs": base64.b64encode(data).decode()}), 413, "pixels"
        )
        assert_refused(
            request(server, "POST", "/predict/width", fields={"file": ("a.png", data)}), 413, "pixels"
        )
        with tb.Client(server.gateway_url, "width", headers=AUTHORIZED) as client:
            assert client.predict([Image.new("L", (7, 2))]) == [7]
            with pytest.raises(tb.InferenceError, match="pixels"):
                client.predict([data])


def test_a_binary_text_with_a_wrong_length_is_refused(server):
    text = {"name": "input", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 6}}
    head = json.dumps({"inputs": [text]}).encode()
    headers = {**AUTHORIZED, "Inference-Header-Content-Length": str(len(head))}
    body = head + struct.pack("<I", 2**31) + b"ab"
    assert_refused(post(server, "/v2/models/endless/infer", body, headers=headers), 400, "input", "binary")


def test_the_limits_can_be_changed(server):
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
    image, row = base64.b64encode(file.getvalue()).decode(), [0] * 4
    with limited(server, body_bytes=1000, nesting=4, elements=30, rows=3, text_bytes=5, pixels=100) as url:
        assert len(predict(url, "linear", [row] * 3)["y"]) == 3 and predict(url, "width", [image])
        assert_answers(url)
        for model, inputs, limit in [
            ("linear", "a" * 1000, "body_bytes"),
            ("linear", [[[row]]], "nesting"),
            ("linear", [0] * 30, "elements"),
            ("linear", [row] * 4, "rows"),
            ("endless", "123456", "text_bytes"),
            ("width", [image] * 2, "pixels"),
        ]:
            assert_refused(post(url, f"/predict/{model}", {"inputs": inputs}), 413, limit)
        assert_refused(post(url, "/v2/models/endless/generate", {"input": "123456"}), 413, "text_bytes")
        form = [("x", json.dumps([0] * 20))] * 2
        assert_refused(request(url, "POST", "/predict/linear", fields=form), 413, "elements")
        chunked = request(url, "POST", "/predict/linear", body=iter([b" " * 600] * 2))
        assert_refused(chunked, 413, "body_bytes")


def waiting(folder):
    return json.dumps({"inputs": [0], "parameters": {"folder": str(folder)}}).encode()


def test_requests_past_the_limit_in_flight_get_429(server, tmp_path):
    with (
        limited(server, in_flight=1) as url,
        raw_request(url, "POST /predict/waits", waiting(tmp_path)) as first,
    ):
        eventually((tmp_path / "started").exists)
        refused = post(url, "/predict/linear", {"inputs": [0] * 4})
        assert_refused(refused, 429, "in_flight")
        assert refused.headers["Retry-After"] == "1"
        assert get(url, "/health/ready").status == 200
        (tmp_path / "finish").touch()
        assert status_of(first) == 200
        for _ in range(50):
            assert_answers(url)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict/waits", lambda folder: json.loads(waiting(folder))),
        ("/predict/endless", lambda folder: {"inputs": folder, "stream": True}),
        ("/predict/endless", lambda folder: {"inputs": folder}),
        ("/v2/models/endless_stream/generate_stream", lambda folder: {"input": folder}),
        (
            "/v2/models/waits/infer",
            lambda folder: {**tensor(shape=[1], data=[0]), "parameters": {"folder": folder}},
        ),
    ],
    ids=["request", "stream", "whole stream", "v2 stream", "v2 request"],
)
def test_work_is_cancelled_in_triton_when_its_caller_disconnects(server, tmp_path, path, body):
    with raw_request(server, f"POST {path}", json.dumps(body(str(tmp_path))).encode()):
        eventually((tmp_path / "started").exists)
        assert metric(server, IN_FLIGHT) == 1 and not (tmp_path / "cancelled").exists()
    eventually((tmp_path / "cancelled").exists, 20)
    eventually(lambda: metric(server, IN_FLIGHT) == 0)


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_request_stays_in_flight_until_it_is_old_enough_to_cancel(server, tmp_path, is_stream):
    """Otherwise, callers that leave could queue any amount of work in Triton."""
    streaming = json.dumps({"inputs": str(tmp_path), "stream": True}).encode()
    model, body = ("endless", streaming) if is_stream else ("waits", waiting(tmp_path))
    with limited(server, in_flight=1) as url:
        sent = time.monotonic()
        with raw_request(url, f"POST /predict/{model}", body):
            eventually((tmp_path / "started").exists)
        eventually(lambda: post(url, "/predict/linear", {"inputs": [0] * 4}).status == 200)
        assert time.monotonic() - sent >= 0.5
        assert metric(url, IN_FLIGHT) == 0


def test_work_that_triton_cannot_cancel_stays_in_flight(server, tmp_path):
    with limited(server, grpc=False, in_flight=1) as url:
        with raw_request(url, "POST /predict/waits", waiting(tmp_path)):
            eventually((tmp_path / "started").exists)
        for _ in range(20):
            assert_refused(post(url, "/predict/linear", {"inputs": [0] * 4}), 429)
        (tmp_path / "finish").touch()
        eventually(lambda: post(url, "/predict/linear", {"inputs": [0] * 4}).status == 200)


def test_an_empty_batch_is_refused_on_every_route(server):
    """Triton's dynamic batcher crashes on one."""
    for path, body in (("/predict/linear", {"inputs": []}), ("/v2/models/linear/generate", {"x": []})):
        assert_refused(post(server, path, body), 400, "x")
    assert_answers(server)


def test_classifying_strings_is_refused(server):
    """Triton crashes on that too."""
    text = {"name": "input", "datatype": "BYTES", "shape": [1], "data": [""]}
    body = {"inputs": [text], "outputs": [{"name": "output", "parameters": {"classification": 1}}]}
    assert_refused(post(server, "/v2/models/endless/infer", body), 400, "output", "classification")


@pytest.mark.slow
def test_triton_survives_callers_that_leave_as_their_requests_finish(server):
    """If each of these were canceled at once, Triton 24.10 would crash after a few thousand."""
    body = json.dumps({"inputs": [[0] * 4] * 100}).encode()

    def leave(number):
        with raw_request(server, "POST /predict/linear", body):
            time.sleep((number * 0.618 % 1) ** 3 * 0.04)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(leave, range(15_000)))
    eventually(lambda: metric(server, IN_FLIGHT) == 0)
    assert_answers(server)


def test_slow_models_and_slow_callers_time_out(server, tmp_path):
    with limited(server, seconds=1) as url:
        assert_refused(post(url, "/predict/waits", waiting(tmp_path)), 504, "seconds")
        eventually((tmp_path / "cancelled").exists)
        with raw_request(url, "POST /predict/linear", b"{", {"Content-Length": 9}) as connection:
            assert status_of(connection) == 408
        assert metric(url, IN_FLIGHT) == 0


def test_headers_are_limited_in_size_and_time(server):
    address = ("127.0.0.1", int(server.gateway_url.rpartition(":")[2]))
    with socket.create_connection(address, 60) as silent, socket.create_connection(address, 60) as endless:
        silent.sendall(b"GET / HT")
        with pytest.raises(ConnectionError):
            endless.sendall(b"GET / HTTP/1.1\r\nX: " + b"a" * 50_000_000)
        assert silent.recv(1) == b""


@pytest.mark.parametrize("path", ["/predict/raises", "/v2/models/raises/infer"])
def test_a_models_own_fault_is_a_500_without_a_traceback_or_a_path(server, path):
    body = {"inputs": [0]} if path.startswith("/predict") else tensor(shape=[1], data=[0])
    assert (
        "model.py("
        in post(server.url, "/v2/models/raises/infer", tensor(shape=[1], data=[0])).json()["error"]
    )
    message = assert_refused(post(server, path, body), 500, "FileNotFoundError")
    assert "/" not in message and "model.py" not in message and "At:" not in message


def test_a_result_that_does_not_match_the_signature_is_the_models_fault(server):
    assert_refused(post(server, "/predict/wrong", {"inputs": [[12345, 0]]}), 500, "output", "shape")
