"""The hidden folder in which workers write output until the driver publishes it."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from typing import IO

from daskmr.files.storage import RemoteStorage, Storage
from daskmr.mounts import visible_path


def unique_name() -> str:
    """Return a name that nobody else has or can guess."""
    return os.urandom(12).hex()


class Staging:
    """A scratch folder inside ``parent``, so that publishing a file is a rename.

    Workers may run as another user. The folder that they write in is therefore open to all, but
    has a secret name, inside a folder that only its owner can list.
    """

    def __init__(self, storage: Storage, parent: str) -> None:
        self.storage = storage
        self._parent = parent
        self._outer = f"{parent.rstrip('/')}/.daskmr-{unique_name()}"
        self.folder = f"{self._outer}/{unique_name()}"
        self._made: list[str] = []
        #: While the earlier output is set aside here, this is its only copy.
        self.holds_old_output = False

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
        for path, mode in (self._outer, 0o711), (self.folder, 0o777):
            os.mkdir(path, 0o700)
            # A shared folder hands its group down through the set-group bit.
            os.chmod(path, mode | os.stat(path).st_mode & 0o2000)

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
        if self.holds_old_output:
            return
        for _ in range(3):  # A worker that is being stopped may still add a file.
            with suppress(OSError):
                self.storage.remove(self._outer)
                break
        with suppress(OSError):
            for folder in self._made:
                os.rmdir(folder)
