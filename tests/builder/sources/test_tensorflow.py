"""TensorFlow and Keras source models. Expected values come from the source model, at sizes that no export saw."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers
from naming import any_names, naming
from rounding import accepted_labels
from support import build, rows, snapshot
from tiny_keras import Subclassed, assert_same, attention, dense, floats, recurrent, tokens, vectorizer
from untraceable import Eager

import tritonbuild as tb


def convolution():
    norm = layers.BatchNormalization()
    model = keras.Sequential(
        [keras.Input((None, None, 3)), layers.Conv2D(4, 3), norm, layers.ReLU(), layers.Dropout(0.5)]
    )
    norm.moving_mean.assign(floats(4))
    return model


def lookup():
    words = keras.Input((None,), dtype="string", name="words")
    ids = layers.StringLookup(vocabulary=["red", "grün", "blue"])(words)
    return keras.Model({"words": words}, {"ids": ids, "vectors": layers.Embedding(4, 2)(ids)})


def words(*lines):
    return np.array([line.split() for line in lines], object)


class Module(tf.Module):
    def __init__(self):
        self.weight = tf.Variable(floats(4, 2))

    def __call__(self, x, shift):
        return tf.math.log1p(tf.abs(x @ self.weight)), tf.math.expm1(tf.tanh(x)) + tf.cast(shift, tf.float32)


@tf.function(input_signature=[tf.TensorSpec([None, None], tf.int64)])
def running_total(counts):
    return {"totals": tf.cumsum(counts, axis=1)}


def legacy():
    parts = tf_keras.layers
    return tf_keras.Sequential(
        [parts.Embedding(50, 8, input_shape=(None,), dtype="float32"), parts.LSTM(4), parts.Dense(2, "gelu")]
    )


class Table(tf.Module):
    def __init__(self, rows, head):
        self.rows, self._head = tf.Variable(np.float32(rows)), head

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def __call__(self, ids):
        return self._head(tf.gather(self.rows, ids))


# For each model: a function that creates it, the example, and an input with other sizes.
MODELS = {
    "dense": (dense, floats(1, 4), floats(7, 4)),
    "convolution": (convolution, floats(1, 8, 8, 3), floats(5, 11, 13, 3)),
    "lstm": (lambda: recurrent(layers.LSTM(4)), tokens(2, 4), tokens(5, 9)),
    "attention": (attention, (floats(1, 4, 8), floats(1, 4, 8)), (floats(5, 9, 8), floats(5, 11, 8))),
    "lookup": (lookup, {"words": words("red blue")}, {"words": words("grün what red", "blue blue x")}),
    "subclassed": (Subclassed, (floats(1, 4), floats(1, 4)), (floats(5, 4), floats(5, 4))),
    "module": (Module, (floats(1, 4), np.int32([[1]])), (floats(5, 4), np.int32([[1], [2], [3], [4], [5]]))),
    "function": (lambda: running_total, None, tokens(5, 9).astype(np.int64)),
    "legacy": (legacy, tokens(1, 4), tokens(5, 9).astype(np.float32)),
}


@pytest.fixture(scope="module")
def sources():
    keras.utils.set_random_seed(0)
    return {name: make() for name, (make, _, _) in MODELS.items()}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each file format that Keras 3 and tf-keras write, with the model that was saved in it."""
    folder = tmp_path_factory.mktemp("saved")
    model, old = dense(), tf_keras.Sequential([tf_keras.layers.Dense(3, input_shape=(4,))])
    model.save(folder / "a.keras")
    model.save(folder / "b.h5")
    model.export(folder / "c", verbose=False)
    old.save(folder / "d.h5")
    old.save(folder / "e")
    held = {"a.keras": model, "b.h5": model, "c": model, "d.h5": old, "e": old}
    return {folder / name: source for name, source in held.items()}


@pytest.fixture(scope="module")
def built(sources, saved, tmp_path_factory):
    path = tmp_path_factory.mktemp("tensorflow")
    for name, source in sources.items():
        build(source, path, name=name, examples=MODELS[name][1], max_batch_size=8)
    for file in saved:
        build(file, path, name=file.name)
    weights = rows(64, 64, seed=1)
    magnifying = Table(rows(50, 64), lambda x: {"waves": tf.sin(3000 * (tf.tanh(x) @ weights))})
    build(magnifying, path, name="magnifying", examples=np.int64([3, 40]))
    return tb.Repository(path)


def expected_outputs(source, call):
    tensors = tf.nest.map_structure(tf.constant, call)
    if isinstance(source, Module):
        return source(*tensors)
    if source is running_total:
        return source(tensors)
    return source(list(tensors) if isinstance(tensors, tuple) else tensors, training=False)


