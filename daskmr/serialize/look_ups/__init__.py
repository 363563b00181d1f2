"""Look-ups: the files that callbacks read by name, on which saved or loaded work rests too.

While a task with a checkpoint runs, or ``per_worker`` loads, ``hearing`` tells which files the
user's code opens or asks about, and which folders it lists. Each gets one of the ``stamps`` just
before it is first read. A library that opens files in C is not heard, so what the job's strings and
records name is stamped as well, unless the job is seen to write there. The work is used again only
where the stamps still hold.

A task may use what an earlier one loaded into a cache. So it is saved with all the stamps that its
process has taken in this run, and each run begins with empty caches. To keep that
small when each record has a file, the files after the first thousand are stamped by their folder,
those after the next thousand stamps by the folder above that, and so on.

What counts depends on what the user's code does:

- It opens a file, or tries to: the file's bytes, or its absence. After 16 MB in a worker, and for
  the paths in records or on a program's command line, the size, times and inode stand for the
  bytes.
- It lists a folder: the names in it.
- It calls ``os.stat`` or the like, connects to SQLite, or opens a file to read and write: the
  answer or the file, unless that changes during the task.
- It has a string that names a folder: all the files there but the script's log. The user's home and
  the system's folders, such as ``/tmp``, do not count.
- It appends to a log, or reads a file that it has made: nothing.
"""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any, NamedTuple

from daskmr.core.records import Pair
from daskmr.serialize.look_ups.hearing import is_for_the_user, listening
from daskmr.serialize.look_ups.stamps import Stamp, Stamps, Way, hash_of, value_of

#: How many stamps are taken before they get coarser.
MANY = 1000
#: A process compares files by their bytes until it has read so many, and then by their status.
_HASHED_BYTES = 16 * 2**20
_RUNS_KEPT = 16
_NOUNS = {"names": "folder", "tree": "folder", "variable": "environment variable"}

_NOT_DATA = ("/proc/", "/sys/", os.path.join(tempfile.gettempdir(), "daskmr-"))
#: A string such as "/home" is more often part of a URL than a look-up, and these always change.
_OF_THE_SYSTEM = re.compile("/(bin|dev|etc|home|lib|run|tmp|usr|var|Users)|/(proc|sys)(/.*)?")
#: A renewed secret, or another terminal or machine, is no reason to do paid work again.
NOT_OF_THE_ANSWER = re.compile(
    "(KEY|TOKEN|SECRET|PASS|PASSWD|PASSWORD|PWD|CREDENTIALS?|THREADS)(_|$)|^(PYTEST|SLURM|SSH)_"
    "|^(_|COLUMNS|DISPLAY|HOSTNAME|LINES|TERM|TMPDIR)$",
    re.IGNORECASE,
)
#: So many records of a batch are looked at, to see whether its records name files.
_SAMPLE = 16
#: A longer string is not taken for a path, nor are those of a longer collection.
_LONGEST = 1000


class Scope(NamedTuple):
    """What the driver tells tasks about their look-ups."""

    #: Differs from run to run.
    run: str
    #: The script's working folder.
    home: str
    #: The job's strings that may name files or folders.
    named: tuple[str, ...]
    #: The full paths of its outputs, and of what earlier runs were seen to write.
    outputs: frozenset[str]
    #: The tokens of its ``per_worker`` values, which each process loads anew for the run.
    per_worker: frozenset[str] = frozenset()


def strings_in(item: Any, depth: int = 4) -> Iterator[str]:
    """Yield the strings and paths in a value, or in some bytecode, that may name files."""
    kind = type(item)
    if kind is str or issubclass(kind, PurePath):
        if len(text := str(item)) < _LONGEST:
            yield text
    elif kind is CodeType:
        for constant in item.co_consts:
            yield from strings_in(constant)
    elif depth and kind in (tuple, list, set, frozenset, dict) and len(item) <= _LONGEST:
        for each in item.values() if kind is dict else item:
            yield from strings_in(each, depth - 1)


