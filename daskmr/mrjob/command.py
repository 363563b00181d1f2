"""The logging of an ``MRJob`` that runs as a command."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def own_logging() -> Iterator[None]:
    """Undo ``set_up_logging`` afterwards, so that a second job does not say everything twice."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("mrjob", "__main__")):
            stack.callback(setattr, logger, "handlers", list(logger.handlers))
            stack.callback(logger.setLevel, logger.level)
        yield
