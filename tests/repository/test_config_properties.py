"""Any config or signature is unchanged after it is written and read. protobuf's parsers are the reference."""

import json

import pytest
from google.protobuf import json_format, text_format
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc import model_config_pb2 as schema

import tritonbuild as tb
from tritonbuild.repository import config as configs
from tritonbuild.repository.signature import signature_from_json, signature_to_json

pytestmark = pytest.mark.fast

DTYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 BF16 FP32 FP64 BYTES".split()  # noqa: SIM905
AWKWARD = [*"\"'\\\n\r\t\0\x7f#{}[]<>:;,. é東😀\x85\u2028\ufeff\ufffd", "\\n", "\\x41", "$$", "name", "1"]
TEXT = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join) | st.text(max_size=5)
SCALARS = {
    FieldDescriptor.CPPTYPE_BOOL: st.booleans(),
    FieldDescriptor.CPPTYPE_STRING: TEXT,
    FieldDescriptor.CPPTYPE_INT32: st.integers(-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: st.integers(0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: st.integers(-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: st.integers(0, 2**64 - 1),
    FieldDescriptor.CPPTYPE_FLOAT: st.floats(-(2.0**100), 2.0**100, width=32),
    FieldDescriptor.CPPTYPE_DOUBLE: st.floats(allow_nan=False),
}


def scalar(field):
    if field.enum_type:
        return st.sampled_from([value.number for value in field.enum_type.values])
    return SCALARS[field.cpp_type]


def fill(draw, message, limit):
    """Set up to `limit` of the fields that Triton's schema defines for this message."""
    fields = list(message.DESCRIPTOR.fields)
    for _ in range(draw(st.integers(0, limit)) if fields else 0):
        field = fields[draw(st.integers(0, len(fields) - 1))]
        place = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            if value.message_type:
                fill(draw, place[draw(scalar(key))], 2)
            else:
                place[draw(scalar(key))] = draw(scalar(value))
        elif hasattr(place, "add"):
            fill(draw, place.add(), 3)
        elif hasattr(place, "extend"):
            place.extend(draw(st.lists(scalar(field), max_size=3)))
        elif field.message_type:
            place.SetInParent()
            fill(draw, place, 3)
        else:
            setattr(message, field.name, draw(scalar(field)))


@st.composite
def model_configs(draw):
    config = schema.ModelConfig(name=draw(TEXT))
    fill(draw, config, 12)
    return config


@st.composite
def tensors(draw, name, has_rows):
    dtype = draw(st.just("BYTES") | st.sampled_from(DTYPES))
    kind = (
        draw(st.sampled_from([None, "text", "bytes", "json", "image", "frame"])) if dtype == "BYTES" else None
    )
    axes = [(1, None), (3, None), (2**33, None), (-1, None), (-1, "seq"), (-1, "größe_2")]
    axes = [(-1, "batch")] * has_rows + draw(st.lists(st.sampled_from(axes), max_size=3))
    columns = json.dumps([[draw(TEXT), "int64"]], ensure_ascii=False) if kind == "frame" else None
    shape, labels = [size for size, _ in axes], [label for _, label in axes]
    return tb.TensorSpec(name, dtype, shape, kind, labels, draw(st.booleans()), columns)


@st.composite
def signatures(draw):
    limit, keeps_batch_axis = draw(st.sampled_from([(0, False), (0, True), (1, False), (32, False)]))
    names = st.lists(TEXT.filter(bool), min_size=1, max_size=2, unique=True)
    inputs, outputs = (
        tuple(draw(tensors(name, bool(limit) or keeps_batch_axis)) for name in draw(names)) for _ in range(2)
    )
    return tb.Signature(inputs, outputs, limit, keeps_batch_axis)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("model") / "config.pbtxt"


@settings(max_examples=60)
@given(config=model_configs())
def test_a_config_round_trips_through_text(file, config):
    text = configs.render(config)
    assert text_format.Parse(text, schema.ModelConfig()) == config
    assert configs.render(configs.parse(text)) == text
    assert configs.parse(text_format.MessageToString(config, as_one_line=True, as_utf8=False)) == config
    for encoding in ("utf-8", "utf-8-sig"):
        file.write_bytes(text.encode(encoding))
        assert configs.read(file) == config


@settings(max_examples=60)
@given(model_configs())
def test_a_config_round_trips_through_json(config):
    text = json.dumps(configs.to_dict(config), allow_nan=False)
    assert json_format.Parse(text, schema.ModelConfig()) == config
    assert configs.from_dict(json.loads(text), "config") == config
    assert configs.from_dict(json_format.MessageToDict(config), "config") == config
    assert configs.from_server({**json.loads(text), "from_a_later_release": {"size": 1}}) == config


@settings(max_examples=40)
@given(st.dictionaries(TEXT, TEXT | st.integers() | st.booleans(), min_size=1, max_size=3))
def test_parameters_need_no_wrapper_and_their_order_does_not_matter(parameters):
    config = configs.from_dict({"parameters": parameters}, "config")
    for key, value in parameters.items():
        assert configs.parameter(config, key) == (value if isinstance(value, str) else json.dumps(value))
    backwards = configs.from_dict({"parameters": dict(reversed(parameters.items()))}, "config")
    assert configs.render(backwards) == configs.render(config)


@settings(max_examples=80)
@given(signatures(), st.sampled_from(["", "ensemble"]))
def test_a_signature_round_trips_through_a_config_and_a_manifest(signature, platform):
    written = schema.ModelConfig(platform=platform)
    configs.declare(signature, written)
    config = text_format.Parse(configs.render(written), schema.ModelConfig())
    assert configs.signature_of(config) == signature
    assert signature_from_json(json.loads(json.dumps(signature_to_json(signature)))) == signature
    for spec, tensor in zip(
        (*signature.inputs, *signature.outputs), (*config.input, *config.output), strict=True
    ):
        # Triton's rule: `dims` exclude the batch axis, and cannot be empty.
        dims = list(spec.shape[1:] if config.max_batch_size else spec.shape)
        assert (tensor.name, list(tensor.dims)) == (spec.name, dims or [1])
        assert schema.DataType.Name(tensor.data_type) == f"TYPE_{spec.dtype}".replace("BYTES", "STRING")
