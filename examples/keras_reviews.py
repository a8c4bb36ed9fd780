"""A Keras text model with masking: trained for a moment, built, served, and called with other lengths."""

import sys

import keras
import numpy as np

import tritonbuild as tb

WORDS = ["", "a", "film", "plot", "very", "good", "fine", "bad", "dull"]


def encode(texts: list[str]) -> np.ndarray:
    ids = [[WORDS.index(word) for word in text.split()] for text in texts]
    return keras.utils.pad_sequences(ids, padding="post")


def train() -> keras.Model:
    keras.utils.set_random_seed(0)
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    states = keras.layers.GRU(16)(keras.layers.Embedding(len(WORDS), 8, mask_zero=True)(tokens))
    model = keras.Model(tokens, {"liking": keras.layers.Dense(1, "sigmoid")(states)})
    forms = ["{}", "a {} film", "very {}", "a very {} plot", "plot {}"]
    texts = [form.format(word) for form in forms for word in WORDS[5:]]
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    model.fit(encode(texts), {"liking": np.tile([1, 1, 0, 0], len(forms))}, epochs=30, verbose=0)
    return model


if __name__ == "__main__":
    model = train()
    repository = tb.build(
        model, sys.argv[1] if len(sys.argv) > 1 else "models", examples=encode(["a good film"])
    )
    print(repository.signature(), repository.report(), sep="\n")
    reviews = ["fine", "a very very dull film", "very good plot"]
    with tb.serve(repository) as server:
        served = server.client().predict(encode(reviews))
    np.testing.assert_allclose(served, model(encode(reviews))["liking"], atol=1e-5)
    for review, [liking] in zip(reviews, served, strict=True):
        print(f"{'liked' if liking > 0.5 else 'disliked'}: {review}")
