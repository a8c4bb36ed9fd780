"""Recognizes settings that hold a secret, which must not be written where others can read it."""

import re

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE)_?KEY)($|_)", re.IGNORECASE
)


def suggests_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None
