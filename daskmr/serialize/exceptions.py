"""Bringing a failure, with its record and its cause, from a worker to the driver."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from daskmr.errors import DaskmrError, JobError, shorten
from daskmr.serialize.code import dump_data
from daskmr.serialize.tracebacks import Frame, as_traceback, frames_of

_MAX_RECORD_BYTES = 32 * 2**20


class Unsent(str):
    """The description of a record that was too large, or impossible, to send with its error."""

    def __repr__(self) -> str:
        return str(self)


def _sendable(obj: Any) -> bytes | None:
    with suppress(Exception):
        data = dump_data(obj)
        pickle.loads(data)
        if len(data) <= _MAX_RECORD_BYTES:
            return data
    return None


def _save_exception(error: BaseException) -> tuple[Any, ...]:
    # The second form serves exceptions whose constructor does not take back their own `args`.
    body = (
        _sendable(error)
        or _sendable((type(error), error.args, vars(error)))
        or _sendable((type(error), (str(error),), {}))
        or dump_data(RuntimeError(f"{type(error).__name__}: {error}"))
    )
    frames = frames_of(error.__traceback__)
    return body, frames, error.__cause__ and _save_exception(error.__cause__)


def _restore_exception(body: bytes, frames: list[Frame], cause: Any) -> BaseException:
    error = pickle.loads(body)
    if isinstance(error, tuple):
        cls, args, state = error
        error = cls.__new__(cls)
        error.args = args
        vars(error).update(state)
    assert isinstance(error, BaseException)
    if cause:
        error.__cause__ = _restore_exception(*cause)
    return error.with_traceback(as_traceback(frames))


def _save_error(error: JobError) -> tuple[Any, ...]:
    """Reduce ``error`` to plain data, keeping its record and its cause where they can be sent."""
    state = {**vars(error), "callback": None, "arguments": None}
    arguments = error.arguments and [
        _sendable(part) or dump_data(Unsent(shorten(part))) for part in error.arguments
    ]
    return type(error), state, arguments, error.__cause__ and _save_exception(error.__cause__)


def _restore_error(
    cls: type[JobError], state: dict[str, Any], arguments: list[bytes] | None, cause: Any
) -> JobError:
    """Rebuild what ``_save_error`` reduced."""
    error = cls(state["problem"])
    vars(error).update(state)
    if arguments:
        error.arguments = pickle.loads(arguments[0]), pickle.loads(arguments[1])
    if cause:
        error.__cause__ = _restore_exception(*cause)
    return error


class RemoteError(Exception):
    """Takes a ``DaskmrError`` through a library that would rewrite its cause or its traceback."""

    def open(self) -> DaskmrError:
        restore, arguments, *_ = pickle.loads(self.args[0])
        error: DaskmrError = restore(*arguments)
        return error

    @classmethod
    @contextmanager
    def errors(cls) -> Iterator[None]:
        """Raise any ``DaskmrError`` of the block as a ``RemoteError``."""
        try:
            yield
        except DaskmrError as error:
            # Dask registers its own way to pickle every exception, which would be used instead.
            located = isinstance(error, JobError) and (_restore_error, _save_error(error))
            carried = cls(pickle.dumps(located or error.__reduce__()))
            try:
                raise carried from None
            finally:
                carried.__context__ = None

    def __str__(self) -> str:
        return "the job failed; its driver has the error"

    __repr__ = __str__
