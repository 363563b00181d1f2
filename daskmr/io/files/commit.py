"""Staging output in a hidden folder, and committing it: all of it, or none.

In an output folder, a hidden manifest lists the parts that daskmr wrote, with their sizes. Only
those are replaced. The marker is empty, as Hadoop's is, so that ``cat out/*`` gives the data alone.

A commit first creates a journal, which keeps other commits and daskmr's readers out. It then moves
the old marker and parts aside, moves the new parts in, and moves the new marker in last. A failure
moves everything back. If the process is killed instead, the journal stays, and tells the next run
which parts are daskmr's.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from daskmr.core.mounts import visible_path
from daskmr.errors import OutputError
from daskmr.io.files.storage import JOURNAL, PART, Storage

if TYPE_CHECKING:
    from daskmr.io.files.remote import RemoteStorage

_PREFIX = ".daskmr-"
_LOCK = "lock"
_IN_USE = "in-use"
MARKER = "_SUCCESS"
MANIFEST = ".daskmr.json"

_PATIENCE_SECONDS = 60
_SETTLING_SECONDS = 0.5

#: The bytes in each file, by name. ``None`` stands for any number.
Sizes = dict[str, int | None]


def unique_name() -> str:
    """Return a name that nobody else has or can guess."""
    return os.urandom(12).hex()


def _locked_here() -> str:
    """Name the file that says a folder was locked on this machine: another may not see the lock."""
    from socket import gethostname

    return f"locked-on-{gethostname()}"


def _is_abandoned(lock: Path) -> bool:
    """Tell whether a driver of this user made the file ``lock``, and no longer holds it."""
    import locket

    with suppress(OSError, locket.LockError):
        if os.name == "nt" or lock.lstat().st_uid == os.geteuid():
            with locket.lock_file(str(lock), timeout=0):
                return True
    return False


class Staging(ABC):
    """A scratch folder inside ``parent``, so that publishing a file is a rename.

    The driver holds a lock on a local file. The system drops it however the driver ends, so a
    later run can tell an abandoned folder from one in use.
    """

    _lock: Any = None

    def __init__(self, storage: Storage, parent: str) -> None:
        self.storage = storage
        self._parent = parent.rstrip("/")
        self._id = unique_name()
        self._outer = f"{self._parent}/{_PREFIX}{self._id}"
        self.folder = f"{self._outer}/{unique_name()}"
        #: While the earlier output is set aside here, this is its only copy.
        self.holds_old_output = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    @abstractmethod
    def create(self) -> None:
        """In the driver: make the folder, and whichever of its parents are missing."""

    @abstractmethod
    def open_on_worker(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """Create a file that the driver can read, whoever it runs as."""

    def adopt(self, path: str, replaced: str) -> str:
        """Return the staged file ``path`` as the driver's own, to replace ``replaced``."""
        return path

    @abstractmethod
    def _remove_abandoned(self) -> None:
        """Delete each staging folder in the same parent whose lock nobody holds."""

    @abstractmethod
    def _remove(self) -> None:
        """Delete this folder, and any parents that were made for it and are still empty."""

    def _hold(self, path: str | Path) -> None:
        import locket

        with suppress(OSError, locket.LockError):  # Some mounts have no locks.
            lock = locket.lock_file(str(path), timeout=0)
            lock.acquire()
            self._lock = lock

    def sweep(self) -> None:
        """Delete the folders that this user's killed drivers, on this machine, left beside it."""
        with suppress(Exception):  # A failure to tidy up must not hide the job's result.
            # While there is a journal, such a folder may hold the only copy of the earlier output.
            if not self.storage.entry(f"{self._parent}/{JOURNAL}"):
                self._remove_abandoned()

    def new_path(self) -> str:
        """Return a path in the folder that no other attempt at any task will use."""
        return f"{self.folder}/{unique_name()}"

    def remove(self) -> None:
        """Release the lock, and delete the folder unless the earlier output is still in it."""
        if self._lock is not None:
            self._lock.release()  # Windows cannot delete a file that is open.
            self._lock = None
        for _ in range(0 if self.holds_old_output else 3):
            with suppress(Exception):  # A worker that is being stopped may still add a file.
                self._remove()
                break


