"""Hearing what the user's code asks of the file system and of the environment.

Python raises audit events when a file is opened, a folder is listed or a program is started. It has
none for ``os.stat`` and ``os.environ``, so those are wrapped for as long as anyone listens.
"""

from __future__ import annotations

import genericpath
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any

from daskmr.serialize.inspection import is_installed
from daskmr.serialize.settings import environment, text_encoding
from daskmr.serialize.settings.threads import is_the_workers_own, replaced

if TYPE_CHECKING:
    from daskmr.serialize.look_ups import LookUps

_OF_PATHS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_EVENTS = _OF_PATHS | {"subprocess.Popen", "os.system"}
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
#: What these modules open is code.
_HOUSEKEEPING = ("importlib._bootstrap", "importlib.metadata", "zipimport", "linecache")
#: A frame of these packages, or of a stand-in for ``open``, works for whoever called it.
_NEUTRAL = sys.stdlib_module_names | {"daskmr"}
#: The standard functions that call ``os.stat`` only to learn what kind of thing a path is.
_ASKING_THE_KIND = re.compile("l?exists|is_?(file|dir|link|symlink)|.*realpath|resolve")
#: The functions of ``per_worker`` that call a loader, which may be a standard one.
_LOADING = ("_call_loader", "_await_loader")
#: The modules through which a read of ``os.environ`` passes.
_PLUMBING = environment.PLUMBING | {environment.__name__}

#: One for each block that is listening, with its thread.
_listeners: list[tuple[LookUps, int]] = []
_wrappers = ExitStack()
_changing = threading.Lock()
_is_hooked = False


@contextmanager
def listening(look_ups: LookUps) -> Iterator[None]:
    """Tell ``look_ups`` of what is asked during the block, in any thread."""
    global _is_hooked
    listener = look_ups, threading.get_ident()
    with _changing:
        if not _is_hooked:
            sys.addaudithook(_hear)
            _is_hooked = True
        if not _listeners:
            for name in "stat", "lstat", "access":
                _wrappers.enter_context(replaced(os, name, _Asking(getattr(os, name))))
            # From Python 3.12, those of Windows do not call `os.stat`, as the generic ones do.
            for name in ("exists", "isdir", "isfile") if sys.platform == "win32" else ():
                _wrappers.enter_context(replaced(os.path, name, getattr(genericpath, name)))
            _wrappers.enter_context(replaced(os._Environ, "__getitem__", _get_variable))
        _listeners.append(listener)
    try:
        yield
    finally:
        with _changing:
            _listeners.remove(listener)
            if not _listeners:
                _wrappers.close()


def is_for_the_user(frame: FrameType | None) -> bool:
    """Tell whether a frame works for a callback, rather than for daskmr, Dask or an import."""
    is_in_library = False
    while frame:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if module.startswith(_HOUSEKEEPING) or frame.f_code.co_name == "rmtree":
            return False
        if file.startswith(_OURS) and module != text_encoding.__name__:
            # A callback may itself be installed, but daskmr's readers use libraries too.
            is_callback = is_in_library and not module.startswith("daskmr.io.")
            return is_callback or frame.f_code.co_name in _LOADING
        if module.partition(".")[0] not in _NEUTRAL:
            if module == "__main__" or not is_installed(file):
                return True
            is_in_library = True
        frame = frame.f_back
    return False


def _hearers() -> set[LookUps]:
    """Return those that listen to this thread. A Dask worker's own work is of no interest."""
    is_own, me = is_the_workers_own(), threading.get_ident()
    return {each for each, thread in list(_listeners) if thread == me or not is_own}


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this for each audit event from now on, since a hook cannot be removed."""
    if event in _EVENTS and _listeners and not isinstance(arguments[0], int):
        # A path that makes no sense is for the call itself to report.
        with suppress(OSError, TypeError, ValueError):
            if event not in _OF_PATHS:
                return _hear_command(event, arguments, sys._getframe(1))
            path = os.fsdecode(arguments[0] or os.curdir)
            if event == "sqlite3.connect" and path.startswith("file:"):
                from urllib.parse import urlsplit
                from urllib.request import url2pathname

                path = url2pathname(urlsplit(path).path)
            for each in {each for each, _ in list(_listeners)}:
                each.hear(event, path, arguments[2] if event == "open" else 0, sys._getframe(1))
    return None


def _hear_command(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    """Take note of the files that are named on a program's command line."""
    command, folder = (arguments[0], None) if event == "os.system" else arguments[1:3]
    words = list(map(os.fsdecode, [command] if isinstance(command, str | bytes) else command))
    words += [part for word in words for part in re.findall(r"[^\s'\"=<>|;&]+", word)]
    for each in _hearers() if words and is_for_the_user(frame) else ():
        # Each machine has its own copy of an installed program, such as the shell.
        for word in set(words) - ({words[0]} if os.path.isabs(words[0]) else set()):
            each.hear_name(os.path.join(os.fsdecode(folder or ""), word))


class _Asking:
    """Stands in for ``os.stat`` or the like. It equals that, for the sake of ``os.supports_fd``."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__, self.__name__ = function, function.__name__

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (os, self.__name__)

    def __call__(self, path: Any, *arguments: Any, **named: Any) -> Any:
        with suppress(OSError, TypeError, ValueError):
            frame = sys._getframe(1)
            if named.get("dir_fd") is None and (hearers := _hearers()) and is_for_the_user(frame):
                callers = [each.f_code for each in (frame, frame.f_back) if each]
                is_of_kind = self.__name__ == "access" or any(
                    _ASKING_THE_KIND.fullmatch(code.co_name) and is_installed(code.co_filename)
                    for code in callers
                )
                for each in hearers:
                    each.hear_question(os.fsdecode(path), "kind" if is_of_kind else "status")
        return self.__wrapped__(path, *arguments, **named)


def _get_variable(self: Any, name: Any, get: Any = os._Environ.__getitem__) -> Any:
    """Take note of a variable that a library reads. The user's own reads show in the code."""
    frame, is_copy = sys._getframe(1), False
    while frame.f_back and frame.f_globals.get("__name__") in _PLUMBING:
        is_copy |= frame.f_code.co_name in ("__iter__", "copy")
        frame = frame.f_back
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_library = package not in sys.stdlib_module_names and is_installed(frame.f_code.co_filename)
    if is_library and not is_copy and isinstance(name, str) and is_for_the_user(frame):
        for each in _hearers():
            each.hear_variable(name)
    return get(self, name)


def _stop_listening() -> None:
    _listeners.clear()
    _wrappers.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_stop_listening)
