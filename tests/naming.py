"""Checking that an error or a note names the right values, however it is worded."""

import re


def naming(*values):
    """A pattern for `pytest.raises`: each value stands whole in the text, in any order and letter case."""
    return r"(?is)\A" + "".join(f"(?=.*{_whole(str(value))})" for value in values)


def names(text, *values):
    return re.search(naming(*values), text) is not None


def any_names(texts, *values):
    """Whether one of a report's notes or warnings names all of these values."""
    return any(names(text, *values) for text in texts)


def _whole(value):
    """So that 8 is not found in "INT8" or "128", nor "x" in "axis"."""
    before = r"(?<!\w)" if re.match(r"\w", value[0]) else ""
    after = r"(?!\w)" if re.match(r"\w", value[-1]) else ""
    return before + re.escape(value) + after
