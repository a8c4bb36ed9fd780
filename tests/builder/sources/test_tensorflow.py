"""TensorFlow and Keras sources. Expected values come from the source, at sizes that no export saw."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from keras import layers
from rounding import excused_labels
from support import build, cli, rows, snapshot, start_python
from untraceable import Eager

import tritonbuild as tb

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def tokens(count, length):
    """Token ids, with each row but the first ending in zeros."""
    ids = RANDOM.integers(1, 50, (count, length), dtype=np.int32)
    ids[1:, length // 2 :] = 0
    return ids


def dense():
    return keras.Sequential([keras.Input((4,)), layers.Dense(8, "gelu"), layers.Dense(3, "softmax")])


def convolution():
    norm = layers.BatchNormalization()
    model = keras.Sequential(
        [keras.Input((None, None, 3)), layers.Conv2D(4, 3), norm, layers.ReLU(), layers.Dropout(0.5)]
    )
    norm.moving_mean.assign(floats(4))
    return model


def recurrent(layer):
    ids = keras.Input((None,), dtype="int32", name="ids")
    return keras.Model(ids, layers.Dense(2)(layer(layers.Embedding(50, 8, mask_zero=True)(ids))))


def attention():
    query, memory = keras.Input((None, 8), name="query"), keras.Input((None, 8), name="memory")
    mixed = layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(query, memory))
    heads = [layers.Dense(2, name="tags")(mixed), layers.GlobalAveragePooling1D(name="pooled")(mixed)]
    return keras.Model([query, memory], heads)


def mobilenet():
    model = keras.applications.MobileNetV2(
        (32, 32, 3), 0.35, weights=None, classes=5, classifier_activation=None
    )
    for layer in model.layers:  # With the initial statistics the signal dies out, and any export would pass.
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(floats(16, 32, 32, 3), training=True)
    return model


def lookup():
    words = keras.Input((None,), dtype="string", name="words")
    ids = layers.StringLookup(vocabulary=["red", "grün", "blue"])(words)
    return keras.Model({"words": words}, {"ids": ids, "vectors": layers.Embedding(4, 2)(ids)})


def words(*lines):
    return np.array([line.split() for line in lines], object)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.dropout = layers.Dense(2, "selu"), layers.Dropout(0.5)

    def call(self, inputs, training=True):
        left, right = inputs
        return {"sum": self.dropout(self.dense(left) + self.dense(right), training=training)}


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


# A maker, the example, and an input of other sizes.
MODELS = {
    "dense": (dense, floats(1, 4), floats(7, 4)),
    "convolution": (convolution, floats(1, 8, 8, 3), floats(5, 11, 13, 3)),
    "lstm": (lambda: recurrent(layers.LSTM(4)), tokens(2, 4), tokens(5, 9)),
    "gru": (lambda: recurrent(layers.Bidirectional(layers.GRU(4))), tokens(2, 4), tokens(5, 9)),
    "attention": (attention, (floats(1, 4, 8), floats(1, 4, 8)), (floats(5, 9, 8), floats(5, 11, 8))),
    "mobilenet": (mobilenet, floats(1, 32, 32, 3), floats(5, 32, 32, 3)),
    "lookup": (lookup, {"words": words("red blue")}, {"words": words("grün what red", "blue blue x")}),
    "subclassed": (Subclassed, (floats(1, 4), floats(1, 4)), (floats(5, 4), floats(5, 4))),
    "module": (Module, (floats(1, 4), np.int32([[1]])), (floats(5, 4), np.int32([[1], [2], [3], [4], [5]]))),
    "function": (lambda: running_total, None, tokens(5, 9).astype(np.int64)),
    "legacy": (legacy, tokens(1, 4), tokens(5, 9).astype(np.float32)),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("tensorflow")
    keras.utils.set_random_seed(0)
    sources = {name: make() for name, (make, _, _) in MODELS.items()}
    for name, source in sources.items():
        repository = build(source, path, name=name, examples=MODELS[name][1], max_batch_size=8)
    with tb.serve(repository) as server:
        yield sources, repository, server


def own_answer(source, call):
    tensors = tf.nest.map_structure(tf.constant, call)
    if isinstance(source, Module):
        return source(*tensors)
    if source is running_total:
        return source(tensors)
    return source(list(tensors) if isinstance(tensors, tuple) else tensors, training=False)


def assert_same(actual, expected):
    actual = list(actual.values()) if isinstance(actual, dict) else [actual]
    expected = list(expected.values()) if isinstance(expected, dict) else tf.nest.flatten(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.ptp(theirs, axis=0).max() > 1e-3, "the rows' answers must differ for this to show anything"
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * max(1, np.abs(theirs).max()))


@pytest.mark.parametrize("name", MODELS)
def test_triton_gives_the_sources_answers_at_new_sizes(built, name):
    sources, _, server = built
    call = MODELS[name][2]
    actual = server.client(name).predict(*call if isinstance(call, tuple) else [call])
    assert_same(actual, own_answer(sources[name], call))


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
    signature = built[1].signature(name)
    assert "; ".join(map(str, (*signature.inputs, *signature.outputs))) == tensors


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_padding_is_masked(built, name):
    client = built[2].client(name)
    np.testing.assert_allclose(client.predict([[7, 3, 0, 0, 0]]), client.predict([[7, 3]]), atol=1e-6)


def test_a_build_without_examples_says_so(built):
    assert "made-up inputs" in str(built[1].report("function"))


@pytest.mark.parametrize("name", ["dense", "lstm"])
def test_an_unchanged_model_gives_no_diff(built, name, repo):
    build(built[0][name], repo, name=name, examples=MODELS[name][1], max_batch_size=8)
    assert snapshot(repo / name) == snapshot(built[1].path / name)


def test_saved_models(tmp_path, repo):
    model, old = dense(), tf_keras.Sequential([tf_keras.layers.Dense(3, input_shape=(4,))])
    model.save(tmp_path / "a.keras")
    model.save(tmp_path / "b.h5")
    model.export(tmp_path / "c", verbose=False)
    old.save(tmp_path / "d.h5")
    old.save(tmp_path / "e")
    sources = {"a.keras": model, "b.h5": model, "c": model, "d.h5": old, "e": old}
    for name in sources:
        build(tmp_path / name, repo, name=name)
    with tb.serve(repo) as server:
        for name, source in sources.items():
            assert_same(server.client(name).predict(rows(5)), source(rows(5)))


def test_the_command_line_takes_a_saved_model(tmp_path, repo):
    dense().export(tmp_path / "saved", verbose=False)
    result = cli("build", tmp_path / "saved", "-o", repo, "-e", "[[1, 2, 3, 4]]")
    assert result.returncode == 0, result.stderr
    assert "exporter  tf2onnx" in result.stdout
    assert "triton    passed" in result.stdout


def test_keras_and_torch_in_one_pipeline(repo):
    first, second = dense(), torch.nn.Linear(3, 2)
    with tb.serve(build(tb.Pipeline(first, second), repo, examples=rows(1))) as server, torch.no_grad():
        assert_same(server.client().predict(rows(5)), second(torch.tensor(first(rows(5)).numpy())).numpy())


def vectorizer():
    text = keras.Input((), dtype="string", name="text")
    ids = layers.TextVectorization(vocabulary=["good", "bad"], output_sequence_length=3)(text)
    return keras.Model(text, layers.GlobalAveragePooling1D()(layers.Embedding(4, 2)(ids)))


def test_an_operator_that_cannot_be_converted_is_named(repo):
    with pytest.raises(tb.BuildError, match=r'(?s)operators? .*StaticRegexReplace.*format="python"'):
        build(vectorizer(), repo, examples=["good day"])
    assert not repo.exists()


def test_a_model_that_cannot_be_traced_points_to_the_way_out(repo):
    with pytest.raises(tb.BuildError, match=r"(?s)no attribute 'numpy'.*format=\"python\""):
        build(Eager(), repo, examples=rows(1))


def test_format_python_serves_what_onnx_cannot_express(repo):
    model, texts = vectorizer(), ["Good, good!", "BAD day", ""]
    build(model, repo, name="text", examples=["good day"], format="python")
    build(Eager(), repo, name="eager", examples=rows(1), format="python")
    assert "tensorflow" in tb.Repository(repo).report("text").artifact
    with tb.serve(repo) as server:
        assert_same(server.client("text").predict(texts), model(tf.constant(texts)))
        assert_same(server.client("eager").predict(rows(5)), np.sort(rows(5)))


@pytest.mark.parametrize(
    ("make", "examples", "message"),
    [
        (Subclassed, None, "give it examples"),
        (attention, floats(1, 4, 8), "has 1 inputs, but the model takes query, memory"),
        (lambda: recurrent(layers.LSTM(4)), floats(1, 4), "INT32"),
        (tf.Module, rows(1), "has no `__call__`"),
        (lambda: tf.function(lambda x: tf.RaggedTensor.from_tensor(x)), rows(1), "Make it a dense tensor"),
        (lambda: tf.function(lambda x: x + tf.random.normal([1])), rows(1), "different answers"),
    ],
)
def test_bad_input(repo, make, examples, message):
    with pytest.raises(tb.BuildError, match=message):
        build(make(), repo, examples=examples)


def test_a_damaged_keras_file(tmp_path, repo):
    (tmp_path / "model.keras").write_text("not a model")
    with pytest.raises(tb.BuildError, match="Keras cannot load"):
        build(tmp_path / "model.keras", repo)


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


class Table(tf.Module):
    def __init__(self, rows, head):
        self.rows, self._head = tf.Variable(np.float32(rows)), head

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def __call__(self, ids):
        return self._head(tf.gather(self.rows, ids))


def test_a_label_is_excused_only_at_a_tie_inside_a_saved_model(tmp_path):
    model = Table([[0.3, 0.30000004, 0.1], [0.1, 0.2, 0.3]], lambda scores: tf.argmax(scores, 1))
    tf.saved_model.save(model, tmp_path, signatures=model.__call__)
    assert excused_labels(tmp_path, np.int64([0, 1]), [[0, 2], [1, 1]]) == [True, False]


def test_magnified_rounding_is_excused_and_a_negative_id_refused(repo):
    weights = rows(64, 64, seed=1)
    model = Table(rows(50, 64), lambda x: tf.sin(3000 * (tf.tanh(x) @ weights)))
    built = build(model, repo, examples=np.int64([3, 40]))
    assert "rounded differently" in str(built.report())
    with tb.serve(built) as server, pytest.raises(tb.InferenceError, match="an index is negative"):
        server.client().predict([-1, 3])
