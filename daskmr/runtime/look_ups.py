"""Look-ups: the files that callbacks read by name, on which a saved task's answer rests too.

While a task with a checkpoint runs, Python's audit events tell which files the user's code opens,
and which folders it lists. Each gets a *stamp* just before it is first read. A library that opens
files in C raises no event, so what the job's strings name is stamped as well, unless the job is
seen to write there. A task is saved with the stamps, and is restored only where they still hold.

A task may use what an earlier one loaded into a cache. So it is saved with all the stamps that its
process has taken in this run, and each run begins with empty caches. To keep that
small when each record has a file, the files after the first thousand are stamped by their folder,
those after the next thousand stamps by the folder above that, and so on.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from types import FrameType
from typing import Any, Literal, NamedTuple

from daskmr.serialize.inspection import is_installed

#: How many stamps are taken before they get coarser.
MANY = 1000
#: A process compares files by their bytes until it has read so many, and then by their status.
_HASHED_BYTES = 16 * 2**20
#: A string may name a huge folder by chance, so only this many of its entries count.
_ENTRIES_OF_A_NAMED_FOLDER = 10_000
_RUNS_KEPT = 16

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NOT_DATA = ("/proc/", "/sys/", os.path.join(tempfile.gettempdir(), "daskmr-"))
#: What these modules open is code.
_HOUSEKEEPING = ("importlib._bootstrap", "importlib.metadata", "zipimport", "linecache")

#: A file's bytes or its status, the names in a folder, or the status of all that is below one.
Way = Literal["bytes", "status", "names", "top of tree", "tree"]


class Stamp(NamedTuple):
    """What a file or a folder was like."""

    way: Way
    #: It is None if nothing could be read there.
    value: object
    #: Whether the job only names it, and was not seen to read it.
    is_guess: bool = False
    #: What the job writes below a folder.
    left_out: frozenset[str] = frozenset()


#: By path, and whether that was listed. A path that the job gave as a relative one stays so.
Stamps = dict[tuple[str, bool], Stamp]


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


def _value(path: str, way: Way, left_out: Collection[str] = ()) -> object:
    with suppress(OSError, ValueError):
        if way == "names":
            return _hash(sorted(os.listdir(path)))
        if way in ("tree", "top of tree"):
            most = None if way == "tree" else _ENTRIES_OF_A_NAMED_FOLDER
            return _hash(islice(_below(path, left_out), most))
        status = os.stat(path)
        # SQLite makes an empty log even to read.
        if not stat.S_ISREG(status.st_mode) or (path.endswith("-wal") and not status.st_size):
            return None
        if way == "status":
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return None


def _hash(items: Any) -> bytes:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.digest()


def _below(top: str, left_out: Collection[str]) -> Iterator[tuple[str, object]]:
    """Yield the status of the data below a folder, with the nearest first."""
    folders, met = deque([top]), set[str]()
    while folders:
        if (real := os.path.realpath(folder := folders.popleft())) not in met:
            met.add(real)
            with suppress(OSError):
                for name in sorted(os.listdir(folder)):
                    path = os.path.join(folder, name)
                    if path in left_out or name.endswith((".py", ".ipynb", "__pycache__", ".git")):
                        continue
                    if os.path.isdir(path):
                        folders.append(path)
                    else:
                        yield path[len(top) :], _value(path, "status")


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def _is_for_the_user(frame: FrameType | None) -> bool:
    """Tell whether a frame works for a callback, rather than for daskmr, Dask or an import."""
    is_in_library = False
    while frame:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if module.startswith(_HOUSEKEEPING) or frame.f_code.co_name == "rmtree":
            return False
        if file.startswith(_OURS):
            # A callback may itself be installed, but daskmr's readers use libraries too.
            is_callback = is_in_library and not module.startswith("daskmr.io.")
            return is_callback or module == "daskmr.serialize.per_worker"
        if module.partition(".")[0] not in sys.stdlib_module_names:
            if module == "__main__" or not is_installed(file):
                return True
            is_in_library = True
        frame = frame.f_back
    return False


class LookUps:
    """Those of one run in this process."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._bytes_left = scope, _HASHED_BYTES
        self._to_unload = scope.per_worker
        self._stamps: Stamps = {}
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

    def first_change(self, stamps: Stamps) -> str | None:
        """Name a file or a folder that is no longer as its stamp says."""
        for (path, _), stamp in stamps.items():
            key = full, *_ = self._full(path), stamp.way, stamp.left_out
            if not (stamp.is_guess and full in self._scope.outputs):
                if key not in self._present:
                    self._present[key] = _value(*key)
                if self._present[key] != stamp.value:
                    return f"the {'file' if stamp.way in ('bytes', 'status') else 'folder'} {path}"
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take note of what is read during the block, in any thread."""
        global _is_hooked
        with self._lock:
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
                        self._stamp(path, "top of tree" if os.path.isdir(full) else None, True)
        with _changing:
            if not _is_hooked:
                sys.addaudithook(_hear)
                _is_hooked = True
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def so_far(self) -> tuple[Stamps, frozenset[str]]:
        """Return the stamps to save with a task, and the named paths that are for output."""
        with self._lock:
            for (path, is_listed), stamp in list(self._stamps.items()):
                full = self._full(path)
                if stamp.value is not None and not os.path.lexists(full):
                    del self._stamps[path, is_listed]  # It was a temporary file.
                elif full in self._updatable and _value(full, stamp.way) != stamp.value:
                    database = full.removesuffix("-wal")  # The job writes to it.
                    self._outputs.update(_upwards(database), [f"{database}-wal"])
            stamps = {
                key: stamp
                for key, stamp in self._stamps.items()
                if (full := self._full(key[0])) not in self._outputs
                or not (stamp.is_guess or full in self._updatable)
            }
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
        value = _value(full, way, left_out)
        self._stamps.setdefault((path, way == "names"), Stamp(way, value, is_guess, left_out))

    def hear(self, event: str, given: str, flags: int, frame: FrameType) -> None:
        """Take note of an audit event about the path ``given``, which ``frame`` has raised."""
        full = os.path.abspath(given)
        path = given if self._full(given) == full else full
        is_listing, is_made = event.startswith("os."), bool(flags & (os.O_TRUNC | os.O_EXCL))
        is_write = is_made or bool(flags & os.O_WRONLY)
        known = self._stamps.get((path, is_listing))
        if is_write:
            is_news = full not in self._written
        else:
            is_news = not (self._written.get(full) or (known and not known.is_guess))
        if not is_news or full.startswith(_NOT_DATA) or not _is_for_the_user(frame):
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
#: One for each task that is running.
_watching: list[LookUps] = []
_changing = threading.Lock()
_is_hooked = False


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this for each audit event from now on, since a hook cannot be removed."""
    if event in _EVENTS and _watching and not isinstance(arguments[0], int):
        # A path that makes no sense is for the call itself to report.
        with suppress(OSError, TypeError, ValueError):
            path = os.fsdecode(arguments[0] or os.curdir)
            if event == "sqlite3.connect" and path.startswith("file:"):
                from urllib.parse import urlsplit
                from urllib.request import url2pathname

                path = url2pathname(urlsplit(path).path)
            for each in set(_watching):
                each.hear(event, path, arguments[2] if event == "open" else 0, sys._getframe(1))


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_watching.clear)
