"""Inference specs for the tests. They are in a separate module, because a spec's module is packaged with it."""

import os
import time
from pathlib import Path

import numpy as np

import tritonbuild as tb


class Double(tb.InferenceSpec):
    def invoke(self, x, model):
        return x * 2


class Hooked:
    """Implements every hook without inheriting from InferenceSpec."""

    def load(self, model_dir, device):
        return {"offset": float((model_dir / "data" / "offset.txt").read_text()), "device": device}

    def preprocess(self, x):
        return x + 1

    def invoke(self, x, model, parameters):
        return x * sum(parameters.get("factors", [1])) + model["offset"], model["device"]

    def postprocess(self, result):
        values, device = result
        return {"values": values, "device": [device] * len(values)}


class Recorded:
    """Appends the shape of each batch to the file that the request parameter "log" names, if it is set."""

    def invoke(self, x, model, parameters):
        if "log" in parameters:
            with Path(parameters["log"]).open("a") as log:
                print(*x.shape, file=log)
        if (x == 13).any():
            raise ValueError("thirteen is unlucky")
        return x.sum(axis=1)


class Misbehaving:
    def invoke(self, x, model, parameters):
        return {
            None: {"small": np.ones((len(x), 2), np.uint8)},
            "wide": {"small": np.full((len(x), 2), 255)},
            "wraps": {"small": np.full((len(x), 2), 257)},
            "fraction": {"small": np.full((len(x), 2), 1.5)},
            "shape": {"small": np.ones((len(x), 3), np.uint8)},
            "rows": {"small": np.ones((len(x) + 1, 2), np.uint8)},
            "name": {"other": np.ones((len(x), 2), np.uint8)},
            "none": None,
        }[parameters.get("how")]


def text_and_bytes(inputs):
    return {
        "shout": [text.upper() for text in inputs["text"]],
        "reversed": [data[::-1] for data in inputs["data"]],
    }


def order_total(order):
    return {
        "customer": order["customer"],
        "total": sum(item["price"] for item in order["items"]),
        "note": None,
    }


def word_counts(records):
    return [{"id": record["id"], "words": record["text"].split()} for record in records]


def with_area(frame):
    return frame.assign(area=frame["width"] * frame["height"])


def mirrored(image):
    return image.transpose(0)


def centered(x):
    return x - x.mean(axis=0)


def noisy(x):
    return {"exact": x + 1, "noise": np.random.default_rng().random(x.shape)}


def noise(x):
    return noisy(x)["noise"]


def positives(x, parameters):
    return x[:, : parameters.get("keep", 2)]


class Words:
    def invoke(self, texts, model, parameters):
        word = None
        try:
            for word in texts[0].split():
                if word == "boom":
                    raise RuntimeError("it went boom")
                yield word
                # After a chunk, wait until the test creates the file that the parameter "gate" names.
                while "gate" in parameters and not Path(parameters["gate"]).exists():
                    time.sleep(0.01)
                time.sleep(parameters.get("pause", 0))
        finally:
            if "done" in parameters:
                Path(parameters["done"]).write_text(word)

    def postprocess(self, word):
        return f"<{word}>"


def count_up(x):
    for step in range(3):
        yield x + step


def chunks(files):
    for byte in files[0]:
        yield bytes([byte])


def endless(x):
    while True:
        yield "again"


class Tripwire:
    """Creates the file that the environment variable TRIPWIRE names when it is unpickled."""

    def __init__(self):
        self.factor = 3

    def __setstate__(self, state):
        if "TRIPWIRE" in os.environ:
            Path(os.environ["TRIPWIRE"]).touch()
        vars(self).update(state)

    def invoke(self, x, model):
        return x * self.factor


def where_am_i(x, parameters):
    import sys

    return {"answer": parameters.get("ask") and eval(parameters["ask"], {"sys": sys, "np": np})}


def describe_rows(inputs, parameters):
    version = __import__(parameters["package"]).__version__ if parameters else ""
    return {
        "twice": inputs["half"] * np.float16(2),
        "label": [f"{text.upper()} {version}" for text in inputs["text"]],
    }


def lengths(texts):
    return np.float32([[len(text), text.count("a"), 1, 0] for text in texts])


def best(scores):
    return {"half": scores.astype(np.float16), "name": np.array(["één", "two", "三"])[scores.argmin(1)]}


class Slow:
    def invoke(self, x, model):
        time.sleep(0.02)
        return x


class Scaled:
    def __init__(self, weights):
        self.weights = weights.astype(np.float32)

    def invoke(self, x, model):
        return x @ self.weights


def impute(frame):
    return frame.fillna(frame.mean())


def center_on_request(x, parameters):
    return centered(x) if parameters.get("centre") else x


def count_rows(texts, parameters):
    return [f"{text} of {len(texts)}" if parameters.get("count") else text for text in texts]


def shout(texts, parameters):
    return [text.upper() + parameters.get("end", "") for text in texts]
