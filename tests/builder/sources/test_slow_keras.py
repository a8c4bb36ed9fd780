"""Slow Keras tests: larger models, and subprocesses that have to import TensorFlow or torch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers
from naming import names
from support import build, cli, rows, start_python
from tiny_keras import assert_same, dense, floats, recurrent, tokens, vectorizer
from untraceable import Eager

import tritonbuild as tb

pytestmark = pytest.mark.slow


def mobilenet():
    model = keras.applications.MobileNetV2(
        (32, 32, 3), 0.35, weights=None, classes=5, classifier_activation=None
    )
    for layer in model.layers:  # With the initial statistics the signal dies out, and any export would pass.
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(floats(16, 32, 32, 3), training=True)
    return model


@pytest.fixture(scope="module")
def sources():
    keras.utils.set_random_seed(0)
    return {
        "gru": recurrent(layers.Bidirectional(layers.GRU(4))),
        "mobilenet": mobilenet(),
        "text": vectorizer(),
        "keras": dense(),
        "torch": torch.nn.Linear(3, 2),
    }


@pytest.fixture(scope="module")
def built(sources, tmp_path_factory):
    path = tmp_path_factory.mktemp("keras")
    build(sources["gru"], path, name="gru", examples=tokens(2, 4), max_batch_size=8)
    build(sources["mobilenet"], path, name="mobilenet", examples=floats(1, 32, 32, 3), max_batch_size=8)
    build(sources["text"], path, name="text", examples=["good day"], format="python")
    build(Eager(), path, name="eager", examples=rows(1), format="python")
    return build(tb.Pipeline(sources["keras"], sources["torch"]), path, name="mixed", examples=rows(1))


@pytest.mark.parametrize(("name", "call"), [("gru", tokens(5, 9)), ("mobilenet", floats(5, 32, 32, 3))])
def test_triton_matches_the_source_model_at_new_sizes(sources, server, name, call):
    assert_same(server.client(name).predict(call), sources[name](tf.constant(call), training=False))


def test_padding_is_masked_in_both_directions(server):
    client = server.client("gru")
    np.testing.assert_allclose(client.predict([[7, 3, 0, 0, 0]]), client.predict([[7, 3]]), atol=1e-6)


def test_format_python_serves_what_onnx_cannot_express(sources, built, server):
    texts = ["Good, good!", "BAD day", ""]
    assert "tensorflow" in built.report("text").artifact
    assert_same(server.client("text").predict(texts), sources["text"](tf.constant(texts)))
    assert_same(server.client("eager").predict(rows(5)), np.sort(rows(5)))


def test_keras_and_torch_in_one_pipeline(sources, server):
    between = torch.tensor(sources["keras"](rows(5)).numpy())
    assert_same(server.client("mixed").predict(rows(5)), sources["torch"](between).detach().numpy())


def test_the_command_line_takes_a_saved_model(tmp_path, repo):
    dense().export(tmp_path / "saved", verbose=False)
    result = cli("build", tmp_path / "saved", "-o", repo, "-e", "[[1, 2, 3, 4]]")
    assert result.returncode == 0, result.stderr
    assert names(result.stdout, "tf2onnx")
    assert [check.status for check in tb.Repository(repo).report().checks] == ["passed", "passed"]


def test_keras_on_torch(repo):
    code = """
        import os, sys
        os.environ["KERAS_BACKEND"] = "torch"
        import keras, numpy as np, tritonbuild as tb
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "gelu"), keras.layers.Dropout(0.5)])
        x = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
        for format in ("onnx", "python"):
            tb.build(model, sys.argv[1], name=format, examples=x[:1], format=format, load_check=False)
        with tb.serve(sys.argv[1]) as server:
            for format in ("onnx", "python"):
                np.testing.assert_allclose(server.client(format).predict(x), model.predict(x), atol=1e-6)
    """
    process = start_python(code, repo)
    process.communicate()
    assert process.returncode == 0
