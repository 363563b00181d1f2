"""The files of a checkpoint: a private folder, its format version, and its lock.

Everything is in one folder inside the one that the user named, with a subfolder for each stage.
Only files whose names daskmr would have made are ever removed.
"""

from __future__ import annotations

import json
import os
import re
import socket
import stat
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from time import sleep
from typing import Any

import locket

from daskmr.errors import OutputError
from daskmr.io.files.listing import locate
from daskmr.io.files.sealed import DRAFT, Damaged, SealedFolder
from daskmr.io.files.storage import LOCAL, redact
from daskmr.runtime.saving import PAIRS, REJECTS, TASK

FORMAT = 1
#: Its name hides it from a job that reads the folder around it.
INNER = "_daskmr-checkpoint"
#: The file that describes a stage.
STAGE = "stage"
_VERSION, _LOCK = "format.json", "lock"
_STAGE_FOLDER = re.compile(r"[0-9a-f]{12}-stage-\d+-[0-9a-f]{24}")
_OWN_FILE = re.compile(
    rf"({STAGE}|\d+-[0-9a-f]{{24}}(\{TASK}|\{PAIRS}|\{REJECTS}))(\.[0-9a-f]{{12}}\{DRAFT})?"
)
#: A run renews its lock at a URL this often. One that has missed four turns is taken to be dead.
RENEWAL_SECONDS = 2.0


class CheckpointFolder:
    """A checkpoint that this run has to itself, until ``cleanup`` is unwound."""

    def __init__(self, place: str, cleanup: ExitStack) -> None:
        self.name = redact(place)
        try:
            self._storage, outer = locate(place)
        except (ImportError, ValueError) as error:
            raise OutputError(f"cannot use checkpoint={self.name!r}: {error}") from None
        self._top = SealedFolder(self._storage, f"{outer.rstrip('/')}/{INNER}")
        with self._top.reporting("write"):
            if self._storage is LOCAL:
                os.makedirs(outer, 0o700, exist_ok=True)
            self._make(self._top.path)
            self._refuse_if_not_private()
            (self._lock if self._storage is LOCAL else self._lock_at_url)(cleanup)
            self._check_format()

    def __str__(self) -> str:
        return f"folder of checkpoint={self.name!r}"

    def folders(self) -> Sequence[str]:
        """Return the local folders that workers write in, as a ``Sink`` does."""
        return [self._top.path] if self._storage is LOCAL else []

    def _make(self, path: str) -> None:
        if self._storage is LOCAL:
            os.makedirs(path, 0o700, exist_ok=True)
        else:
            self._storage.make_folder(path)  # type: ignore[attr-defined]

    def _refuse_if_not_private(self) -> None:
        """Saved work is unpickled, so whoever could write it could run code as this user."""
        if self._storage is not LOCAL or os.name == "nt":
            return
        status = os.lstat(path := self._top.path)
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise OutputError(
                f"{path} belongs to another user or is open to others, and a checkpoint's files "
                "are unpickled. Choose another folder, or if you trust what is in it, make it "
                "your own and run: chmod 700"
            )
        if status.st_mode & 0o077:
            os.chmod(path, 0o700)

    def _in_use(self) -> OutputError:
        return OutputError(
            f"another run is using the checkpoint {self.name}; wait for it to end, or give this "
            "job a folder of its own"
        )

    def _lock(self, cleanup: ExitStack) -> None:
        """Lock a file on a disk. The system frees it however the driver ends."""
        try:
            cleanup.enter_context(locket.lock_file(f"{self._top.path}/{_LOCK}", timeout=0))
        except locket.LockError:
            raise self._in_use() from None

    def _lock_at_url(self, cleanup: ExitStack) -> None:
        """Write a file that names this run, and renew it for as long as the run lives."""
        import psutil

        here, run, over = socket.gethostname(), os.urandom(12).hex(), threading.Event()

        def holder() -> dict[str, Any]:
            with suppress(Damaged):
                return json.loads(self._top.read(_LOCK)[0])  # type: ignore[no-any-return]
            return {}

        def renew() -> None:
            fields = {"host": here, "process": os.getpid(), "run": run, "time": time.time()}
            self._top.write(_LOCK, json.dumps(fields).encode())

        def keep_renewing() -> None:
            while not over.wait(RENEWAL_SECONDS):
                with suppress(OutputError):  # The tasks report a store that stays down.
                    renew()

        def release() -> None:
            over.set()
            thread.join()
            with suppress(Exception):
                self._storage.remove(f"{self._top.path}/{_LOCK}")

        found = holder()
        if found and (found["host"] != here or psutil.pid_exists(found["process"])):
            for _ in range(8):
                sleep(RENEWAL_SECONDS / 2)
                if holder() not in (found, {}):
                    raise self._in_use()
        renew()
        if holder().get("run") != run:
            raise self._in_use()
        (thread := threading.Thread(target=keep_renewing, name="daskmr lock", daemon=True)).start()
        cleanup.callback(release)

    def _check_format(self) -> None:
        path, found = f"{self._top.path}/{_VERSION}", None
        unreadable = FileNotFoundError, ValueError, LookupError, TypeError
        with suppress(*unreadable), self._storage.open(path) as file:
            found = int(json.loads(file.read())["format"])
        if found is None:
            with self._storage.open(path, "wb") as file:
                file.write(json.dumps({"written by": "daskmr", "format": FORMAT}).encode() + b"\n")
        elif found != FORMAT:
            raise OutputError(
                f"the checkpoint {self.name} has format {found}, and this version of daskmr reads "
                f"format {FORMAT}; use the version that wrote it, or another folder"
            )

    def stage_names(self, prefix: str) -> list[str]:
        """Name the folders of saved stages that start with ``prefix``."""
        names = self._names(self._top)
        return [name for name in names if name.startswith(prefix) and _STAGE_FOLDER.fullmatch(name)]

    def stage(self, name: str) -> SealedFolder:
        """Return the folder of a stage, which need not exist."""
        return SealedFolder(self._storage, f"{self._top.path}/{name}")

    def description(self, name: str) -> dict[str, Any] | None:
        """Return what ``describe`` was given, unless that is missing or damaged."""
        with suppress(Damaged):
            return json.loads(self.stage(name).read(STAGE)[0])  # type: ignore[no-any-return]
        return None

    def describe(self, name: str, description: dict[str, Any]) -> None:
        """Make the folder of a stage, with no saved task in it."""
        self.clear(name)
        with self._top.reporting("write"):
            self._make(self.stage(name).path)
        self.describe_again(name, description)

    def describe_again(self, name: str, description: dict[str, Any]) -> None:
        """Change the description of a stage, and keep its saved tasks."""
        self.stage(name).write(STAGE, json.dumps(description).encode())

    def own_files(self, name: str) -> list[str]:
        """Name the files that daskmr has written in the folder of a stage."""
        return list(filter(_OWN_FILE.fullmatch, self._names(self.stage(name))))

    def clear(self, name: str, is_wanted: Callable[[str], bool] | None = None) -> None:
        """Remove daskmr's files from the folder of a stage, but for those that are wanted."""
        path = self.stage(name).path
        with self._top.reporting("write"):
            for file in self.own_files(name):
                if not (is_wanted and is_wanted(file)):
                    self._storage.remove(f"{path}/{file}")
            if not is_wanted and self._storage is LOCAL:
                with suppress(OSError):
                    os.rmdir(path)

    def _names(self, folder: SealedFolder) -> list[str]:
        with folder.reporting("read"):
            return sorted(self._storage.children(folder.path))
