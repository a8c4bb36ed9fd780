"""The clients, against real Triton over HTTP and gRPC."""

import asyncio
import http.server
import json
import multiprocessing
import socket
import ssl
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper
from support import FLOAT, VECTOR, WEIGHTS, build, linear, python_model, rows, save_graph, statistics

import tritonbuild as tb
from tritonbuild.repository.dtypes import NUMPY_TYPES

NUMERIC = [name for name in NUMPY_TYPES if name != "BYTES"]


def identity(path, dtype, shape):
    onnx_type = (
        TensorProto.STRING if dtype == "BYTES" else helper.np_dtype_to_tensor_dtype(NUMPY_TYPES[dtype])
    )
    tensor = (onnx_type, shape)
    return save_graph(path, [helper.make_node("Identity", ["x"], ["y"])], {"x": tensor}, {"y": tensor})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    repo, file = folder / "models", folder / "m.onnx"
    build(linear(file), repo, name="linear", max_batch_size=8)
    for dtype in NUMERIC:
        build(identity(file, dtype, ["n", "m"]), repo, name=dtype)
    build(identity(file, "BYTES", ["n"]), repo, name="text", examples=["a", "b"])
    pair = {name: (FLOAT, ["n", 2]) for name in "ab"}
    nodes = [helper.make_node("Add", ["a", "b"], ["sum"]), helper.make_node("Sub", ["a", "b"], ["gap"])]
    build(save_graph(file, nodes, pair, dict.fromkeys(("sum", "gap"), pair["a"])), repo, name="pair")
    python_model(
        repo,
        "foreign",
        """max_batch_size: 4
        input { name: "text" data_type: TYPE_STRING dims: [1] }
        input { name: "extra" data_type: TYPE_INT32 dims: [1] optional: true }
        output { name: "echo" data_type: TYPE_STRING dims: [1] }
        output { name: "parameters" data_type: TYPE_STRING dims: [1] }""",
        """
        def execute(self, requests):
            def answer(request):
                text = pb.get_input_tensor_by_name(request, "text").as_numpy()
                told = np.full(text.shape, request.parameters(), dtype=object)
                return pb.InferenceResponse([pb.Tensor("echo", text), pb.Tensor("parameters", told)])
            return [answer(request) for request in requests]
        """,
    )
    python_model(
        repo,
        "sleepy",
        VECTOR,
        """
        def execute(self, requests):
            x = requests[0].inputs()[0].as_numpy()
            if x[0] < 0:
                raise ValueError("cannot sleep backwards")
            time.sleep(float(x[0]))
            return [pb.InferenceResponse([pb.Tensor("y", x)])]
        """,
    )
    python_model(
        repo,
        "counter",
        VECTOR + " model_transaction_policy { decoupled: true }",
        """
        def execute(self, requests):
            sender = requests[0].get_response_sender()
            for index in range(int(requests[0].inputs()[0].as_numpy()[0])):
                sender.send(pb.InferenceResponse([pb.Tensor("y", np.float32([index]))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """,
    )
    with tb.serve(repo) as running:
        yield running


@pytest.fixture(scope="module", params=["http", "grpc"])
def url(request, server):
    return server.url if request.param == "http" else server.grpc_url


def assert_linear(answer, x):
    assert answer.shape == (*np.shape(x)[:-1], 3)
    np.testing.assert_allclose(answer, np.asarray(x, np.float32) @ WEIGHTS, rtol=1e-4, atol=1e-5)


def test_the_signature_comes_from_the_server(url):
    signature = tb.Client(url, "linear").signature
    assert str(signature) == "input   x: FP32[batch, 4]\noutput  y: FP32[batch, 3]"
    assert signature.max_batch_size == 8


@pytest.mark.parametrize("dtype", NUMERIC)
@settings(max_examples=15)
@given(height=st.integers(1, 40), width=st.integers(1, 50), seed=st.integers(0, 2**32))
def test_every_dtype_comes_back_bit_for_bit(url, dtype, height, width, seed):
    kind = NUMPY_TYPES[dtype]
    noise = np.random.default_rng(seed).integers(
        0, 2 if dtype == "BOOL" else 256, height * width * kind.itemsize
    )
    x = noise.astype(np.uint8).view(kind).reshape(width, height).T  # Not contiguous.
    with tb.Client(url, dtype) as client:
        y = client.predict(x)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert y.flags.writeable


@settings(max_examples=50)
@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=1, max_size=40))
def test_text_is_str_both_ways(url, texts):
    with tb.Client(url, "text") as client:
        assert client.predict(texts).tolist() == texts
        assert client.predict(texts[0]) == texts[0]


@pytest.mark.parametrize(
    "x",
    [
        rows(1)[0],
        rows(9),
        rows(3).astype(np.float64),
        rows(3).astype(">f4"),
        rows(3).tolist(),
        [1, 2, 3, 4],
        torch.tensor(rows(2)),
        list(torch.tensor(rows(2))),
    ],
    ids=["one row", "over the limit", "float64", "big-endian", "lists", "ints", "torch", "torch rows"],
)
def test_forms_whose_meaning_is_clear(url, x):
    assert_linear(tb.Client(url, "linear").predict(x), x)


