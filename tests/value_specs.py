"""Specs whose outputs reveal the inputs that they received."""

import locale

import numpy as np


def echo(value):
    return value


def seen(frame):
    """Return each row and the column types as text, exactly as the spec receives them.

    With text, an error in encoding the request cannot be canceled out by the reverse error in decoding the response.
    """
    types = repr(frame.dtypes.to_dict()).replace("storage='python', ", "")  # This depends on pyarrow.
    rows = zip(*(frame[name].tolist() for name in frame), strict=True)
    return np.array([f"{row!r} {types}" for row in rows], dtype=object)


def looked_up(frame):
    names = frame["id"].map({1: "one", 2: "two", 3: "three"})
    return frame.assign(rank=frame["id"].map({1: 10, 2: 20}), name=names.astype("category"))


def daily(frame):
    return frame.groupby(["day", "shop"]).sum()


def counted(call, parameters):
    return {"counts": {parameters.get("key", "a"): 1}}


class Labeler:
    def load(self, model_dir):
        with (model_dir / "label.txt").open() as file:
            label = file.read()
        print(label)
        return label

    def invoke(self, x, label):
        return np.array([f"{label} {locale.getpreferredencoding(False).lower()}"] * len(x), dtype=object)
