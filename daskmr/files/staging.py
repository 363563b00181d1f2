"""The hidden folder in which workers write output until the driver publishes it."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from daskmr.files.listing import JOURNAL
from daskmr.files.storage import RemoteStorage, Storage
from daskmr.mounts import visible_path

_PREFIX = ".daskmr-"
_LOCK = "lock"


def unique_name() -> str:
    """Return a name that nobody else has or can guess."""
    return os.urandom(12).hex()


def _locked_here() -> str:
    """Name the file that says a folder was locked on this machine: another may not see the lock."""
    from socket import gethostname

    return f"locked-on-{gethostname()}"


class Staging:
    """A scratch folder inside ``parent``, so that publishing a file is a rename.

    Workers may run as another user. The folder that they write in is therefore open to all, but
    has a secret name, inside a folder that only its owner can list.

    The driver holds a lock in a local folder. The system drops it however the driver ends, so a
    later run can tell an abandoned folder from one in use.
    """

    _lock: Any = None

    def __init__(self, storage: Storage, parent: str) -> None:
        self.storage = storage
        self._parent = parent
        self._outer = f"{parent.rstrip('/')}/{_PREFIX}{unique_name()}"
        self.folder = f"{self._outer}/{unique_name()}"
        self._made: list[str] = []
        #: While the earlier output is set aside here, this is its only copy.
        self.holds_old_output = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def create(self) -> None:
        """In the driver: make the folder, and whichever of its parents are missing."""
        if isinstance(self.storage, RemoteStorage):
            self.storage.make_folder(self.folder)
            self.storage.open(self.new_path(), "wb").close()  # Fail now if writing is refused.
            return
        missing = self._parent
        while not os.path.lexists(missing) and missing not in self._made:
            self._made.append(missing)
            missing = os.path.dirname(missing)
        os.makedirs(self._parent, exist_ok=True)
        self.sweep()
        for path, mode in (self._outer, 0o711), (self.folder, 0o777):
            # Not 0o700: on Windows that denies others access, and published files would keep it.
            os.mkdir(path, mode)
            # A shared folder hands its group down through the set-group bit.
            os.chmod(path, mode | os.stat(path).st_mode & 0o2000)
        self._hold()

    def _hold(self) -> None:
        import locket

        with suppress(OSError, locket.LockError):  # Some mounts have no locks.
            lock = locket.lock_file(f"{self._outer}/{_LOCK}", timeout=0)
            lock.acquire()
            self._lock = lock
            Path(self._outer, _locked_here()).touch()

    def sweep(self) -> None:
        """Delete the folders that this user's killed drivers, on this machine, left beside it."""
        # While there is a journal, such a folder may hold the only copy of the earlier output.
        if isinstance(self.storage, RemoteStorage) or Path(self._parent, JOURNAL).exists():
            return
        import locket

        for folder in Path(self._parent).glob(f"{_PREFIX}*"):
            with suppress(OSError, locket.LockError):
                is_own = os.name == "nt" or folder.lstat().st_uid == os.geteuid()
                if is_own and (folder / _locked_here()).exists():
                    with locket.lock_file(str(folder / _LOCK), timeout=0):
                        pass
                    shutil.rmtree(folder)

    def new_path(self) -> str:
        """Return a path in the folder that no other attempt at any task will use."""
        return f"{self.folder}/{unique_name()}"

    def open_on_worker(self, path: str) -> IO[bytes]:
        """Create a file that the driver can read, whoever it runs as."""
        file = self.storage.open(path, "wb")
        if not isinstance(self.storage, RemoteStorage):
            with suppress(OSError):  # Some mounts have no permissions to change.
                os.chmod(visible_path(path), 0o644)
        return file

    def adopt(self, path: str, replaced: str) -> str:
        """Return the staged file ``path`` as the driver's own, to take the place of ``replaced``.

        It gets the permissions of that file, or else those of any new file.
        """
        if isinstance(self.storage, RemoteStorage):
            return path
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

    def remove(self) -> None:
        """Delete the folder, and the parents that were made for it if they are still empty."""
        if self._lock is not None:
            self._lock.release()  # Windows cannot delete a file that is open.
            self._lock = None
        if self.holds_old_output:
            return
        for _ in range(3):  # A worker that is being stopped may still add a file.
            with suppress(Exception):  # Each store has its own, and none may hide the job's result.
                self.storage.remove(self._outer)
                break
        with suppress(OSError):
            for folder in self._made:
                os.rmdir(folder)
