"""Staging output in a hidden folder, from which a rename can publish it."""

from __future__ import annotations

import os
import shutil
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from daskmr.core.mounts import visible_path
from daskmr.io.files.storage import JOURNAL, Storage

if TYPE_CHECKING:
    from daskmr.io.files.remote import RemoteStorage

_PREFIX = ".daskmr-"
_LOCK = "lock"
_IN_USE = "in-use"
#: A store takes two requests to move a file, so this many moves wait for it side by side.
_MOVES_AT_ONCE = 16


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


def _set_mode(path: str, mode: int) -> None:
    with suppress(OSError):  # Some mounts, such as FAT and SMB, have no permissions to change.
        os.chmod(path, mode)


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
    def make_folders(self, paths: Iterable[str]) -> None:
        """Make these folders and their parents, if the file system needs them."""

    def remove_folders(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Remove those of these folders that are empty, in the given order."""

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        """Make the moves in any order. None is still under way when this ends, however it ends."""
        for move in moves:
            self.storage.move(*move)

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
            _set_mode(path, mode | os.stat(path).st_mode & 0o2000)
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
        _set_mode(visible_path(path), 0o644)
        return file

    def adopt(self, path: str, replaced: str) -> str:
        # It gets the permissions of the file that it replaces, or else those of any new file.
        mode = (os.stat(replaced) if os.path.exists(replaced) else self._new_file).st_mode & 0o777
        if os.stat(path).st_uid != self._new_file.st_uid:
            path = shutil.copyfile(path, self.new_path())
        _set_mode(path, mode)
        return path

    @cached_property
    def _new_file(self) -> os.stat_result:
        """The owner and the permissions that the driver's files get here."""
        with open(self.new_path(), "wb") as file:
            return os.fstat(file.fileno())

    def make_folders(self, paths: Iterable[str]) -> None:
        for path in paths:
            os.makedirs(path, exist_ok=True)

    def remove_folders(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(OSError):
                os.rmdir(path)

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

    def make_folders(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.storage.make_folder(path)

    def move_all(self, moves: Sequence[tuple[str, str]]) -> None:
        if len(moves) <= _MOVES_AT_ONCE:
            super().move_all(moves)
            return
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(_MOVES_AT_ONCE)
        try:
            list(threads.map(self.storage.move, *zip(*moves)))
        finally:
            threads.shutdown(cancel_futures=True)

    def _remove(self) -> None:
        self._delete(self._id)

    def _delete(self, name: str) -> None:
        outer = f"{self._parent}/{_PREFIX}{name}"
        self.storage.remove(f"{outer}/{_IN_USE}")
        with suppress(OSError):  # The user may lack the permission to abort uploads.
            self.storage.abort_uploads(outer)
        self.storage.remove(outer)
        self._lock_path(name).unlink(missing_ok=True)
