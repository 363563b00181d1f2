"""Replacing the parts in an output folder, all or none.

A hidden manifest lists the parts that daskmr wrote, with their sizes: only those are replaced. The
marker is empty, as Hadoop's is, so that ``cat out/*`` gives the data alone. A commit first creates
a journal, which keeps other commits and daskmr's readers out. It then moves the old marker and
parts aside, moves the new parts in, and moves the new marker in last. A failure moves everything
back. If the process is killed instead, the journal stays, and tells the next run which parts are
daskmr's.
"""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from contextlib import suppress

from daskmr.errors import OutputError
from daskmr.io.files.listing import JOURNAL, PART
from daskmr.io.files.staging import Staging, unique_name
from daskmr.io.files.storage import Storage

MARKER = "_SUCCESS"
MANIFEST = ".daskmr.json"

_PATIENCE_SECONDS = 60
_SETTLING_SECONDS = 0.5

#: The bytes in each file, by name. ``None`` stands for any number.
Sizes = dict[str, int | None]


class PartFolder:
    """A folder of ``part-…`` files. ``name`` is what messages call it."""

    def __init__(self, name: str, storage: Storage, path: str) -> None:
        self.name = name
        self.storage = storage
        self.path = path
        self._abandoned = self._read(JOURNAL)

    def own_files(self) -> list[str]:
        """Name the files that a commit would replace, marker first. Refuse any of another's."""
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
        with suppress(ValueError, LookupError, TypeError):
            content = json.loads(self._read(name) or b"")
            if content["written by"] == "daskmr":
                return {name: None, **content["parts"]}
        return {}