@pytest.mark.parametrize("name", MODELS)
def test_triton_matches_the_source_model_at_new_sizes(sources, server, name):
    call = MODELS[name][2]
    actual = server.client(name).predict(*call if isinstance(call, tuple) else [call])
    assert_same(actual, expected_outputs(sources[name], call))


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("dense", "input: FP32[batch, 4]; output: FP32[batch, 3]"),
        ("lstm", "ids: INT32[batch, -1]; output: FP32[batch, 2]"),
        (
            "attention",
            "query: FP32[batch, -1, 8]; memory: FP32[batch, -1, 8]; tags: FP32[batch, -1, 2]; pooled: FP32[batch, 8]",
        ),
        ("lookup", "words: text[batch, -1]; ids: INT64[batch, -1]; vectors: FP32[batch, -1, 2]"),
        ("subclassed", "inputs_0: FP32[batch, 4]; inputs_1: FP32[batch, 4]; sum: FP32[batch, 2]"),
        (
            "module",
            "x: FP32[batch, 4]; shift: INT32[batch, 1]; output_0: FP32[batch, 2]; output_1: FP32[batch, 4]",
        ),
        ("function", "counts: INT64[batch, -1]; totals: INT64[batch, -1]"),
        ("legacy", "input: FP32[batch, -1]; output: FP32[batch, 2]"),
    ],
)
def test_names_and_shapes(built, name, tensors):
    signature = built.signature(name)
    assert "; ".join(map(str, (*signature.inputs, *signature.outputs))) == tensors


def test_padding_is_masked(server):
    client = server.client("lstm")
    np.testing.assert_allclose(client.predict([[7, 3, 0, 0, 0]]), client.predict([[7, 3]]), atol=1e-6)


def test_a_build_without_examples_says_so(built):
    assert any_names(built.report("function").notes, "examples")
    assert not any_names(built.report("dense").notes, "examples")


@pytest.mark.parametrize("name", ["dense", pytest.param("lstm", marks=pytest.mark.slow)])
def test_an_unchanged_model_gives_no_diff(sources, built, name, repo):
    build(sources[name], repo, name=name, examples=MODELS[name][1], max_batch_size=8)
    assert snapshot(repo / name) == snapshot(built.path / name)


def test_saved_models(saved, server):
    for file, source in saved.items():
        assert_same(server.client(file.name).predict(rows(5)), source(rows(5)))


def test_magnified_rounding_is_allowed_and_a_negative_id_is_rejected(built, server):
    assert any_names(built.report("magnifying").notes, "waves")
    with pytest.raises(tb.InferenceError, match=naming("negative")):
        server.client("magnifying").predict([-1, 3])


def test_a_different_label_is_allowed_only_at_a_tie_inside_a_saved_model(tmp_path):
    model = Table([[0.3, 0.30000004, 0.1], [0.1, 0.2, 0.3]], lambda scores: tf.argmax(scores, 1))
    tf.saved_model.save(model, tmp_path, signatures=model.__call__)
    assert accepted_labels(tmp_path, np.int64([0, 1]), [[0, 2], [1, 1]]) == [True, False]


def test_an_operator_that_cannot_be_converted_is_named(repo):
    with pytest.raises(tb.BuildError, match=naming("StaticRegexReplace", "Replace", "format", "python")):
        build(vectorizer(), repo, examples=["good day"])
    assert not repo.exists()


def test_a_bfloat16_model_is_told_to_use_float32(repo):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(2, dtype="mixed_bfloat16")])
    with pytest.raises(tb.BuildError, match=naming("bfloat16", "'float32'", "policy")) as raised:
        build(model, repo, examples=rows(1))
    assert 'format="python"' not in str(raised.value)


def test_a_model_that_cannot_be_traced_is_told_to_use_the_python_format(repo):
    with pytest.raises(
        tb.BuildError, match=naming("no attribute 'numpy'", "tf.function", "format", "python")
    ):
        build(Eager(), repo, examples=rows(1))


@pytest.mark.parametrize(
    ("make", "examples", "named"),
    [
        (Subclassed, None, ["examples"]),
        (attention, floats(1, 4, 8), [1, "query", "memory"]),
        (lambda: recurrent(layers.LSTM(4)), floats(1, 4), ["ids", "INT32"]),
        (tf.Module, rows(1), ["__call__"]),
        (lambda: tf.function(lambda x: tf.RaggedTensor.from_tensor(x)), rows(1), ["RaggedTensor"]),
        (lambda: tf.function(lambda x: {"noisy": x + tf.random.normal([1])}), rows(1), ["noisy", "format"]),
    ],
)
def test_bad_input(repo, make, examples, named):
    with pytest.raises(tb.BuildError, match=naming(*named)):
        build(make(), repo, examples=examples)


def test_a_damaged_keras_file(tmp_path, repo):
    (tmp_path / "model.keras").write_text("not a model")
    with pytest.raises(tb.BuildError, match=naming("model.keras", "ValueError")):
        build(tmp_path / "model.keras", repo)
