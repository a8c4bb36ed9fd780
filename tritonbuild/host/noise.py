"""Keeping other libraries quiet while they work for us, unless the user is debugging."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

logger = logging.getLogger(__name__)


def is_debugging() -> bool:
    return logger.isEnabledFor(logging.DEBUG)


@contextlib.contextmanager
def quiet_logging() -> Iterator[None]:
    """Drop all warnings and log records. Frameworks give their loggers handlers of their own."""
    with contextlib.ExitStack() as stack:
        # With no handler there, a call of `logging.warning` would configure the user's root logger.
        logging.root.addHandler(placeholder := logging.NullHandler())
        stack.callback(logging.root.removeHandler, placeholder)
        if not is_debugging():
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
        yield
