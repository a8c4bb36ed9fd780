"""Helpers to check that an error or a note mentions the right values, regardless of its wording."""

import re


def naming(*values):
    """Return a pattern for `pytest.raises` that matches text containing every value as a whole word.

    The order of the values and their letter case do not matter.
    """
    return r"(?is)\A" + "".join(f"(?=.*{_whole(str(value))})" for value in values)


def names(text, *values):
    return re.search(naming(*values), text) is not None


def any_names(texts, *values):
    """Return whether any one of the texts, such as a report's notes or warnings, mentions all of these values."""
    return any(names(text, *values) for text in texts)


def _whole(value):
    """Return a pattern that matches the value as a whole word, so 8 does not match "INT8" or "128"."""
    before = r"(?<!\w)" if re.match(r"\w", value[0]) else ""
    after = r"(?!\w)" if re.match(r"\w", value[-1]) else ""
    return before + re.escape(value) + after