class LocalStaging(Staging):
    """A folder on a disk, with the lock in it.

    Workers may run as another user. The folder that they write in is therefore open to all, but
    has a secret name, inside a folder that only its owner can list.
    """

    #: The parent folders that were made for it, innermost first.
    _made: tuple[str, ...] = ()

    def create(self) -> None:
        missing = parent = os.path.dirname(self._outer)
        while not os.path.lexists(missing) and missing not in self._made:
            self._made += (missing,)
            missing = os.path.dirname(missing)
        os.makedirs(parent, exist_ok=True)
        self.sweep()
        for path, mode in (self._outer, 0o711), (self.folder, 0o777):
            # On Windows, mode 0o700 would lock others out, even of the published files.
            os.mkdir(path, mode)
            # A shared folder hands its group down through the set-group bit.
            os.chmod(path, mode | os.stat(path).st_mode & 0o2000)
        self._hold(f"{self._outer}/{_LOCK}")
        if self._lock is not None:
            Path(self._outer, _locked_here()).touch()

    def _remove_abandoned(self) -> None:
        for folder in Path(self._outer).parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if (folder / _locked_here()).exists() and _is_abandoned(folder / _LOCK):
                    shutil.rmtree(folder)

    def open_on_worker(self, path: str) -> IO[bytes]:
        file = self.storage.open(path, "wb")
        with suppress(OSError):  # Some mounts have no permissions to change.
            os.chmod(visible_path(path), 0o644)
        return file

    def adopt(self, path: str, replaced: str) -> str:
        # It gets the permissions of the file that it replaces, or else those of any new file.
        own = self.new_path()
        open(own, "wb").close()
        mode = os.stat(replaced if os.path.exists(replaced) else own).st_mode & 0o777
        if os.stat(own).st_uid == os.stat(path).st_uid:
            os.replace(path, own)
        else:
            shutil.copyfile(path, own)
        with suppress(OSError):
            os.chmod(own, mode)
        return own

    def _remove(self) -> None:
        self.storage.remove(self._outer)
        with suppress(OSError):
            for folder in self._made:
                os.rmdir(folder)


class RemoteStaging(Staging):
    """A folder in a store. Its lock is in the driver's temporary folder, and is named after it."""

    storage: RemoteStorage

    def _lock_path(self, name: str) -> Path:
        parent = zlib.crc32(self.storage.address(self._parent).encode())
        return Path(tempfile.gettempdir(), f"daskmr-staging-{parent:08x}-{name}")

    def create(self) -> None:
        self.sweep()
        self._hold(self._lock_path(self._id))
        self.storage.make_folder(self.folder)
        self.storage.open(f"{self._outer}/{_IN_USE}", "wb").close()  # Fail now if that is refused.

    def _remove_abandoned(self) -> None:
        pattern = self._lock_path("*")
        for lock in filter(_is_abandoned, pattern.parent.glob(pattern.name)):
            self._delete(lock.name.rpartition("-")[2])

    @contextmanager
    def open_on_worker(self, path: str) -> Iterator[IO[bytes]]:
        file: Any = self.storage.open(path, "wb")
        try:
            with file:
                yield file
        except BaseException:
            with suppress(Exception):  # Closing has stored the file, or has left half an upload.
                self.storage.remove(path)
                file.discard()
            raise
        # A task can outlast its job, and a store has no folder whose absence would stop it.
        if not self.storage.entry(f"{self._outer}/{_IN_USE}"):
            self.storage.remove(path)
            raise FileNotFoundError("the job's staging folder has been removed")

    def _remove(self) -> None:
        self._delete(self._id)

    def _delete(self, name: str) -> None:
        outer = f"{self._parent}/{_PREFIX}{name}"
        self.storage.remove(f"{outer}/{_IN_USE}")
        with suppress(OSError):  # The user may lack the permission to abort uploads.
            self.storage.abort_uploads(outer)
        self.storage.remove(outer)
        self._lock_path(name).unlink(missing_ok=True)


