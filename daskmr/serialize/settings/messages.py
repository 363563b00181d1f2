"""Log records and warnings, on their way from a task to the script, at a bounded rate.

A worker's loggers get the script's levels, and a ``_Forwarder`` wherever the script has handlers.
So only a record that some handler wants is sent, and the script's own filters and handlers get it.

A worker also gets the script's warning filters. Categories travel as names, both ways. A filter for
a library's category then costs no import, and one for the user's own category matches the copy of
that class which a task has.

A message is a line of JSON, so whatever a record holds, the driver can read it.

Its text and its traceback arrive as text, and so does any ``extra`` value that JSON cannot hold. A
task that runs again logs again.
"""

from __future__ import annotations

import contextvars
import functools
import logging
import os
import sys
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import IO, Any, NamedTuple

from daskmr.serialize.inspection import is_users
from daskmr.serialize.settings.threads import is_the_workers_own, replaced, this_thread

#: A worker may send this many messages of each level at once, and then this many a second.
BURST, RATE = 1000, 100
#: A longer message counts as several.
_MESSAGE_BYTES = 2000
#: So many of a run's latest messages are kept for the dashboard.
_KEPT_LINES = 200
#: Dask sets these up for each of its processes.
_DASKS_LOGGERS = frozenset({"distributed", "tornado", "bokeh"})
#: The attribute of a record that says which forwarder has taken it.
_FORWARDER = "_daskmr_forwarder"

#: Takes a message to the driver. Any thread may call it.
Send = Callable[[str], object]

_inboxes: dict[str, Inbox] = {}
#: For each file, the warnings from workers that the driver has shown.
_registries: dict[str, dict[Any, Any]] = {}


class Outbox:
    """On a worker: sends the messages of one run, and counts those that are over the limit."""

    #: That of the run whose tasks this process is running.
    active: Outbox | None = None

    def __init__(self) -> None:
        self._send: Send | None = None
        self._pid = os.getpid()
        self._lock = threading.RLock()
        #: How many more messages of each level may be sent, and when that was worked out.
        self._credit: dict[int | str, tuple[float, float]] = {}
        self._dropped = 0

    def open(self, send: Send | None, stack: ExitStack) -> None:
        """Take all messages until ``stack`` is unwound. Without ``send``, they go to stderr."""
        self._send = send
        show = functools.partial(_forward_warning, warnings.showwarning)
        stack.enter_context(replaced(Outbox, "active", self))
        stack.enter_context(replaced(warnings, "showwarning", show))
        # This handler gets the records that Python shows for want of any other.
        stack.enter_context(replaced(logging, "lastResort", _Forwarder(logging.WARNING)))

    @classmethod
    def of_this_thread(cls) -> Outbox | None:
        """Return the outbox for a message from this thread, if it can and should be sent."""
        outbox = cls.active
        can_send = outbox and outbox._send and outbox._pid == os.getpid()
        return outbox if can_send and not is_the_workers_own() else None

    def post(self, level: int | str, describe: Callable[[], dict[str, Any]]) -> None:
        """Send a message, unless too many of that level have been sent of late."""
        with self._lock:
            now = time.monotonic()
            credit, since = self._credit.get(level, (BURST, now))
            credit = min(BURST, credit + RATE * (now - since))
            self._credit[level] = credit - (credit >= 1), now
            if credit < 1:
                self._dropped += 1
                return
        # Outside the lock, since a value's `__str__` is the user's code.
        size = self._transmit(describe())
        with self._lock:
            credit, since = self._credit[level]
            self._credit[level] = credit - size // _MESSAGE_BYTES, since

    def _transmit(self, message: dict[str, Any]) -> int:
        import json

        assert self._send is not None
        self._send(line := json.dumps(message, default=str, skipkeys=True))
        return len(line)

    def flush(self) -> None:
        """Tell the driver how many messages have been dropped."""
        with self._lock:
            dropped, self._dropped = self._dropped, 0
        if dropped:
            self._transmit({"dropped": dropped})