def test_a_tensor_that_needs_gradients(url):
    assert_linear(tb.Client(url, "linear").predict(torch.tensor(rows(2), requires_grad=True)), rows(2))


@pytest.mark.parametrize(
    ("name", "x"),
    [("INT32", [[-(2**31), 7]]), ("INT8", [[1.0, -128.0]]), ("UINT64", [[1, 2**64 - 1]]), ("BOOL", [[0, 1]])],
)
def test_casts_that_lose_nothing(url, name, x):
    assert tb.Client(url, name).predict(x).tolist() == x


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("INT32", [[[2**31]]], "'x' is INT32.* but got 2147483648"),
        ("UINT8", [np.array([[-1]])], "'x' is UINT8.* but got -1"),
        ("INT64", [[[1.5]]], "but got 1.5"),
        ("INT64", [[[float("nan")]]], "but got nan"),
        ("INT64", [np.array([[2.0**63]])], "'x' is INT64"),
        ("INT64", [[[2**70]]], "'x' is INT64"),
        ("BOOL", [[[2]]], "'x' is BOOL"),
        ("FP16", [[[70000.0]]], "'x' is FP16, which cannot hold 70000"),
        ("FP32", [[["1.5"]]], "takes FP32 numbers, but got str"),
        ("FP32", [[[1, None]]], "but got NoneType"),
        ("FP32", [[[1j]]], "takes FP32 numbers"),
        ("FP32", [[[1, 2], [3]]], "equal length"),
        ("text", [["a", 1]], "takes text, but got int"),
        ("text", [[1, "a"]], "takes text, but got int"),
        ("text", [[b"\xff"]], "valid UTF-8"),
        ("linear", [rows(2, 5)], r"'x' has shape \[2, 5\], but the model takes x: FP32\[batch, 4\]"),
        ("linear", [rows(0)], "no rows"),
        ("linear", [{"z": rows(1)}], "has no input 'z'"),
        ("pair", [{"a": rows(1, 2)}], "'b' is missing"),
        ("pair", [rows(1, 2)], "Got 1 inputs"),
        ("pair", [rows(1, 2), rows(2, 2)], "'batch' must have one size"),
        ("pair", [rows(1, 2), rows(1, 2)[0]], "to all inputs or to none"),
        ("counter", [[3]], "Call `stream`"),
    ],
)
def test_bad_requests_are_refused_before_sending(server, name, inputs, message):
    before = statistics(server, name)
    with pytest.raises(tb.RequestError, match=message):
        server.client(name).predict(*inputs)
    assert statistics(server, name) == before


def test_several_inputs_and_outputs(url):
    client = tb.Client(url, "pair")
    for answer in (client.predict([5, 7], [1, 2]), client.predict({"b": [1, 2], "a": [5, 7]})):
        assert {name: array.tolist() for name, array in answer.items()} == {"sum": [6, 9], "gap": [4, 5]}


def test_a_foreign_model(url):
    client = tb.Client(url, "foreign")
    assert client.predict(list("abcde"))["echo"].tolist() == [[letter] for letter in "abcde"]
    assert client.predict([b"\xff\x00"], [3])["echo"].tolist() == [[b"\xff\x00"]]
    told = client.predict("a", parameters={"top_k": np.int64(3), "greedy": True, "stop": "."})["parameters"]
    assert json.loads(told[0]) == {"top_k": 3, "greedy": True, "stop": "."}
    with pytest.raises(tb.RequestError, match="Parameter 'stop' is a list"):
        client.predict("a", parameters={"stop": ["."]})


def test_streams(server):
    for count in (0, 3):
        assert [piece.tolist() for piece in server.client("counter").stream([count])] == [
            [i] for i in range(count)
        ]
    (only,) = server.client("linear").stream(rows(2))
    assert_linear(only, rows(2))


def test_one_client_serves_many_threads(server, url):
    client = tb.Client(url, "linear")
    before = statistics(server, "linear")

    def call(seed):
        x = rows(1 + seed % 3, seed=seed)
        assert_linear(client.predict(x), x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(800)))
    assert statistics(server, "linear")[1] - before[1] < 800  # Triton ran some of them together.


def test_short_lived_threads_leave_nothing_open(server):
    client = server.client("linear")
    client.predict(rows(1))
    before = psutil.Process().num_fds()
    for _ in range(50):
        thread = threading.Thread(target=client.predict, args=(rows(1),))
        thread.start()
        thread.join()
    assert psutil.Process().num_fds() <= before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_children_do_not_share_a_connection(server):
    client = server.client("FP32")
    client.predict([[0]])

    def work(value):
        assert all(client.predict([[value]]) == value for _ in range(200))

    children = [multiprocessing.get_context("fork").Process(target=work, args=(n,)) for n in (1, 2)]
    for child in children:
        child.start()
    work(3)
    for child in children:
        child.join()
        assert child.exitcode == 0


