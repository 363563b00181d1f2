"""The encoding of text that a callback opens without naming one, which must be the script's.

The locale travels, and that is often enough. But a process cannot enter or leave UTF-8 mode, and a
worker may lack the script's locale, as Linux lacks those of Windows. On such a worker, the
functions that choose a default have stand-ins while tasks run.
"""

from __future__ import annotations

import _io
import builtins
import io
import locale
import sys
from abc import ABCMeta
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from daskmr.serialize.settings.threads import is_the_workers_own, replaced

#: What ``encoding=None`` and ``encoding="locale"`` stand for.
Encodings = dict[str | None, str]

_own_open, _OwnWrapper, _own_text_encoding = io.open, io.TextIOWrapper, io.text_encoding
_own_getencoding = locale.getencoding
#: The script's, while they differ from the worker's. A library that is imported meanwhile may keep
#: a stand-in for good, so each looks here when it is called.
_scripts: Encodings = {}


def here() -> Encodings:
    """Return the encodings that the user's code gets in this thread."""
    of_locale = locale.getencoding().lower()
    own: Encodings = {None: "utf-8" if sys.flags.utf8_mode else of_locale, "locale": of_locale}
    return own if is_the_workers_own() else own | _scripts


def _chosen(encoding: str | None) -> str | None:
    return encoding if is_the_workers_own() else _scripts.get(encoding, encoding)


def _text_encoding(encoding: str | None, stacklevel: int = 2) -> str:
    return _own_text_encoding(_chosen(encoding), stacklevel + 1)


def _locale_encoding() -> str:
    return _own_getencoding() if is_the_workers_own() or not _scripts else _scripts["locale"]


def _preferred_encoding(do_setlocale: bool = True) -> str:
    return here()[None]


class _Open:
    """Stands in for ``open``. Like that, and unlike a function, it never becomes a method."""

    __name__ = "open"

    def __call__(
        self,
        file: Any,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        *arguments: Any,
        **named: Any,
    ) -> Any:
        encoding = encoding if "b" in mode else _chosen(encoding)
        return _own_open(file, mode, buffering, encoding, *arguments, **named)


class _Wrapper(io.TextIOWrapper, metaclass=ABCMeta):
    """Stands in for ``io.TextIOWrapper``, whose objects all count as its own."""

    def __init__(self, buffer: Any, encoding: str | None = None, *rest: Any, **named: Any) -> None:
        super().__init__(buffer, _chosen(encoding), *rest, **named)

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return issubclass(other, _OwnWrapper) if cls is _Wrapper else NotImplemented


# `_io` is where a worker finds the names that a pickled callback has captured.
_STAND_INS = (
    ("open", _Open(), (builtins, io, _io)),
    ("TextIOWrapper", _Wrapper, (io, _io)),
    ("text_encoding", _text_encoding, (io,)),
    ("getpreferredencoding", _preferred_encoding, (locale,)),
    ("getencoding", _locale_encoding, (locale,)),
)


@contextmanager
def defaulting_to(encodings: Encodings) -> Iterator[None]:
    """On a worker that has the script's locale if it can: give tasks the script's ``encodings``."""
    with ExitStack() as stack:
        if encodings != here():
            import subprocess

            # This is where `text=True` gets its encoding. A test pins the name.
            stack.enter_context(replaced(subprocess, "_text_encoding", _preferred_encoding))
            _scripts.update(encodings)
            stack.callback(_scripts.clear)
            for name, stand_in, modules in _STAND_INS:
                for module in modules:
                    stack.enter_context(replaced(module, name, stand_in))
        yield
