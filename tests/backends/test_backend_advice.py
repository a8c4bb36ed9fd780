"""Tests that errors with several possible causes give the advice that fits each cause."""

import io

import numpy as np
import pytest
from naming import names, naming
from PIL import Image

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.generation.ctranslate2_engine import Engine
from tritonbuild._backends.generation.parameters import Decoding, read_parameters
from tritonbuild._backends.onnxruntime.onnx_rules import Graph, GraphTensor, located_faults
from tritonbuild._backends.python.interface import Interface
from tritonbuild._backends.tasks import images

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(("shape", "dims"), [((4,), [4]), ((), [1])])
def test_the_fix_for_a_wrong_reshape_removes_it(shape, dims):
    graph = Graph({"x": GraphTensor("TYPE_FP32", shape)}, {}, {})
    tensor = {"name": "x", "data_type": "TYPE_FP32", "dims": [4]}
    (problem,) = located_faults({"input": [{**tensor, "reshape": {"shape": [2, 2]}}]}, graph, ())
    assert names(problem.fix, f"dims: {dims}", "reshape")
    assert not list(located_faults({"input": [{**tensor, "dims": dims}]}, graph, ()))


def test_a_dynamic_axis_is_advised_only_if_the_rank_matches():
    output = {"name": "output", "dtype": "FP32", "shape": [-1, 2], "kind": None}
    interface = Interface({"inputs": [], "outputs": [output]}, "single", "single")
    with pytest.raises(BadRequest, match=naming([1, 3], [-1, 2], 'tb.build(dynamic={"output": {1:')):
        interface.tensors(np.ones((1, 3)))
    with pytest.raises(BadRequest, match=naming([1, 2, 1], [-1, 2])) as raised:
        interface.tensors(np.ones((1, 2, 1)))
    assert not names(str(raised.value), "dynamic")


@pytest.mark.parametrize(
    "keys", [("stop", "stop_strings"), ("stop_strings", "stop"), ("stop", "stop_sequences")]
)
def test_conflicting_aliases_are_named_as_they_were_sent(keys):
    with pytest.raises(BadRequest, match=naming(*keys)):
        read_parameters(dict(zip(keys, "ab", strict=True)), {})


def test_only_the_parameters_that_conflict_with_beam_search_are_named():
    engine = Engine.__new__(Engine)
    engine._encoder_decoder = False
    with pytest.raises(BadRequest, match=naming("num_beams", 2, "repetition_penalty")) as raised:
        engine.check(Decoding(num_beams=2, repetition_penalty=1.5))
    assert not names(str(raised.value), "do_sample")


@pytest.mark.parametrize(
    ("size", "advice"), [((40, 40), "smaller"), ((100, 1), "crop"), ((100, 100), "smaller")]
)
def test_a_large_image_is_told_apart_from_a_narrow_one(monkeypatch, tmp_path, size, advice):
    monkeypatch.setattr(images, "_MAX_PIXELS", 1000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)  # Pillow itself rejects the last size.
    file = io.BytesIO()
    Image.new("RGB", size).save(file, "PNG")
    settings = {"resize": 8, "longest": None, "resample": 0, "crop": None, "scale": [1], "shift": [0]}
    step = images.Pixels(settings, tmp_path)
    with pytest.raises(BadRequest, match=naming(advice)):
        step({"image": np.array([file.getvalue()], object)}, {})
