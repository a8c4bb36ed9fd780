"""Functions and specs that have optional inputs or keep state."""

import numpy as np

import tritonbuild as tb


def weigh(x, weights=None, shift=None):
    result = x if weights is None else x * weights
    return result if shift is None else result + shift


def center(x, mean=None):
    return x - (x.mean(0) if mean is None else mean)


def needs_its_mask(x, mask=None):
    return x * mask


def from_a_dict(inputs):
    return inputs["x"] + inputs.get("bias", 0)


def repeat(text, times=2):
    for _ in range(times):
        yield text


def takes_a_pair(pair, factor=2):
    return (pair[0] + pair[1]) * factor


def greet(name, greeting=None):
    greeting = ["Hello"] * len(name) if greeting is None else greeting
    return [f"{first}, {second}" for first, second in zip(greeting, name, strict=True)]


class Masked(tb.InferenceSpec):
    def load(self, model_dir):
        return 10

    def invoke(self, x, factor, mask=None, parameters=None):
        return x * factor * (1 if mask is None else mask) + parameters.get("add", 0)


class RunningTotal(tb.InferenceSpec):
    def invoke(self, x, model, sequence):
        total = sequence.state["total"] = sequence.state.get("total", 0) + x
        if (x < -1000).any():
            raise ValueError("x is too small")
        return {"total": total, "place": [f"{sequence.id!r} {sequence.start} {sequence.end}"] * len(x)}


class SharedTotal(tb.InferenceSpec):
    def invoke(self, x, model, sequence):
        self.total = x if sequence.start else self.total + x
        return self.total


class ReadsDna(tb.InferenceSpec):
    def invoke(self, sequence, model):
        return np.array([text.count("G") for text in sequence])


def running_total(x, sequence):
    sequence.state["total"] = sequence.state.get("total", 0) + x
    return sequence.state["total"]


def echo_history(text, sequence):
    sequence.state.setdefault("texts", []).append(text)
    yield from sequence.state["texts"]
