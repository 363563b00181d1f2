"""How a command ends when it fails: with the user's own frames, one message and a status."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from daskmr.errors import DaskmrError, JobError

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = (_PACKAGE, "<frozen ", contextlib.__file__)


def _users_part(error: BaseException) -> traceback.TracebackException:
    """Return the traceback of ``error`` without the frames of daskmr."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(_PLUMBING)]
    return shown


def print_failure(error: BaseException) -> None:
    """Write ``error`` to stderr, after the traceback of the user's own code if it has one."""
    if not isinstance(error, DaskmrError):
        sys.stderr.writelines(_users_part(error).format())
        return
    if isinstance(error, JobError) and error.step and error.__cause__:
        shown = _users_part(error.__cause__)
        shown.__notes__ = [note for note in shown.__notes__ or () if note != str(error)]
        # With no frames to show, a traceback would only say what the message does.
        if shown.stack or str(error.__cause__) not in error.problem:
            sys.stderr.writelines(shown.format())
    print(f"daskmr: {error}", file=sys.stderr)


def print_call_site(error: BaseException) -> None:
    """Write to stderr the lines of the user's code through which ``error`` came."""
    sys.stderr.writelines(_users_part(error).stack.format())


@contextmanager
def users_mistakes() -> Iterator[None]:
    """End the process if the user's own code fails in the block. A bug of ours keeps its frames."""
    try:
        yield
    except (DaskmrError, BrokenPipeError):
        raise
    except Exception as error:
        if isinstance(error, SyntaxError) and os.path.isfile(error.filename or ""):
            error.__traceback__ = None
        elif traceback.extract_tb(error.__traceback__)[-1].filename.startswith(_PACKAGE):
            raise
        print_failure(error)
        sys.exit(1)


def job_error_of(error: BaseException | None) -> BaseException | None:
    """Return the ``JobError`` behind what mrjob's runners raise, or else ``error`` itself."""
    return getattr(error, "job_error", error)


@contextmanager
def explaining() -> Iterator[None]:
    """End the process after a failure of daskmr's. Any other exception passes."""
    try:
        yield
    except BrokenPipeError:
        # The reader has had enough, as with `| head`. Python would complain on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as raised:
        error = job_error_of(raised)
        if not isinstance(error, DaskmrError):
            raise
        print_failure(error)
        sys.exit(1)
