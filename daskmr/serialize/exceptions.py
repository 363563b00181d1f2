"""Bringing a failure, with its record, its cause and their tracebacks, to the driver."""

from __future__ import annotations

import ast
import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType, TracebackType
from typing import Any

from daskmr.errors import DaskmrError, JobError, shorten
from daskmr.serialize.code import Call, dump_data

_MAX_RECORD_BYTES = 32 * 2**20
#: No more exceptions of one chain are sent.
_LONGEST_CHAIN = 30


class Unsent(str):
    """The description of a record that was too large, or impossible, to send with its error."""

    def __repr__(self) -> str:
        return str(self)


def _sendable(obj: Any) -> Call | None:
    """Return what unpickles as ``obj``, if that works and is not too large."""
    with suppress(Exception):
        pickle.loads(data := dump_data(obj))
        if len(data) <= _MAX_RECORD_BYTES:
            return Call(pickle.loads, data)
    return None


def _saved_traceback(calls: TracebackType | None) -> list[tuple[Any, ...]]:
    """Return the arguments of ``_frame`` for each frame of a traceback, outermost first.

    tblib does this too, but loses the columns, so that Python underlines the wrong part of a line.
    """
    frames = []
    for (frame, _), at in zip(traceback.walk_tb(calls), traceback.extract_tb(calls)):
        code, line = frame.f_code, at.lineno or 1
        span = {"lineno": line, "end_lineno": at.end_lineno or line}
        span |= {"col_offset": at.colno or 0, "end_col_offset": at.end_colno or 0}
        frames.append((code.co_filename, code.co_name, code.co_firstlineno, span))
    return frames


def _frame(file: str, function: str, first_line: int, span: dict[str, int]) -> Any:
    """Return a traceback of one frame, made by a function that fails at that very ``span``."""
    tree = ast.parse("def stand_in(): raise LookupError")
    definition, *inside = ast.walk(tree.body[0])
    vars(definition).update(lineno=first_line, end_lineno=first_line)
    for node in inside:
        vars(node).update(span)
    code = compile(tree, file, "exec").co_consts[0]
    try:
        FunctionType(code.replace(co_name=function, co_qualname=function), {})()
    except LookupError as error:
        return error.__traceback__ and error.__traceback__.tb_next


def _saved_exception(error: BaseException | None, later: tuple[int, ...] = ()) -> Call | None:
    """Save ``error`` with those that led to it. ``later`` has the ids of those that it led to."""
    # After `raise error from error`, the chain is a cycle.
    if error is None or id(error) in later or len(later) >= _LONGEST_CHAIN:
        return None
    # The later forms serve exceptions whose constructor does not take back their own `args`.
    body = (
        _sendable(error)
        or _sendable(Call(_new_exception, type(error), error.args, vars(error)))
        or _sendable(Call(_new_exception, type(error), (str(error),), {}))
        or Call(RuntimeError, f"{type(error).__name__}: {error}")
    )
    link = "__cause__" if error.__suppress_context__ else "__context__"
    earlier = _saved_exception(getattr(error, link), (*later, id(error)))
    return Call(_chained, body, link, earlier, _saved_traceback(error.__traceback__))


def _new_exception(cls: Any, args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(state)
    return error


def _chained(error: BaseException, link: str, earlier: object, frames: list[Any]) -> BaseException:
    if earlier is not None:
        setattr(error, link, earlier)
    error.__traceback__ = None
    for frame in reversed(frames):
        outer = _frame(*frame)
        outer.tb_next, error.__traceback__ = error.__traceback__, outer
    return error


class RemoteError(Exception):
    """Takes a ``DaskmrError`` through a library that would rewrite its cause or its traceback."""

    @classmethod
    def of(cls, error: DaskmrError) -> RemoteError:
        """Wrap ``error``, keeping its record and its cause where they can be sent."""
        # Dask registers its own way to pickle every exception, so none is pickled as it is.
        if not isinstance(error, JobError):
            return cls(pickle.dumps(Call(_new_exception, type(error), error.args, vars(error))))
        arguments = error.arguments and tuple(
            _sendable(part) or Unsent(shorten(part)) for part in error.arguments
        )
        state = vars(error) | {"callback": None, "arguments": arguments}
        bare = Call(_new_exception, type(error), (error.problem,), state)
        cause = _saved_exception(error.__cause__)
        return cls(pickle.dumps(Call(_chained, bare, "__cause__", cause, [])))

    def open(self) -> DaskmrError:
        """Return the error that was wrapped."""
        error: DaskmrError = pickle.loads(self.args[0])
        return error

    @classmethod
    @contextmanager
    def errors(cls) -> Iterator[None]:
        """Raise any ``DaskmrError`` of the block as a ``RemoteError``."""
        try:
            yield
        except DaskmrError as error:
            wrapped = cls.of(error)
            try:
                raise wrapped from None
            finally:
                wrapped.__context__ = None

    def __str__(self) -> str:
        return "the job failed; its driver has the error"

    __repr__ = __str__
