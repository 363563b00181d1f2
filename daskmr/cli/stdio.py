"""The command's standard streams: input to read as a file, and an output that only data reaches."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from itertools import islice
from typing import IO, Any

from daskmr.core.records import Pair
from daskmr.errors import OutputError, PlanError

STDIN = "-"


@contextmanager
def data_stream() -> Iterator[IO[bytes]]:
    """Yield the real stdout. Meanwhile all else that is written there goes to stderr.

    The descriptor itself is moved, so that this holds for worker processes and C libraries too.
    """
    if sys.stdout is None:
        raise OutputError.closed_stdout()
    sys.stdout.flush()
    data = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield data
        data.flush()
    finally:
        sys.stdout.flush()
        os.dup2(data.fileno(), 1)
        # If the reader has gone, that has been raised once already.
        with suppress(OSError):
            data.close()


def write_pairs(pairs: Iterable[Pair], data: IO[bytes]) -> None:
    """Write ``pairs`` as the lines of a ``.txt`` output."""
    from daskmr.io.formats.text_writer import TextWriter
    from daskmr.memory.batches import batched_pairs

    writer = TextWriter(None)
    try:
        data.writelines(map(writer.encode, batched_pairs(pairs, 2**26)))
        data.flush()
    except BrokenPipeError:
        raise
    except (TypeError, OSError) as error:
        raise OutputError(f"cannot write to standard output: {error}") from None


def reads_stdin(inputs: Sequence[str]) -> bool:
    """Tell whether the command's ``inputs`` include standard input."""
    return not inputs or STDIN in inputs


@contextmanager
def source_of(
    inputs: Sequence[str],
    limit: int | None = None,
    on_cluster: bool = False,
    format: str | None = None,
    **options: Any,
) -> Iterator[object]:
    """Yield the source that reads ``inputs``. Standard input is saved first, so it can be split."""
    from daskmr.io.formats.choosing import input_format, read_in_format
    from daskmr.io.objects import through_driver
    from daskmr.io.readers import FileSource

    if not reads_stdin(inputs):
        yield read_in_format(inputs, format=format, **options)
        return
    if sys.stdin is None:
        raise PlanError("standard input is closed; name an input file")
    if not inputs and sys.stdin.isatty():
        raise PlanError(f"name an input file, or give {STDIN} to read what you type")
    named = [name for name in inputs if name != STDIN]
    # Standard input has no suffix, so it is taken to have the format of the other inputs.
    format = format or input_format(named, bool(options.get("key")))
    with tempfile.TemporaryDirectory(prefix="daskmr-") as folder:
        saved = os.path.join(folder, "stdin")
        with open(saved, "wb") as file:
            if limit is not None and format == "text" and not any(options.values()) and not named:
                file.writelines(islice(sys.stdin.buffer, limit))
            else:
                shutil.copyfileobj(sys.stdin.buffer, file)
        paths = [saved if name == STDIN else name for name in inputs or [STDIN]]
        source = read_in_format(paths, format=format, **options)
        assert isinstance(source, FileSource)
        source = source.renamed(saved, "<stdin>")
        yield through_driver(source) if on_cluster else source
