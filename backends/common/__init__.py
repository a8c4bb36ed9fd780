"""Code shared by the Triton Python models that a build writes."""


class BadRequest(ValueError):
    """An invalid request. The message says what to send instead.

    Messages in this package have no final period, because host code embeds them in its own sentences.
    """

    blames_request = True
