"""How an ``MRJob`` behaves as a command: its messages and its exit status."""

from __future__ import annotations

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import daskmr
from daskmr.errors import DaskmrError, JobError


@contextmanager
def explaining() -> Iterator[None]:
    """End the process after a failure, showing the user's own frames and none of daskmr's."""
    try:
        yield
    except BrokenPipeError:
        # The reader has had enough, as with `| head`. Python would complain on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as raised:
        error = getattr(raised, "job_error", raised)
        if not isinstance(error, DaskmrError):
            raise
        if isinstance(error, JobError) and error.step and error.__cause__:
            shown = traceback.TracebackException.from_exception(error.__cause__)
            shown.stack[:] = [frame for frame in shown.stack if not _is_ours(frame.filename)]
            shown.__notes__ = [note for note in shown.__notes__ or () if note != str(error)]
            sys.stderr.writelines(shown.format())
        sys.exit(f"daskmr: {error}")


def _is_ours(file: str) -> bool:
    return file.startswith(os.path.dirname(daskmr.__file__) + os.sep)


@contextmanager
def own_logging() -> Iterator[None]:
    """Undo ``set_up_logging`` afterwards, so that a second job does not say everything twice."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("mrjob", "__main__")):
            stack.callback(setattr, logger, "handlers", list(logger.handlers))
            stack.callback(logger.setLevel, logger.level)
        yield
