"""Any value that a model accepts comes back unchanged from an echo model, over HTTP and over gRPC.

tritonclient acts as the server: it parses the requests and writes the responses with its own serialization.
"""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import grpc
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import tritonclient.grpc
import tritonclient.http
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import triton_to_np_dtype

import tritonbuild as tb
from tritonbuild.client.body import read_body, write_body
from tritonbuild.client.codec import Codec
from tritonbuild.repository import config as configs

pytestmark = pytest.mark.fast

INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
NUMBERS = {name: np.dtype(triton_to_np_dtype(name)) for name in ["BOOL", *INTEGERS, "FP16", "FP32", "FP64"]}
NUMBERS["BF16"] = np.dtype(ml_dtypes.bfloat16)
TEXT = st.text(st.sampled_from('a é東😀\0\n"\\'), max_size=4) | st.text(max_size=4)
PLAIN = (
    st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False) | TEXT
)
JSON = st.recursive(
    st.none() | PLAIN | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
# The maximum batch size, and whether the tensors have a batch axis even though Triton does not batch them.
BATCHING = st.sampled_from([(0, False), (0, True), (1, False), (2, False), (32, False)])
KEYS = st.text("abcé_ ", min_size=1, max_size=3)


def config_of(spec, batching=(0, False), **parameters):
    """Return the config of a model whose output `y` has the same type and shape as its input `x`."""
    config = model_config_pb2.ModelConfig(name="model")
    output = tb.TensorSpec("y", spec.dtype, spec.shape, spec.kind, spec.labels, schema=spec.schema)
    configs.declare(tb.Signature((spec,), (output,), *batching), config)
    for key, value in parameters.items():
        config.parameters[key].string_value = value
    return config


def assert_triton_accepts(config, shape):
    dims = list(config.input[0].dims)
    if config.max_batch_size:
        assert 1 <= shape[0] <= config.max_batch_size
        shape = shape[1:]
    assert len(shape) == len(dims)
    assert all(wanted in (-1, size) for size, wanted in zip(shape, dims, strict=True))


def echo_http(config, value):
    """Return the decoded output, and the arrays that tritonclient parses from the requests."""
    codec, responses, received = Codec("model", config), [], []
    call = codec.encode([value], None)
    for tensors in call.requests:
        body, size = write_body(tensors, call.parameters)
        (tensor,) = json.loads(body[:size])["inputs"]
        assert_triton_accepts(config, tensor["shape"])
        assert tensor["name"] == "x"
        assert tensor["parameters"]["binary_data_size"] == len(body) - size
        header = json.dumps({"outputs": [{**tensor, "name": "y"}]}).encode()
        response = header + body[size:]
        reference = tritonclient.http.InferResult.from_response_body(response, header_length=len(header))
        received.append(reference.as_numpy("y"))
        responses.append(read_body(response, len(header)))
    return codec.decode(call, responses), received


class Echo(service_pb2_grpc.GRPCInferenceServiceServicer):
    """A mock gRPC server that records each request and returns its input."""

    def ModelConfig(self, request, context):
        return service_pb2.ModelConfigResponse(config=self.config)

    def ModelInfer(self, request, context):
        self.requests.append(request)
        return self.respond(request)

    def respond(self, request):
        response = service_pb2.ModelInferResponse(raw_output_contents=request.raw_input_contents)
        response.outputs.add(name="y", datatype=request.inputs[0].datatype, shape=request.inputs[0].shape)
        return response

    def predict(self, config, value, **options):
        self.config, self.requests = config, []
        with tb.Client(f"grpc://{self.address}") as client:
            return client.predict(value, **options)

    def __call__(self, config, value):
        """Like `echo_http`. It also sends the same arrays with tritonclient, and checks that the requests are equal."""
        response, received = self.predict(config, value), []
        for sent in list(self.requests):
            (tensor,) = sent.inputs
            assert_triton_accepts(config, tensor.shape)
            received.append(tritonclient.grpc.InferResult(self.respond(sent)).as_numpy("y"))
            reference = tritonclient.grpc.InferInput("x", list(tensor.shape), tensor.datatype)
            self.tritonclient.infer("model", [reference.set_data_from_numpy(received[-1])])
            assert self.requests[-1] == sent
        return response, received


@pytest.fixture(scope="module")
def echo_grpc():
    echo, server = Echo(), grpc.server(ThreadPoolExecutor(1))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(echo, server)
    echo.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    direct = [("grpc.enable_http_proxy", 0)]
    with tritonclient.grpc.InferenceServerClient(echo.address, channel_args=direct) as echo.tritonclient:
        yield echo
    server.stop(None).wait()


@pytest.fixture(scope="module")
def echoes(echo_grpc):
    return echo_http, echo_grpc


@st.composite
def layouts(draw, dtype, kind=None, schema=None, max_axes=3):
    """Draw a config and a shape that it accepts."""
    batching = draw(BATCHING)
    sizes = draw(st.lists(st.sampled_from([1, 2, 3, 0]), max_size=max_axes))
    declared = [size if size and draw(st.booleans()) else -1 for size in sizes]
    labels = [None] * len(sizes)
    if any(batching) or not max_axes:
        sizes, declared, labels = [draw(st.integers(1, 5)), *sizes], [-1, *declared], ["batch", *labels]
    return config_of(tb.TensorSpec("x", dtype, declared, kind, labels, schema=schema), batching), tuple(sizes)


def items(data, strategy, shape):
    return data.draw(st.lists(strategy, min_size=math.prod(shape), max_size=math.prod(shape)))


def flat(arrays):
    return [item for array in arrays for item in array.ravel().tolist()]


def noise(dtype, shape, seed):
    """Return an array of random bits, which can include NaN, infinities and subnormal numbers."""
    high = 2 if dtype.kind == "b" else 256
    raw = np.random.default_rng(seed).integers(high, size=math.prod(shape) * dtype.itemsize, dtype=np.uint8)
    return raw.view(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", NUMBERS)
@settings(max_examples=15)
@given(data=st.data(), seed=st.integers(0, 2**32), order=st.sampled_from("CF"))
def test_numbers_come_back_bit_for_bit(echoes, dtype, data, seed, order):
    config, shape = data.draw(layouts(dtype))
    x = noise(NUMBERS[dtype], shape, seed).copy(order)
    for echo in echoes:
        y, received = echo(config, x)
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
        assert b"".join(array.tobytes() for array in received) == x.tobytes()
        assert {array.dtype for array in received} == {x.dtype}
        assert len(received) == (math.ceil(len(x) / config.max_batch_size) if config.max_batch_size else 1)


@settings(max_examples=15)
@given(st.permutations(range(3)), st.sampled_from([1, -1, 2]), st.sampled_from(["<f4", ">f4"]))
def test_an_array_is_sent_in_row_major_order_for_any_memory_layout(echoes, axes, step, dtype):
    x = np.arange(60, dtype=dtype).reshape(3, 4, 5).transpose(axes)[::step]
    for echo in echoes:
        y, (received,) = echo(config_of(tb.TensorSpec("x", "FP32", [-1, -1, -1])), x)
        assert y.tolist() == received.tolist() == x.tolist()


@pytest.mark.parametrize("size", [127, 128, 2**14 - 1, 2**14, 2**21 - 1, 2**21])
def test_sizes_at_which_grpc_needs_an_extra_byte_for_the_length(echo_grpc, size):
    x = noise(NUMBERS["UINT8"], (size,), size)
    y, _ = echo_grpc(config_of(tb.TensorSpec("x", "UINT8", [-1])), x)
    assert y.tobytes() == x.tobytes()


@settings(max_examples=40)
@given(st.sampled_from(list(NUMBERS)), st.lists(st.integers(2, 3), max_size=2), BATCHING.filter(any))
def test_one_row_needs_no_batch_axis(echoes, dtype, sizes, batching):
    spec = tb.TensorSpec("x", dtype, [-1, *sizes], labels=["batch", *[None] * len(sizes)])
    x = noise(NUMBERS[dtype], sizes, 0)
    for echo in echoes:
        y, (received,) = echo(config_of(spec, batching), x)
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
        assert received.shape == (1, *(sizes or [1]))


@settings(max_examples=60)
@given(
    st.sampled_from(INTEGERS),
    st.lists(
        st.builds(
            lambda sign, bits, step: sign * 2**bits + step,
            st.sampled_from([1, -1]),
            st.sampled_from([0, 7, 8, 15, 16, 31, 32, 53, 63, 64]),
            st.integers(-1, 1),
        ),
        min_size=1,
        max_size=2,
    ),
)
def test_python_integers_arrive_exactly_or_are_rejected(dtype, numbers):
    config, limits = config_of(tb.TensorSpec("x", dtype, [-1])), np.iinfo(NUMBERS[dtype])
    if all(limits.min <= number <= limits.max for number in numbers):
        assert flat(echo_http(config, numbers)[1]) == numbers
    else:
        with pytest.raises(tb.RequestError, match=dtype):
            echo_http(config, numbers)


@pytest.mark.parametrize(
    ("kind", "elements"),
    [("text", TEXT), ("bytes", st.binary(max_size=4)), (None, TEXT), (None, st.binary(max_size=4))],
    ids=["text", "bytes", "text of no kind", "bytes of no kind"],
)
@settings(max_examples=20)
@given(data=st.data())
def test_text_and_bytes_come_back_unchanged(echoes, kind, elements, data):
    config, shape = data.draw(layouts("BYTES", kind, max_axes=2))
    sent = items(data, elements, shape)
    x = np.array(sent, dtype=object).reshape(shape)
    for echo in echoes:
        y, received = echo(config, x.tolist() if sent else x)
        assert np.array(y, dtype=object).shape == shape
        assert np.array(y, dtype=object).ravel().tolist() == sent
        assert flat(received) == [item.encode() if isinstance(item, str) else item for item in sent]


@settings(max_examples=30)
@given(layouts("BYTES", "json", max_axes=0), st.data())
def test_rows_of_json_keep_their_types(echoes, layout, data):
    config, shape = layout
    sent = items(data, JSON, shape)
    for echo in echoes:
        y, received = echo(config, sent)
        assert repr(y) == repr(list(map(json.loads, flat(received)))) == repr(sent)


@settings(max_examples=30)
@given(JSON)
def test_one_json_value_is_never_mistaken_for_rows_or_named_inputs(echoes, value):
    for echo in echoes:
        y, (received,) = echo(config_of(tb.TensorSpec("x", "BYTES", [], "json")), value)
        assert repr(y) == repr(json.loads(received.item())) == repr(value)


@settings(max_examples=15)
@given(layouts("BYTES", "image", max_axes=0), st.data())
def test_images_keep_every_pixel(echoes, layout, data):
    config, shape = layout
    modes = st.sampled_from(["1", "L", "RGB", "RGBA", "CMYK", "I", "F"])
    sent = [
        Image.frombytes(mode, size, noise(NUMBERS["UINT8"], (36,), seed).tobytes())
        for seed, (mode, *size) in enumerate(items(data, st.tuples(modes, *[st.integers(1, 3)] * 2), shape))
    ]
    for echo in echoes:
        y, _ = echo(config, sent)
        assert [(i.mode, i.size, i.tobytes()) for i in y] == [(i.mode, i.size, i.tobytes()) for i in sent]


COLUMNS = {
    "int64": st.integers(-(2**63), 2**63 - 1),
    "float64": st.floats(),
    "bool": st.booleans(),
    "object": TEXT,
}


@settings(max_examples=25)
@given(st.dictionaries(TEXT, st.sampled_from(list(COLUMNS)), min_size=1, max_size=3), st.data())
def test_dataframes_keep_their_cells_types_and_index(echoes, columns, data):
    config, shape = data.draw(layouts("BYTES", "frame", json.dumps(list(columns.items())), max_axes=0))
    cells = {name: pd.Series(items(data, COLUMNS[kind], shape), dtype=kind) for name, kind in columns.items()}
    frame = pd.DataFrame(cells).set_axis(items(data, st.integers(0, 9), shape))
    for echo in echoes:
        y, received = echo(config, frame)
        pd.testing.assert_frame_equal(y, frame, check_exact=True)
        assert [list(json.loads(row)) for row in flat(received)] == [list(columns)] * len(frame)


def sent_parameters(echo_grpc, config, parameters):
    """Return the parameters that a request contains over HTTP and over gRPC."""
    call = Codec("model", config).encode([[1]], parameters)
    body, size = write_body(call.requests[0], call.parameters)
    over_http = json.loads(body[:size])["parameters"]
    del over_http["binary_data_output"]
    echo_grpc.predict(config, [1], parameters=parameters)
    messages = echo_grpc.requests[0].parameters.items()
    return over_http, {key: getattr(value, value.WhichOneof("parameter_choice")) for key, value in messages}


@settings(max_examples=30)
@given(st.dictionaries(KEYS, PLAIN, max_size=3))
def test_tritons_own_parameters_keep_their_types(echo_grpc, parameters):
    for sent in sent_parameters(echo_grpc, config_of(tb.TensorSpec("x", "INT8", [1])), parameters):
        assert repr(sorted(sent.items())) == repr(sorted(parameters.items()))


@settings(max_examples=30)
@given(st.dictionaries(KEYS, JSON, min_size=1, max_size=3))
def test_equal_json_parameters_are_sent_as_equal_text_separately_from_scheduling_parameters(
    echo_grpc, parameters
):
    config = config_of(tb.TensorSpec("x", "INT8", [1]), **{"tritonbuild.parameters": "json"})
    first, *others = (
        sent
        for order in (parameters, dict(reversed(parameters.items())))
        for sent in sent_parameters(echo_grpc, config, {**order, "priority": 2})
    )
    assert others == [first] * 3
    assert first.keys() == {"priority", "tritonbuild.parameters"}
    assert first["priority"] == 2
    assert repr(json.loads(first["tritonbuild.parameters"])) == repr(dict(sorted(parameters.items())))
