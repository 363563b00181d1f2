"""The script's loggers, as a worker sees them.

A worker's loggers get the script's levels, and a ``_Forwarder`` wherever the script has handlers.
So only a record that some handler wants is sent, and the script's own filters and handlers get it.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import IO, Any, NamedTuple

from daskmr.serialize import is_users
from daskmr.serialize.settings.messages import Outbox
from daskmr.serialize.settings.threads import is_the_workers_own

#: Dask sets these up for each of its processes.
_DASKS_LOGGERS = frozenset({"distributed", "tornado", "bokeh"})
#: The attribute of a record that says which forwarder has taken it.
_FORWARDER = "_daskmr_forwarder"


class _Forwarder(logging.Handler):
    """Stands on a worker for the handlers of one of the script's loggers."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forwarder, (self.level,)

    def emit(self, record: logging.LogRecord) -> None:
        # The driver passes the record up through its loggers, so one copy is enough.
        if vars(record).setdefault(_FORWARDER, id(self)) != id(self):
            return
        try:
            if outbox := Outbox.of_this_thread():
                outbox.post(record.levelno, lambda: self._describe(record))
            elif record.levelno >= logging.WARNING or not is_the_workers_own():
                print(self.format(record), file=sys.stderr)
        except Exception:
            self.handleError(record)

    def _describe(self, record: logging.LogRecord) -> dict[str, Any]:
        self.format(record)  # This fills in the message, and the text of any traceback.
        fields = vars(record) | {"args": (), "exc_info": None}
        if record.args or not isinstance(record.msg, dict):
            fields["msg"] = record.message
        del fields[_FORWARDER], fields["levelname"], fields["message"]
        return {"record": fields, "off_stdout": sys.stdout is sys.stderr}


class _LoggerState(NamedTuple):
    level: int = logging.NOTSET
    disabled: bool = False
    propagate: bool = True
    handlers: tuple[Any, ...] = ()
    filters: tuple[Any, ...] = ()
    #: The module of the logger's class.
    home: str = "logging"


def _loggers() -> list[logging.Logger]:
    known = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    return [logger for logger in known if isinstance(logger, logging.Logger)]


def get_loggers(_: object) -> dict[str, Any]:
    """Return the state of each logger."""
    return {
        each.name: _LoggerState(
            each.level,
            each.disabled,
            each.propagate,
            tuple(each.handlers),
            tuple(each.filters),
            type(each).__module__,
        )
        for each in _loggers()
        if each.name.partition(".")[0] not in _DASKS_LOGGERS
    }


def set_loggers(_: object, states: dict[str, Any]) -> None:
    """Give loggers the states that ``get_loggers`` or ``loggers_for_workers`` returned."""
    for name, state in states.items():
        state = state or _LoggerState()
        # A library that has a class of its own for loggers must be the one to make them.
        if state.home in sys.modules:
            logger = logging.getLogger(name)
            if logger.level != state.level:
                logger.setLevel(state.level)
            logger.disabled, logger.propagate = state.disabled, state.propagate
            logger.handlers, logger.filters = list(state.handlers), list(state.filters)


def loggers_for_workers(states: dict[str, Any]) -> dict[str, Any]:
    """Return the script's loggers without their handlers and filters, which stay in the driver."""

    def mirrored(state: _LoggerState) -> _LoggerState:
        levels = [
            sys.maxsize if type(handler) is logging.NullHandler else handler.level
            for handler in state.handlers
        ]
        return state._replace(
            handlers=(_Forwarder(min(levels)),) if levels else (),
            filters=(),
            home="logging" if is_users(sys.modules.get(state.home)) else state.home,
        )

    return {name: mirrored(state) for name, state in states.items()}


@contextmanager
def stdout_handlers_to(stream: IO[str]) -> Iterator[None]:
    """Within the block, have the handlers that write to standard output write to ``stream``."""
    with ExitStack() as stack:
        for logger in _loggers():
            for handler in logger.handlers:
                if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stdout:
                    stack.callback(handler.setStream, sys.stdout)
                    handler.setStream(stream)
        yield


def handle_record(record: dict[str, Any], off_stdout: bool) -> None:
    """In the driver: pass a worker's record to the script's handlers."""
    record["levelname"] = logging.getLevelName(record["levelno"])
    # A task that keeps its prints out of standard output, as an MRJob's does, keeps its logs out.
    with stdout_handlers_to(sys.stderr) if off_stdout else nullcontext():
        logging.getLogger(record["name"]).handle(logging.makeLogRecord(record))


@contextmanager
def forwarding() -> Iterator[None]:
    """On a worker: also forward the records that Python shows for want of any handler."""
    before, logging.lastResort = logging.lastResort, _Forwarder(logging.WARNING)
    try:
        yield
    finally:
        logging.lastResort = before
