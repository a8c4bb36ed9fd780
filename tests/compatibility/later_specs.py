"""Updated versions of the specs in the stored repositories, which the tests build as additional model versions."""


def triple(x):
    return 3 * x


def lower(texts):
    yield from texts[0].lower().split()


def discounted(frame):
    return frame.assign(total=frame["price"] * frame["count"] - 1)