def test_after_a_timeout_the_next_call_gets_its_own_answer(url):
    client = tb.Client(url, "sleepy")
    client.predict([0])
    with pytest.raises(tb.InferenceTimeout, match="within 0.1 s"):
        client.predict([0.5], timeout=0.1)
    assert client.predict([0]) == [0]


def test_errors_carry_the_servers_words(url):
    with pytest.raises(tb.InferenceError, match="cannot sleep backwards"):
        tb.Client(url, "sleepy").predict([-1])
    with pytest.raises(tb.InferenceError, match="unknown model: 'absent'"):
        tb.Client(url, "absent").predict([1])


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_no_server(scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(tb.InferenceError, match="Check that the server is running"):
            tb.Client(f"{scheme}://127.0.0.1:{closed.getsockname()[1]}").predict([1])


def test_http_to_the_grpc_port(server):
    with pytest.raises(tb.InferenceError, match="its HTTP port"):
        tb.Client(server.grpc_url.removeprefix("grpc://"), "linear").predict(rows(1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"url": "ftp://127.0.0.1"}, "looks like"),
        ({"url": "127.0.0.1:port"}, "looks like"),
        ({"url": "127.0.0.1:1", "headers": {"a": "b\r\nc: d"}}, "one line"),
        ({"url": "127.0.0.1:1", "ca_cert": __file__}, "has no TLS"),
    ],
)
def test_bad_addresses(arguments, message):
    with pytest.raises(tb.TritonBuildError, match=message):
        tb.Client(**arguments)


def test_the_async_client(server, url):
    async def main():
        async with tb.AsyncClient(url, "linear") as client:
            assert client.signature.max_batch_size == 8
            inputs = [rows(1 + seed % 10, seed=seed) for seed in range(50)]
            for x, y in zip(inputs, await asyncio.gather(*map(client.predict, inputs)), strict=True):
                assert_linear(y, x)
        async with tb.AsyncClient(url, "sleepy") as client:
            with pytest.raises(tb.InferenceTimeout):
                await client.predict([0.5], timeout=0.1)
            with pytest.raises(tb.InferenceError, match="cannot sleep backwards"):
                await client.predict([-1])
        async with tb.AsyncClient(url, "counter", stream_url=server.grpc_url) as client:
            assert [piece.tolist() async for piece in client.stream([2])] == [[0], [1]]

    asyncio.run(main())


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("server", "client"):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    return {
        "ca_cert": tmp_path / "ca.pem",
        "client_cert": tmp_path / "client.pem",
        "client_key": tmp_path / "client.key",
    }


def assert_both_clients_work(url, **options):
    async def call():
        async with tb.AsyncClient(url, "linear", **options) as client:
            return await client.predict(rows(2))

    with tb.Client(url, "linear", **options) as client:
        for _ in range(2):
            assert_linear(client.predict(rows(2)), rows(2))
    assert_linear(asyncio.run(call()), rows(2))


def test_mutual_tls_and_headers_over_grpc(tmp_path, repo, certificates):
    build(linear(tmp_path / "m.onnx"), repo, name="linear")
    flags = [
        "--grpc-use-ssl-mutual=1",
        f"--grpc-server-cert={tmp_path / 'server.pem'}",
        f"--grpc-server-key={tmp_path / 'server.key'}",
        f"--grpc-root-cert={tmp_path / 'ca.pem'}",
        "--grpc-restricted-protocol=inference:token=open",
    ]
    with tb.serve(repo, args=flags) as server:
        url = server.grpc_url.replace("grpc:", "grpcs:")
        assert_both_clients_work(url, headers={"Triton-GRPC-Protocol-Token": "open"}, **certificates)
        with pytest.raises(tb.InferenceError, match="restricted"):
            tb.Client(url, "linear", **certificates).predict(rows(1))
        with pytest.raises(tb.InferenceError, match="connection"):
            tb.Client(url, "linear", ca_cert=certificates["ca_cert"]).predict(rows(1))


def test_tls_headers_and_a_base_path_through_a_proxy(server, tmp_path, certificates):
    """Triton's HTTP port has no TLS, so a proxy stands in front, as in production."""

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            if self.headers["Authorization"] != "Bearer open":
                return self.send_error(401)
            request = urllib.request.Request(
                server.url + self.path.removeprefix("/triton"), body, dict(self.headers)
            )
            with urllib.request.urlopen(request) as answer:
                self.send_response(200)
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.read())

        do_POST = do_GET

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"https://127.0.0.1:{proxy.server_port}/triton"
        try:
            assert_both_clients_work(url, headers={"Authorization": "Bearer open"}, **certificates)
            with pytest.raises(tb.InferenceError, match="HTTP 401"):
                tb.Client(url, "linear", **certificates).predict(rows(1))
            with pytest.raises(tb.InferenceError, match="CERTIFICATE_VERIFY_FAILED"):
                tb.Client(url, "linear").predict(rows(1))
        finally:
            proxy.shutdown()