class Inbox:
    """In the driver: hands the messages of one run to the script's handlers, in their order."""

    def __init__(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self.name = os.urandom(12).hex()
        #: The latest messages that the script was shown: (time, level, text).
        self.lines: deque[tuple[float, str, str]] = deque(maxlen=_KEPT_LINES)
        self._dropped = 0
        # A slow handler must not hold up the thread that talks to the workers.
        self._thread = ThreadPoolExecutor(1, "daskmr messages")
        self._context = contextvars.copy_context()
        _inboxes[self.name] = self

    def wait(self) -> None:
        """Return once all that has arrived is delivered."""
        self._thread.submit(int).result()

    def close(self) -> None:
        """Deliver what has arrived, and say how much was dropped."""
        del _inboxes[self.name]
        self._thread.shutdown()
        if self._dropped:
            logging.getLogger("daskmr").warning(
                "daskmr: dropped %s log records and warnings; a worker sends %s of each level, "
                "and then %s a second",
                *(f"{number:,}" for number in (self._dropped, BURST, RATE)),
            )

    def take(self, line: str) -> None:
        """Deliver a message soon."""
        with suppress(RuntimeError):  # The run has just ended.
            self._thread.submit(self._context.run, self._open, line)

    def _open(self, line: str) -> None:
        import json

        message = json.loads(line)
        self._dropped += message.pop("dropped", 0)
        try:
            if "record" in message:
                record = _handle_record(**message)
                # A record that no handler has formatted was filtered out.
                if hasattr(record, "message"):
                    text = "\n".join(filter(None, (record.message, record.exc_text)))
                    self.lines.append((record.created, record.levelname, text))
            elif message:
                _show_warning(**message)
                self.lines.append((time.time(), message["categories"][0][1], message["text"]))
        except Exception:  # One of the script's filters has failed, and nobody waits to hear it.
            traceback.print_exc()


def receive(inbox: str, line: str) -> None:
    """In the driver: put a message in the inbox of that name, if its run is this process's."""
    if found := _inboxes.get(inbox):
        found.take(line)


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


def log_files() -> set[str]:
    """Return the full paths of the files to which the script logs."""
    handlers = (handler for logger in _loggers() for handler in logger.handlers)
    return {each.baseFilename for each in handlers if isinstance(each, logging.FileHandler)}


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


def loggers_for_workers(states: dict[str, Any]) -> Iterator[tuple[str, _LoggerState]]:
    """Yield the script's loggers without their handlers and filters, which stay in the driver."""
    for name, state in states.items():
        levels = [
            sys.maxsize if type(h) is logging.NullHandler else h.level for h in state.handlers
        ]
        forwarders = (_Forwarder(min(levels)),) if levels else ()
        home = "logging" if is_users(sys.modules.get(state.home)) else state.home
        yield name, state._replace(handlers=forwarders, filters=(), home=home)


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


def _handle_record(record: dict[str, Any], off_stdout: bool) -> logging.LogRecord:
    """In the driver: pass a worker's record to the script's handlers."""
    record["levelname"] = logging.getLevelName(record["levelno"])
    made = logging.makeLogRecord(record)
    # A task that keeps its prints out of standard output, as an MRJob's does, keeps its logs out.
    with stdout_handlers_to(sys.stderr) if off_stdout else nullcontext():
        logging.getLogger(record["name"]).handle(made)
    return made


class _Name(NamedTuple):
    """The name of a category. It unpickles as a class that a filter can use in its place."""

    module: str
    name: str

    @classmethod
    def of(cls, category: type) -> _Name:
        return cls(category.__module__, category.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _stand_in, tuple(self)


class _MatchesByName(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _Name.of(cls) in map(_Name.of, category.__mro__)


@functools.cache
def _stand_in(module: str, name: str) -> type:
    return _MatchesByName(name, (Warning,), {"__module__": module})


class _MatchesByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        importing = this_thread.importing
        return bool(importing and importing.is_repeat) or is_the_workers_own()


class _NotTheScripts(Warning, metaclass=_MatchesByThread):
    """Matches the warnings that the script would not get if it ran the task itself."""


def filters_for_workers(items: dict[str, Any]) -> dict[str, Any]:
    """Return the script's filters in the form that travels."""
    filters: list[Any] = [("ignore", None, _NotTheScripts, None, 0)]
    for action, text, category, *place in items["filters"]:
        for each in category if isinstance(category, tuple) else [category]:
            is_known = each.__module__ == "builtins"
            filters.append((action, text, each if is_known else _Name.of(each), *place))
    return {"filters": filters}


def _forward_warning(show_here: Callable[..., None], message: Warning | str, *details: Any) -> None:
    outbox, (category, file, line, *_) = Outbox.of_this_thread(), details
    if outbox is None:
        show_here(message, *details)
        return
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    variables = next((at.f_globals for at in frames if at.f_code.co_filename == file), {})
    fields = {"text": str(message), "file": file, "line": line, "module": variables.get("__name__")}
    names = [_Name.of(base) for base in category.__mro__ if issubclass(base, Warning)]
    outbox.post("warning", lambda: fields | {"categories": names})


def _subclasses(category: Any) -> Iterator[type]:
    yield category
    if type(category) is not _MatchesByName:
        for subclass in reversed(category.__subclasses__()):
            yield from _subclasses(subclass)


@functools.cache
def _new_category(name: _Name, base: type) -> type:
    return type(name.name, (base,), {"__module__": name.module, "__str__": Warning.__str__})


def _category(names: list[_Name]) -> Any:
    """Return the class with the first of these names. The others are its bases."""
    for known in _subclasses(Warning):
        if _Name.of(known) == names[0] and type(known) is not _MatchesByName:
            return known
    return _new_category(names[0], _category(names[1:]))


def _show_warning(text: str, file: str, line: int, module: str | None, categories: Any) -> None:
    """In the driver: issue a worker's warning. The filters run again, and so drop any repeat."""
    category = _category([_Name(*name) for name in categories])
    # Only the text has come, which will not do for the category's own `__init__` or `__str__`.
    if category.__str__ is not Warning.__str__:
        category = _new_category(_Name.of(category), category)
    message = Warning.__new__(category, text)
    try:
        registry = _registries.setdefault(file, {})
        warnings.warn_explicit(message, category, file, line, module or file, registry)
    except Warning:
        # The callback has a filter of its own, or this would have been an error on the worker.
        warnings.showwarning(message, category, file, line)