def paths_among(strings: Collection[str], outputs: Collection[str]) -> tuple[str, ...]:
    """Return those of a job's strings that may name its look-ups, alone or two together."""
    names = sorted(each for each in strings if re.search(r"\w", each) and each.isprintable())
    names = [os.path.expanduser(name) for name in names]
    # A full path with an extension may be that of a file which only the workers have.
    found = [n for n in names if os.path.exists(n) or (os.path.isabs(n) and os.path.splitext(n)[1])]
    for folder in {os.path.dirname(each) if each.endswith(".py") else each for each in found}:
        with suppress(OSError):
            inside = set(os.listdir(folder))
            joined = (os.path.join(folder, n) for n in names if n.partition("/")[0] in inside)
            found += filter(os.path.exists, joined)

    busy = [*outputs, tempfile.gettempdir(), os.path.expanduser("~")]

    def is_look_up(path: str) -> bool:
        full = Path(os.path.abspath(path))
        is_shared = any(Path(each).is_relative_to(full) for each in busy)
        return not (is_shared or path.endswith(".py") or _OF_THE_SYSTEM.fullmatch(str(full)))

    found = list(filter(is_look_up, dict.fromkeys(found)))
    rest = (os.path.dirname(path) or path for path in found[MANY // 2 :])
    return tuple(dict.fromkeys([*found[: MANY // 2], *filter(is_look_up, rest)]))


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


class LookUps:
    """Those of one run in this process."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._bytes_left = scope, _HASHED_BYTES
        self._to_unload = scope.per_worker
        self._stamps: Stamps = {}
        #: Those of paths that were only asked about or named. If one changes under a task, as a
        #: file does that is made because it was missing, it is output.
        self._questions: Stamps = {}
        #: The environment as it was before any callback could change it.
        self._environment: dict[str, str] = {}
        self._variables: Stamps = {}
        self._trees: set[str] = set()
        #: The files that were written most lately, and whether the job made all that is in each.
        self._written: dict[str, bool] = {}
        #: The full paths that the job names, and those of them that it writes to, or below.
        self._named: set[str] = set()
        self._outputs: set[str] = set()
        #: Databases, and files opened to read and write. One that changes under a task is output.
        self._updatable: set[str] = set()
        #: What paths are like now, so that each is looked at once for all of a stage's tasks.
        self._present: dict[object, object] = {}
        self._lock = threading.RLock()

    @staticmethod
    def of(scope: Scope) -> LookUps:
        """Return those of the run of ``scope``."""
        with _changing:
            _runs[scope.run] = found = _runs.pop(scope.run, None) or LookUps(scope)
            if len(_runs) > _RUNS_KEPT:
                del _runs[next(iter(_runs))]
        if found._scope != scope:
            found._scope, found._present = scope, {}
        return found

    def _full(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._scope.home, path))

    def _spellings(self, given: str) -> tuple[str, str]:
        """Return a path as it is stamped, and in full."""
        full = os.path.abspath(given)
        return given if self._full(given) == full else full, full

    def first_change(self, stamps: Stamps) -> str | None:
        """Name something that is no longer as its stamp says."""
        for (path, _), stamp in stamps.items():
            full = path if stamp.way == "variable" else self._full(path)
            key = full, stamp.way, stamp.left_out
            if not (stamp.is_guess and full in self._scope.outputs):
                if key not in self._present:
                    self._present[key] = value_of(*key)
                if self._present[key] != stamp.value:
                    return f"the {_NOUNS.get(stamp.way, 'file')} {path}"
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take note of what is read during the block, in any thread."""
        with self._lock:
            self._environment = self._environment or dict(os.environ)
            if self._to_unload:
                from daskmr.serialize import per_worker

                per_worker.unload(self._to_unload)
                self._to_unload = frozenset()
            for path in self._scope.named:
                if (full := self._full(path)) not in self._named:
                    self._named.add(full)
                    if any(f"{each}{os.sep}".startswith(full + os.sep) for each in self._written):
                        self._outputs.add(full)
                    elif (path, False) not in self._stamps:
                        self._stamp(path, "tree" if os.path.isdir(full) else None, True)
        with listening(self):
            yield

    def so_far(self) -> tuple[Stamps, frozenset[str]]:
        """Return the stamps to save with a task, and the named paths that are for output."""
        with self._lock:
            for (path, is_listed), stamp in list(self._stamps.items()):
                full = self._full(path)
                if stamp.value is not None and not os.path.lexists(full):
                    del self._stamps[path, is_listed]  # It was a temporary file.
                elif full in self._updatable and value_of(full, stamp.way) != stamp.value:
                    database = full.removesuffix("-wal")  # The job writes to it.
                    self._outputs.update(_upwards(database), [f"{database}-wal"])
            stamps = {
                key: stamp
                for key, stamp in self._stamps.items()
                if (full := self._full(key[0])) not in self._outputs
                or not (stamp.is_guess or full in self._updatable)
            }
            self._questions = {
                key: stamp
                for key, stamp in self._questions.items()
                if value_of(self._full(key[0]), stamp.way) == stamp.value
            }
            stamps |= self._questions | self._variables
            return stamps, frozenset(self._outputs & self._named)

    def _stamp(self, path: str, way: Way | None, is_guess: bool = False) -> None:
        full, left_out = self._full(path), frozenset[str]()
        if way is None:
            way = "bytes"
            with suppress(OSError, ValueError):
                if (size := os.path.getsize(full)) > self._bytes_left:
                    way = "status"
                else:
                    self._bytes_left -= size
        elif way != "names":
            written = self._scope.outputs.union(self._written)
            left_out = frozenset(each for each in written if each.startswith(full))
        value = value_of(full, way, left_out)
        self._stamps.setdefault((path, way == "names"), Stamp(way, value, is_guess, left_out))

    def hear(self, event: str, given: str, flags: int, frame: FrameType) -> None:
        """Take note of an audit event about the path ``given``, which ``frame`` has raised."""
        path, full = self._spellings(given)
        is_listing, is_made = event.startswith("os."), bool(flags & (os.O_TRUNC | os.O_EXCL))
        is_write = is_made or bool(flags & os.O_WRONLY)
        known = self._stamps.get((path, is_listing))
        if is_write:
            is_news = full not in self._written
        else:
            is_news = not (self._written.get(full) or (known and not known.is_guess))
        if not is_news or full.startswith(_NOT_DATA) or not is_for_the_user(frame):
            return
        with self._lock:
            if is_write:
                self._written[full] = is_made
                self._outputs |= self._named.intersection(_upwards(full))
                if known and known.value is None:  # It was looked for, and is now being made.
                    self._stamps.pop((path, False), None)
                if len(self._written) > MANY:
                    del self._written[next(iter(self._written))]
            elif event == "sqlite3.connect":
                # To close a file would drop the locks that SQLite has on it in this process.
                for end in "", "-wal":
                    self._updatable.add(full + end)
                    self._note_read(path + end, "status")
            elif is_listing or not os.path.isdir(full):
                if flags & os.O_RDWR and len(self._updatable) < MANY:
                    self._updatable.add(full)
                self._note_read(path, "names" if is_listing else None)

    def hear_question(self, given: str, way: Way) -> None:
        """Take note that a callback asks about the status or the kind of a path."""
        path, full = self._spellings(given)
        if full in self._written or full in self._scope.outputs or full.startswith(_NOT_DATA):
            return None
        way = way if way == "kind" or os.path.isfile(full) else "kind"
        with self._lock:
            if (path, way) in self._questions:
                return None
            if way == "kind" and MANY <= len(self._questions) < 2 * MANY:
                path, way = os.path.dirname(full), "names"
            elif len(self._questions) >= MANY:
                return self._note_read(path, "status")
            if (path, way) not in self._questions:
                self._questions[path, way] = Stamp(way, value_of(self._full(path), way))
        return None

    def hear_name(self, given: str) -> None:
        """Take note of a string that may name a file which is opened unheard."""
        if os.path.isfile(given):
            self.hear_question(given, "status")

    def hear_variable(self, name: str) -> None:
        """Take note that a library reads an environment variable."""
        if (name, "variable") not in self._variables and not NOT_OF_THE_ANSWER.search(name):
            value = hash_of([self._environment.get(name)])
            with self._lock:
                self._variables[name, "variable"] = Stamp("variable", value)

    def following(self, records: Sequence[Any], pairs: Iterable[Pair]) -> Iterable[Pair]:
        """Give the ``pairs`` of a batch, and take note of any files that its ``records`` name."""

        def noted(pair: Pair) -> Pair:
            for name in strings_in(pair[1], 2):
                self.hear_name(name)
            return pair

        sample = records[:: len(records) // _SAMPLE + 1]
        names = (name for record in sample for name in islice(strings_in(record, 3), 4 * _SAMPLE))
        return map(noted, pairs) if any(map(os.path.isfile, names)) else pairs

    def _note_read(self, path: str, way: Way | None) -> None:
        key, above = (path, way == "names"), list(_upwards(self._full(path)))
        if (known := self._stamps.get(key)) and way is None:
            self._stamps[key] = known._replace(is_guess=False)
        elif self._trees.isdisjoint(above):
            if levels := min(len(self._stamps) // MANY, len(above) - 1):
                tree = os.path.normpath(os.path.join(path, *[os.pardir] * levels))
                self._trees.add(above[levels])
                self._stamps.pop((tree, False), None)
                self._stamp(tree, "tree")
            else:
                self._stamps.pop(key, None)
                self._stamp(path, way)


_runs: dict[str, LookUps] = {}
_changing = threading.Lock()