class PartFolder:
    """A folder of ``part-…`` files. ``name`` is what messages call it."""

    def __init__(self, name: str, storage: Storage, path: str) -> None:
        self.name = name
        self.storage = storage
        self.path = path
        self._abandoned = self._read(JOURNAL)

    def own_files(self) -> list[str]:
        """Name the files that a commit would replace, marker first. All must be daskmr's own."""
        present = self.storage.children(self.path)
        listed = self._listed(MANIFEST) | self._listed(JOURNAL)
        parts = sorted(name for name in present if name.startswith(PART))
        names = [name for name in (MARKER, *parts, MANIFEST) if name in present]
        for name in names:
            if present[name].is_folder or listed.get(name, -1) not in (None, present[name].size):
                raise OutputError(
                    f"{self.name} holds {name}, which daskmr did not write, or which has changed"
                    " since; move it away or choose another folder"
                )
        return names

    def replace(self, parts: Mapping[str, str], staging: Staging) -> None:
        """Publish staged files, given by their new names, in place of the earlier output."""
        journal = f"{self.path}/{JOURNAL}"
        manifest, marker, draft = (staging.new_path() for _ in range(3))
        sizes = {entry.path: entry.size for entry in self.storage.children(staging.folder).values()}
        self._write(manifest, {**{name: sizes[path] for name, path in parts.items()}, MARKER: 0})
        self.storage.open(marker, "wb").close()
        new = {MANIFEST: manifest, **parts, MARKER: marker}
        arrivals = [
            (staging.adopt(path, f"{self.path}/{name}"), f"{self.path}/{name}")
            for name, path in new.items()
        ]
        self._lock()
        begun: list[tuple[str, str]] = []
        try:
            old = self.own_files()
            self._write(draft, dict.fromkeys([*old, *new]), run=unique_name())
            self.storage.move(draft, journal)
            departures = [(f"{self.path}/{name}", f"{staging.folder}/{name}") for name in old]
            staging.holds_old_output = True
            for move in departures + arrivals:
                begun.append(move)
                self.storage.move(*move)
        except BaseException:
            for source, target in reversed(begun):
                if self.storage.entry(target):
                    self.storage.move(target, source)
            staging.holds_old_output = False
            if self._abandoned is None:
                self.storage.remove(journal)
            raise
        staging.holds_old_output = False
        self.storage.remove(journal)

    def _lock(self) -> None:
        """Create the journal, or take over that of a dead job, or wait for a live one to end."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            journal = self._read(JOURNAL)
            if journal is None:
                self._abandoned = None
                if self._create_journal():
                    return
            elif journal == self._abandoned:  # Unchanged for the whole job: its writer is dead.
                return
            time.sleep(0.05)
        raise OutputError(f"another job is replacing {self.name}, and has not finished")

    def _create_journal(self) -> bool:
        """Tell whether this job, and no other, has now created the journal."""
        path, run = f"{self.path}/{JOURNAL}", unique_name()
        try:
            self._write(path, {}, "xb", run=run)
        except FileExistsError:
            return False
        except Exception:  # Each file system has its own way to say that it lacks this mode.
            if self._read(JOURNAL):
                return False
            # Of two jobs that write at once, the later one wins, and the other then sees that.
            self._write(path, {}, run=run)
            time.sleep(_SETTLING_SECONDS)
            return run.encode() in (self._read(JOURNAL) or b"")
        return True

    def _write(self, path: str, parts: Sizes, mode: str = "wb", **extra: str) -> None:
        content = {"written by": "daskmr", "parts": parts, **extra}
        with self.storage.open(path, mode) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")

    def _read(self, name: str) -> bytes | None:
        try:
            with self.storage.open(f"{self.path}/{name}") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def _listed(self, name: str) -> Sizes:
        """Return the files that the manifest or the journal lists, itself included."""
        with suppress(ValueError, LookupError, TypeError):
            content = json.loads(self._read(name) or b"")
            if content["written by"] == "daskmr":
                return {name: None, **content["parts"]}
        return {}
