"""The hidden folder in which workers write output until the driver publishes it."""

from __future__ import annotations

import os
import shutil
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from daskmr.core.mounts import visible_path
from daskmr.io.files.listing import JOURNAL
from daskmr.io.files.storage import LOCAL, Storage

if TYPE_CHECKING:
    from daskmr.io.files.remote import RemoteStorage

_PREFIX = ".daskmr-"
_LOCK = "lock"
_IN_USE = "in-use"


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
    def _sweep(self) -> None:
        """Do the work of ``sweep``."""

    @abstractmethod
    def _remove(self) -> None:
        """Do the work of ``remove``."""

    def _hold(self, path: str | Path) -> None:
        import locket

        with suppress(OSError, locket.LockError):  # Some mounts have no locks.
            lock = locket.lock_file(str(path), timeout=0)
            lock.acquire()
            self._lock = lock

    def sweep(self) -> None:
        """Delete the folders that this user's killed drivers, on this machine, left beside it."""
        with suppress(Exception):  # Each store has its own, and none may hide the job's result.
            # While there is a journal, such a folder may hold the only copy of the earlier output.
            if not self.storage.entry(f"{self._parent}/{JOURNAL}"):
                self._sweep()

    def new_path(self) -> str:
        """Return a path in the folder that no other attempt at any task will use."""
        return f"{self.folder}/{unique_name()}"

    def remove(self) -> None:
        """Delete the folder, and the parents that were made for it if they are still empty."""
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

    def __init__(self, parent: str) -> None:
        super().__init__(LOCAL, parent)
        self._made: list[str] = []

    def create(self) -> None:
        missing = parent = os.path.dirname(self._outer)
        while not os.path.lexists(missing) and missing not in self._made:
            self._made.append(missing)
            missing = os.path.dirname(missing)
        os.makedirs(parent, exist_ok=True)
        self.sweep()
        for path, mode in (self._outer, 0o711), (self.folder, 0o777):
            # Not 0o700: on Windows that denies others access, and published files would keep it.
            os.mkdir(path, mode)
            # A shared folder hands its group down through the set-group bit.
            os.chmod(path, mode | os.stat(path).st_mode & 0o2000)
        self._hold(f"{self._outer}/{_LOCK}")
        if self._lock is not None:
            Path(self._outer, _locked_here()).touch()

    def _sweep(self) -> None:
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

    def _sweep(self) -> None:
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
        with suppress(OSError):  # That takes a permission of its own.
            self.storage.abort_uploads(outer)
        self.storage.remove(outer)
        self._lock_path(name).unlink(missing_ok=True)


def staging_in(storage: Storage, parent: str) -> Staging:
    """Return a staging folder inside ``parent``, which has not been created yet."""
    return LocalStaging(parent) if storage is LOCAL else RemoteStaging(storage, parent)
