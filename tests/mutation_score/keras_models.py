"""Correct Keras models to inject faults into. Each is a function from `keras.Input` tensors to outputs."""

import keras
import numpy as np
from keras import layers, ops

from mutation_score import draws
from mutation_score.draws import amounts, integers, mask, normal, pictures, tokens, uniform
from mutation_score.subject import FEW_ROWS, ONE_ROW, THREE_CALLS, TWO_LENGTHS, Subject

SUBJECTS = []


def model(inputs, sizes=FEW_ROWS, shown=None, noise=0.0):
    def register(connect):
        def make():
            keras.utils.set_random_seed(0)
            # These two requests have different lengths, which reveals the dynamic axes.
            first, other = subject.independent(0)[:2]
            symbols = [_input(name, first[name], other[name]) for name in inputs]
            return keras.Model(symbols if len(symbols) > 1 else symbols[0], connect(*symbols))

        subject = Subject("keras", connect.__name__, make, inputs, sizes, shown, noise)
        SUBJECTS.append(subject)
        return connect

    return register


def _input(name, first, other):
    shape = [n if n == m else None for n, m in zip(first.shape[1:], other.shape[1:], strict=True)]
    return keras.Input(shape, dtype=first.dtype.name, name=name)


def dense(width, activation=None):
    return layers.Dense(width, activation, bias_initializer=keras.initializers.RandomNormal(stddev=0.2))


def embedding(rows, width, **options):
    return layers.Embedding(rows, width, keras.initializers.RandomNormal(stddev=1.0), **options)


@model({"x": normal(8)}, ONE_ROW)
def classifier(x):
    return dense(4, "softmax")(layers.Dropout(0.3)(dense(12, "relu")(x)))


@model({"x": normal(6)})
def deep_stack(x):
    for _ in range(30):
        x = x + dense(6, "tanh")(x)
    return x


@model({"x": draws.ledger})
def badly_scaled(x):
    x = layers.Normalization(mean=draws.LEDGER_MEANS, variance=draws.LEDGER_SCALES**2)(x)
    return dense(3, "softplus")(dense(8, "elu")(x)) * np.float32([1e6, 1, 1e-3])


@model({"x": normal(5)}, noise=1e-5)
def cancelling_column(x):
    shares = dense(4, "softmax")(x)
    return ops.concatenate([shares, 1 - ops.sum(shares, 1, keepdims=True)], 1)


@model({"image": pictures(3, 8, channels_last=True, dtype=np.uint8)}, ONE_ROW)
def cnn(image):
    x = layers.Conv2D(4, 3, padding="same")(layers.Rescaling(1 / 127.5, -1)(image))
    x = layers.MaxPooling2D()(layers.ReLU(6)(layers.BatchNormalization()(x)))
    return dense(3, "softmax")(layers.Flatten()(x))


@model({"image": pictures(2, 8, channels_last=True)}, shown={"image": uniform(8, 8, 2)})
def separable_cnn(image):
    x = layers.SeparableConv2D(4, 3, activation="swish")(image * 8)
    return [layers.GlobalAveragePooling2D()(x), layers.GlobalMaxPooling2D()(x)]


@model({"ids": tokens(50, np.int32)}, TWO_LENGTHS)
def masked_average(ids):
    return dense(2)(layers.GlobalAveragePooling1D()(embedding(50, 6, mask_zero=True)(ids)))


@model({"ids": tokens(40, np.int32)}, THREE_CALLS)
def text_cnn(ids):
    x = layers.Conv1D(5, 3, padding="same", activation="relu")(embedding(40, 4)(ids))
    return dense(1, "sigmoid")(layers.GlobalMaxPooling1D()(x))


@model({"x": normal(None, 4), "mask": mask(bool)}, TWO_LENGTHS, shown={"mask": draws.no_padding(bool)})
def attention(x, mask):
    attended = layers.MultiHeadAttention(2, 3)(x, x, attention_mask=ops.expand_dims(mask, 1))
    return layers.LayerNormalization()(x + attended)


@model({"x": normal(4, 3)})
def unrolled_gru(x):
    return dense(2)(layers.GRU(4, unroll=True)(x))


@model({"x": normal(None, 2)}, TWO_LENGTHS)
def simple_rnn(x):
    return layers.SimpleRNN(3)(x)


@model({"before": normal(4), "after": normal(4)})
def siamese(before, after):
    tower = dense(5, "tanh")
    difference = tower(after) - tower(before)
    return [dense(1, "sigmoid")(difference), ops.sum(ops.abs(difference), 1, keepdims=True)]


@model({"user": integers(1, high=30, dtype=np.int32), "item": integers(1, high=30, dtype=np.int32)})
def factorization(user, item):
    flat = layers.Flatten()
    return layers.Dot(1)([flat(embedding(30, 4)(user)), flat(embedding(30, 4)(item))])


@model({"x": normal(5)})
def tied_labels(x):
    scores = dense(4, "relu")(x)
    return [ops.top_k(scores, 2)[1], ops.max(scores, 1) > 0.8]


@model({"weight": amounts(1, median=4.0), "distance": amounts(1, median=300.0)})
def shipping_cost(weight, distance):
    base = ops.where(weight < 2, 4.5, ops.where(weight < 20, 2 + 1.25 * weight, 12 + 0.75 * weight))
    return ops.where(distance > 1000, 1.4 * base, base) + 0.002 * distance
