"""Environment variables and the time zone, as a task sees them.

The driver's environment describes its machine and holds its secrets, so it does not go to a
cluster. A variable travels only if the script set it and the user's code names it. If that code
reads another variable, and would get a different answer than in the script, the job is refused.

On any worker, what the user's code does with ``os.environ`` is also noted, since it may be keeping
state there.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, suppress
from typing import ClassVar, NamedTuple

from daskmr.core.context import NeedsOneProcess
from daskmr.errors import ClusterError
from daskmr.serialize.inspection import is_installed
from daskmr.serialize.settings.threads import replaced, this_thread

#: The names by which code reads the environment.
READERS = frozenset({"environ", "getenv"})
#: The modules through which a read of ``os.environ`` passes.
PLUMBING = frozenset({"os", "collections.abc", "_collections_abc"})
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
        import psutil

        now = at_start = dict(os.environ)
        with suppress(psutil.AccessDenied):
            at_start = psutil.Process().environ()
        changed = frozenset(name for name in now | at_start if now.get(name) != at_start.get(name))
        # Windows cannot change the time zone of one process, so a worker there keeps its own.
        zone = _time_zone()
        return cls({"TZ": zone} if zone else {}, frozenset(now), changed, _utc_offsets())

    def including(self, code: bytes, words: Set[str]) -> Environment:
        """Add the variables that are named by ``words``, or by a string that ``code`` captures."""
        if READERS.isdisjoint(words):
            return self
        named = [name for name in self.changed if name in words or _as_pickled(name) in code]
        return self._replace(sent={name: os.environ.get(name) for name in named} | self.sent)

    def refusals(self) -> dict[str, str]:
        """On a worker that has been given ``sent``: say why each doubtful variable was not sent."""
        if _utc_offsets() != self.utc_offsets:
            raise ClusterError(
                f"a worker cannot take on the script's time zone ({self.sent.get('TZ')}). Install "
                'tzdata there, or set os.environ["TZ"] and call time.tzset() before the job runs'
            )
        missing = self.names - os.environ.keys()
        why = dict.fromkeys(missing, "the script inherited it and did not set it")
        why |= dict.fromkeys(self.changed, "its name is not written out in the callback")
        return {name: why[name] for name in why.keys() - self.sent.keys()}


def _as_pickled(name: str) -> bytes:
    """Return the bytes of a short string in a pickle."""
    data = os.fsencode(name)
    return b"\x8c" + bytes([min(len(data), 255)]) + data


def _user_is_asking() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and (
        frame.f_globals.get("__name__") in PLUMBING or "expandvars" in frame.f_code.co_qualname
    ):
        frame = frame.f_back
    return not is_installed(frame.f_code.co_filename)


#: A variable's name, and what the user's code did: "read", "write", or "default" and the value
#: that it gave to ``setdefault``.
Access = tuple[str, ...]


class _Watched(type(os.environ)):  # type: ignore[misc]
    """The class of ``os.environ`` during a task. Libraries read the worker's own variables."""

    refusals: ClassVar[dict[str, str]] = {}
    accesses: ClassVar[set[Access]] = set()

    def __getitem__(self, name: str) -> str:
        if _user_is_asking():
            self._refuse_doubtful(name)
            self._note(name, "read")
        return super().__getitem__(name)  # type: ignore[no-any-return]

    def __setitem__(self, name: str, value: str) -> None:
        self.refusals.pop(name, None)
        if _user_is_asking() and value != self.get(name):
            self._note(name, "write")
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        if _user_is_asking():
            self._note(name, "write")

    def __iter__(self) -> Iterator[str]:
        names = list(super().__iter__())
        # A copy for a subprocess reads every variable, and should get the worker's own.
        for name in names if _user_is_asking() else ():
            self.refusals.pop(name, None)
        return iter(names)

    def setdefault(self, name: str, value: str) -> str:
        if _user_is_asking():
            self._refuse_doubtful(name)
            if name not in self:
                self._note(name, "write")
                self._note(name, "default", value)
            elif value != self[name]:
                self._note(name, "read")
        return super().setdefault(name, value)  # type: ignore[no-any-return]

    def _refuse_doubtful(self, name: str) -> None:
        if why := self.refusals.get(name):
            raise ClusterError(
                f"a callback reads the environment variable {name}, which was not sent to the "
                f"cluster because {why}. Read it outside the callback, or set it on the workers"
            )

    def _note(self, *access: str) -> None:
        # What a module does as it is imported is the same on every worker.
        if not this_thread.importing:
            self.accesses.add(access)


def watched(environment: Environment | None) -> AbstractContextManager[None]:
    """On a worker: note the user's accesses, and refuse to read what may not be the script's."""
    _Watched.refusals = environment.refusals() if environment else {}
    _Watched.accesses = set()
    return replaced(os.environ, "__class__", _Watched)


def accesses() -> set[Access]:
    """Return what the user's code has done with the environment in the tasks that are running."""
    return _Watched.accesses.copy() if type(os.environ) is _Watched else set()


def refuse_state(accesses: Set[Access], script_reads: bool) -> None:
    """End the job if a variable that callbacks write is read, by them or later by the script."""
    defaults = [name for name, how, *_ in accesses if how == "default"]
    for name in sorted(name for name, how, *_ in accesses if how == "write"):
        if script_reads or (name, "read") in accesses or defaults.count(name) > 1:
            raise NeedsOneProcess(f"a callback changes os.environ[{name!r}]")
