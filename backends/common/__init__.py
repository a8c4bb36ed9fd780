"""What the Python models that a build writes have in common."""


class BadRequest(ValueError):
    """The caller's fault. The message says what to send instead."""
