"""Code shared by graph faults and spec faults: the kinds of fault, and helpers that make random changes."""

KINDS = (
    "constant",
    "weight",
    "operator",
    "axis",
    "swapped inputs",
    "swapped outputs",
    "frozen branch",
    "frozen shape",
    "dropped mask",
    "mixed rows",
)


class NotApplicable(Exception):
    """The model contains nothing that this fault can be applied to."""


def pick(rng, choices):
    choices = list(choices)
    if not choices:
        raise NotApplicable
    return choices[rng.integers(len(choices))]


def pick_two(rng, choices):
    choices = list(choices)
    if len(choices) < 2:
        raise NotApplicable
    return [choices[index] for index in sorted(rng.choice(len(choices), 2, replace=False))]


def another_number(rng, value):
    """Return a wrong value for a number.

    An integer is off by one. A float is off by a few percent half of the time, and otherwise by more.
    """
    if isinstance(value, int):
        return value + pick(rng, (-1, 1))
    if value == 0:
        return pick(rng, (0.02, -0.1, 1.0))
    return value * pick(rng, (1.02, 0.97, 1.05, 0.9, 0.0, 0.5, 2.0, -1.0))
