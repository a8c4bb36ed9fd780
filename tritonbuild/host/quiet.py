"""Silencing the warnings and logs of other libraries, unless debug logging is enabled."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

logger = logging.getLogger(__name__)


def is_debugging() -> bool:
    return logger.isEnabledFor(logging.DEBUG)


@contextlib.contextmanager
def quiet_logging() -> Iterator[None]:
    """Suppress all warnings and log records. Logging is disabled globally, since frameworks add their own handlers."""
    with contextlib.ExitStack() as stack:
        # If the root logger has no handler, a library's call to `logging.warning` would permanently add one.
        logging.root.addHandler(placeholder := logging.NullHandler())
        stack.callback(logging.root.removeHandler, placeholder)
        if not is_debugging():
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
        yield
