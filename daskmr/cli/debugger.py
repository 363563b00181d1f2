"""``--pdb``: the debugger, in the failing call, wherever that first ran."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from daskmr.cli.streams import data_stream
from daskmr.debug.exits import job_error_of, print_failure
from daskmr.errors import DaskmrError, JobError


@contextmanager
def debugging() -> Iterator[None]:
    """After a ``JobError`` in the block, replay it under the debugger and end the process."""
    try:
        yield
    except SystemExit as end:
        # An MRJob has explained its failure itself by now.
        if isinstance(error := job_error_of(end.__context__), JobError):
            _debug(error)
        raise
    except JobError as error:
        print_failure(error)
        _debug(error)
        sys.exit(1)


@data_stream()
def _debug(error: JobError) -> None:
    import pdb

    try:
        error.replay()
    except DaskmrError as reason:
        print(f"daskmr: there is nothing to debug: {reason}", file=sys.stderr)
    except (Exception, SystemExit) as again:
        debugger = pdb.Pdb(stdout=sys.stderr)
        # Given a stream, it would otherwise read commands without line editing or history.
        debugger.use_rawinput = sys.stdin.isatty()
        debugger.reset()
        debugger.interaction(None, again.__traceback__)
    else:
        print(
            "daskmr: the call did not fail when it was repeated here; it may depend on earlier "
            "calls or on its machine. Try `daskmr check`, or --workers 1",
            file=sys.stderr,
        )
