"""Tiny Keras models, inputs for them, and a helper that compares their outputs with Triton's."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def tokens(count, length):
    """Return random token IDs. Every row except the first is padded with zeros."""
    ids = RANDOM.integers(1, 50, (count, length), dtype=np.int32)
    ids[1:, length // 2 :] = 0
    return ids


def dense():
    return keras.Sequential([keras.Input((4,)), layers.Dense(8, "gelu"), layers.Dense(3, "softmax")])


def recurrent(layer):
    ids = keras.Input((None,), dtype="int32", name="ids")
    return keras.Model(ids, layers.Dense(2)(layer(layers.Embedding(50, 8, mask_zero=True)(ids))))


def attention():
    query, memory = keras.Input((None, 8), name="query"), keras.Input((None, 8), name="memory")
    mixed = layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(query, memory))
    heads = [layers.Dense(2, name="tags")(mixed), layers.GlobalAveragePooling1D(name="pooled")(mixed)]
    return keras.Model([query, memory], heads)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.dropout = layers.Dense(2, "selu"), layers.Dropout(0.5)

    def call(self, inputs, training=True):
        left, right = inputs
        return {"sum": self.dropout(self.dense(left) + self.dense(right), training=training)}


def vectorizer():
    text = keras.Input((), dtype="string", name="text")
    ids = layers.TextVectorization(vocabulary=["good", "bad"], output_sequence_length=3)(text)
    return keras.Model(text, layers.GlobalAveragePooling1D()(layers.Embedding(4, 2)(ids)))


def assert_same(actual, expected):
    actual = list(actual.values()) if isinstance(actual, dict) else [actual]
    expected = list(expected.values()) if isinstance(expected, dict) else tf.nest.flatten(expected)
    for served, reference in zip(actual, expected, strict=True):
        assert np.ptp(reference, axis=0).max() > 1e-3, (
            "the expected rows must differ, or the comparison is meaningless"
        )
        np.testing.assert_allclose(served, reference, rtol=1e-3, atol=1e-4 * max(1, np.abs(reference).max()))
