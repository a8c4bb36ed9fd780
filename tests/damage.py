"""Corrupts JSON in reproducible ways, to test the code that reads it."""

import json
import random


def damaged(data, rng):
    place, fragments = (
        rng.randrange(len(data)),
        [b"", b"-", b"9" * 30, b"null", b"[", b'"', b"{}", rng.randbytes(1)],
    )
    return data[:place] + rng.choice(fragments) + data[place + rng.randrange(4) :]


def swapped(value, rng):
    """Return the JSON value with one randomly chosen part replaced by a value of another type."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = swapped(value[key], rng)
        return value
    return rng.choice([None, -1, 2**70, "x", [], {}, [None], [[1]], {"a": 1}, 1.5, True])


def variants(data, count=1500):
    rng = random.Random(0)
    for number in range(count):
        yield damaged(data, rng) if number % 2 else json.dumps(swapped(json.loads(data), rng)).encode()
