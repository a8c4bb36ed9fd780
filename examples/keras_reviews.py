"""Train a small Keras text classifier, export it to ONNX, and serve it with Triton.

The model uses masking and accepts sequences of any length. It is built from one three-word example, and then called
with shorter and longer reviews.

    python examples/keras_reviews.py [OUTPUT_FOLDER]
"""

import sys

import keras
import numpy as np

import tritonbuild as tb

# A word's token ID is its position in this list. ID 0 is reserved for padding.
WORDS = ["", "a", "film", "plot", "very", "good", "fine", "bad", "dull"]


def encode(texts: list[str]) -> np.ndarray:
    """Convert texts to token IDs, padded with zeros to the length of the longest text."""
    ids = [[WORDS.index(word) for word in text.split()] for text in texts]
    return keras.utils.pad_sequences(ids, padding="post")


def train() -> keras.Model:
    """Train a GRU on 20 short reviews to predict the probability that the reviewer liked the film."""
    keras.utils.set_random_seed(0)
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    states = keras.layers.GRU(16)(keras.layers.Embedding(len(WORDS), 8, mask_zero=True)(tokens))
    model = keras.Model(tokens, {"score": keras.layers.Dense(1, "sigmoid")(states)})
    templates = ["{}", "a {} film", "very {}", "a very {} plot", "plot {}"]
    texts = [template.format(word) for template in templates for word in WORDS[5:]]
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    model.fit(encode(texts), {"score": np.tile([1, 1, 0, 0], len(templates))}, epochs=30, verbose=0)
    return model


if __name__ == "__main__":
    model = train()
    path = sys.argv[1] if len(sys.argv) > 1 else "models"
    repository = tb.build(model, path, examples=encode(["a good film"]))
    print(repository.signature(), repository.report(), sep="\n")

    reviews = ["fine", "a very very dull film", "very good plot"]
    with tb.serve(repository) as server:
        served = server.client().predict(encode(reviews))

    # Triton returns the same scores as the Keras model.
    np.testing.assert_allclose(served, model(encode(reviews))["score"], atol=1e-5)
    for review, [score] in zip(reviews, served, strict=True):
        print(f"{'liked' if score > 0.5 else 'disliked'}: {review}")
