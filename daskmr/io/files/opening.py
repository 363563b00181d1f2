"""The two ways to open a pinned file, and the errors that name it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any, NoReturn, cast

from daskmr.core.context import current
from daskmr.core.mounts import visible_path
from daskmr.errors import DaskmrError, InputError, MissingInputError
from daskmr.io.files.compression import open_codec
from daskmr.io.files.fingerprints import DOUBTS, Fingerprint
from daskmr.io.files.pinning import Decompressed, FileChanged, note_finding
from daskmr.io.files.storage import describe_error, safe_cause

if TYPE_CHECKING:
    from daskmr.io.files.input_file import InputFile


def at_once(file: InputFile, most: int) -> bytes | None:
    """Return all of a file of up to ``most`` bytes, if its storage has a quick way."""
    if file.compression or file.size is None or file.size > most:
        return None
    try:
        return file.storage.at_once(file)
    except Exception as error:
        _fail(file, error)


@contextmanager
def pinned_stream(file: InputFile) -> Iterator[Any]:
    """Open and decompress a file, whose pin is checked at every read."""
    try:
        with file.storage.open_pinned(file.path, file.size, file.pin) as pinned:
            pinned.check()
            raw = cast("IO[bytes]", pinned)
            following = current().progress.following(raw if file.size else None)
            # The progress through a stream of members is that through their archive.
            with nullcontext() if file.storage.is_streamed else following:
                if file.compression is None or file.size == 0:
                    yield pinned
                else:
                    with open_codec(file.compression, raw, "rb") as codec:
                        yield Decompressed(codec, pinned)
            if file.size is None:
                note_finding(file.name, pinned.checksum)
    except Exception as error:  # Each codec and each store has exceptions of its own.
        _fail(file, error)


class Loaded(BytesIO):
    """An open file that has been read at once."""

    def __init__(self, file: InputFile, content: bytes) -> None:
        super().__init__(content)
        self._file = file

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            _fail(self._file, error)

    def appended(self) -> bytes:
        """Do what ``PinnedFile.appended`` does. Only a file that has grown is opened again."""
        file = self._file
        with suppress(OSError):
            is_local = isinstance(file.pin, Fingerprint)
            if is_local and os.path.getsize(visible_path(file.path)) > (file.size or 0):
                with file.open() as stream:
                    return cast("bytes", stream.appended())
        return b""


def _fail(file: InputFile, error: Exception) -> NoReturn:
    """Raise ``error``, which came while ``file`` was open, as one that names the file."""
    match error:
        case DaskmrError() | MemoryError():
            raise error
        case FileChanged():
            raise changed_file(file.name, error) from None
        case FileNotFoundError():
            problem = "the file was there when the job began, but this worker cannot see it"
            raise MissingInputError(problem, place=file.name) from None
        case EOFError():
            what = file.compression or "compressed"  # It may be that of an archive around it.
            problem = f"the {what} data stops short: the file is cut off or unfinished"
            raise InputError(problem, place=file.name) from None
    how = f" as {file.compression}" if file.compression else ""
    problem = f"cannot be read{how}: {describe_error(error)}"
    raise InputError(problem, place=file.name) from safe_cause(error)


class TouchedInput(InputError):
    """A file may or may not have changed. Only a run with more ``Care`` can tell."""

    #: Which of the ``DOUBTS`` there is. It travels in a pickle as any attribute does.
    doubt: str


def changed_file(name: str, difference: object) -> InputError:
    """Return the error for a file that is not as it was when the job started."""
    problem = f"this is not the file that the job started with: {difference}. Run the job again"
    problem += " when it is at rest, and is the same on every worker"
    if str(difference) not in DOUBTS:
        return InputError(problem, place=name)
    error = TouchedInput(problem, place=name)
    error.doubt = str(difference)
    return error
