"""Environment variables and the time zone, for workers on other machines.

The driver's environment describes its machine and holds its secrets, so it does not go to a
cluster. A variable travels only if the script set it and the user's code names it. If that code
reads another variable, and would get a different answer than in the script, the job is refused.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from daskmr.errors import ClusterError
from daskmr.serialize.modules import is_installed

_READERS = frozenset({"environ", "getenv"})
#: The modules through which a read of ``os.environ`` passes.
_PLUMBING = frozenset({"os", "collections.abc", "_collections_abc"})
#: Midday on 15 January and 15 July 2025, to compare both winter and summer time.
_MOMENTS = 1_736_942_400, 1_752_580_800


def _utc_offsets() -> list[int]:
    return [time.localtime(moment).tm_gmtoff for moment in _MOMENTS]


def _time_zone() -> str | None:
    import tzlocal

    with suppress(LookupError):
        return os.environ.get("TZ") or tzlocal.get_localzone_name()
    return None


class Environment(NamedTuple):
    """What a cluster is told of the script's environment."""

    #: The variables that travel. None stands for one that the script has deleted.
    sent: dict[str, str | None]
    #: The names of all of the script's variables, and of those that it has changed itself.
    names: frozenset[str]
    changed: frozenset[str]
    utc_offsets: list[int]

    @classmethod
    def here(cls) -> Environment:
        """In the driver: describe the environment, of which only the time zone travels so far."""
        now = at_start = dict(os.environ)
        with suppress(psutil.AccessDenied):
            at_start = psutil.Process().environ()
        changed = frozenset(name for name in now | at_start if now.get(name) != at_start.get(name))
        # Windows cannot change the time zone of one process, so a worker there keeps its own.
        zone = _time_zone()
        return cls({"TZ": zone} if zone else {}, frozenset(now), changed, _utc_offsets())

    def including(self, code: bytes, words: Set[str]) -> Environment:
        """Add the variables that are named by ``words``, or by a string that ``code`` captures."""
        if _READERS.isdisjoint(words):
            return self
        named = [name for name in self.changed if name in words or _as_pickled(name) in code]
        return self._replace(sent={name: os.environ.get(name) for name in named} | self.sent)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """On a worker that has been given ``sent``: refuse to read what may not be the script's."""
        if _utc_offsets() != self.utc_offsets:
            raise ClusterError(
                f"a worker cannot take on the script's time zone ({self.sent.get('TZ')}). Install "
                'tzdata there, or set os.environ["TZ"] and call time.tzset() before the job runs'
            )
        doubtful = (self.changed | (self.names - os.environ.keys())) - self.sent.keys()
        _Guarded.doubtful, _Guarded.changed = set(doubtful), self.changed
        os.environ.__class__ = _Guarded
        try:
            yield
        finally:
            os.environ.__class__ = _Plain


def _as_pickled(name: str) -> bytes:
    data = os.fsencode(name)
    return b"\x8c" + bytes([min(len(data), 255)]) + data


def _user_is_asking() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and (
        frame.f_globals.get("__name__") in _PLUMBING or "expandvars" in frame.f_code.co_qualname
    ):
        frame = frame.f_back
    return not is_installed(frame.f_code.co_filename)


_Plain = type(os.environ)


class _Guarded(_Plain):  # type: ignore[misc, valid-type]
    """The class of ``os.environ`` during a task. Libraries read the worker's own variables."""

    doubtful: set[str]
    changed: frozenset[str]

    def __getitem__(self, name: str) -> str:
        if name in self.doubtful and _user_is_asking():
            why = (
                "its name is not written out in the callback"
                if name in self.changed
                else "the script inherited it and did not set it"
            )
            raise ClusterError(
                f"a callback reads the environment variable {name}, which was not sent to the "
                f"cluster because {why}. Read it outside the callback, or set it on the workers"
            )
        return super().__getitem__(name)  # type: ignore[no-any-return]

    def __setitem__(self, name: str, value: str) -> None:
        self.doubtful.discard(name)
        super().__setitem__(name, value)

    def __iter__(self) -> Iterator[str]:
        names = list(super().__iter__())
        if _user_is_asking():
            # A copy for a subprocess reads every variable, and should get the worker's own.
            self.doubtful.difference_update(names)
        return iter(names)
