"""Committing a folder of parts: all of them, or none.

In an output folder, a hidden manifest lists the parts that daskmr wrote, with their sizes. Only
those are replaced. In a partitioned table their names are paths, and the manifest has the types of
the folders' columns too. The marker is empty, as Hadoop's is, so ``cat out/*`` gives only data.

A commit first creates a journal, which keeps other commits and daskmr's readers out. It then moves
the old marker and parts aside, moves the new parts in, and moves the new marker in last. A failure
moves everything back. If the process is killed instead, the journal stays, and tells the next run
which parts are daskmr's.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Mapping
from itertools import accumulate, groupby

from daskmr.errors import OutputError
from daskmr.io.files.commit import Staging, unique_name
from daskmr.io.files.partitions import TYPES, parse_manifest
from daskmr.io.files.storage import JOURNAL, MANIFEST, PART, Entry, Storage

MARKER = "_SUCCESS"

_PATIENCE_SECONDS = 60
_SETTLING_SECONDS = 0.5

#: The bytes in each file, by name. ``None`` stands for any number.
Sizes = dict[str, int | None]


def _folders(root: str, names: Iterable[str]) -> list[str]:
    """Return the folders between ``root`` and the files ``names``, each before its parent."""
    above = (accumulate(name.split("/")[:-1], "{}/{}".format) for name in names)
    return [f"{root}/{path}" for path in sorted(set().union(*above), reverse=True)]


class PartFolder:
    """A folder of ``part-…`` files. ``name`` is what messages call it."""

    def __init__(
        self, name: str, storage: Storage, path: str, is_partitioned: bool = False
    ) -> None:
        self.name = name
        self.storage = storage
        self.path = path
        #: Whether the new parts go in ``name=value`` folders.
        self._is_partitioned = is_partitioned
        self._abandoned = self._read(JOURNAL)

    def own_files(self) -> list[str]:
        """Name the files that a commit would replace, marker first. All must be daskmr's own."""
        listed = self._listed(MANIFEST) | self._listed(JOURNAL)
        present = self.storage.children(self.path) | self._in_folders(listed)
        parts = sorted(name for name in present if name.startswith(PART) or "/" in name)
        names = [name for name in (MARKER, *parts, MANIFEST) if name in present]
        for name in names:
            if present[name].is_folder or listed.get(name, -1) not in (None, present[name].size):
                raise OutputError(
                    f"{self.name} holds {name}, which daskmr did not write, or which has changed"
                    " since; move it away or choose another folder"
                )
        return names

    def _in_folders(self, listed: Sizes) -> dict[str, Entry]:
        """Return the earlier table's files, and any that would seem to be rows of the new one."""
        has_folders = self._is_partitioned or any("/" in name for name in listed)
        if not (has_folders and self.storage.entry(self.path)):
            return {}
        found = {}
        for entry in self.storage.walk(self.path):
            name = entry.path[len(self.path) :].replace(os.sep, "/").lstrip("/")
            folder, slash, _ = name.partition("/")
            is_row = self._is_partitioned and "=" in folder and not entry.is_hidden
            if slash and (is_row or name in listed):
                found[name] = entry
        return found

    def replace(
        self, parts: Mapping[str, str], staging: Staging, types: Mapping[str, str] | None = None
    ) -> None:
        """Publish staged files, given by their new names, in place of the earlier output.

        ``types`` names the type of each column that the parts' folders hold.
        """
        journal = f"{self.path}/{JOURNAL}"
        manifest, marker, draft = (staging.new_path() for _ in range(3))
        sizes = {entry.path: entry.size for entry in self.storage.children(staging.folder).values()}
        listed = {**{name: sizes[path] for name, path in parts.items()}, MARKER: 0}
        self._write(manifest, listed, "wb", **({TYPES: types} if types else {}))
        self.storage.open(marker, "wb").close()
        new = {
            name: staging.adopt(path, f"{self.path}/{name}")
            for name, path in {MANIFEST: manifest, **parts, MARKER: marker}.items()
        }
        self._lock()
        begun: list[tuple[str, str]] = []
        old: list[str] = []

        def move(moves: dict[str, tuple[str, str]]) -> None:
            """Move the parts, with the marker and the manifest in their turn before or after."""
            for _, alike in groupby(moves, lambda name: name if name in (MARKER, MANIFEST) else ""):
                begun.extend(some := [moves[name] for name in alike])
                staging.move_all(some)

        try:
            old = self.own_files()
            self._write(draft, dict.fromkeys([*old, *new]), run=unique_name())
            self.storage.move(draft, journal)
            staging.holds_old_output = True
            staging.make_folders(_folders(staging.folder, old))
            move({name: (f"{self.path}/{name}", f"{staging.folder}/{name}") for name in old})
            # On some disks, a folder that stayed would keep the capitals of its old name.
            staging.remove_folders(_folders(self.path, old))
            staging.make_folders(_folders(self.path, new))
            move({name: (path, f"{self.path}/{name}") for name, path in new.items()})
        except BaseException:
            staging.make_folders(_folders(self.path, old))
            for source, target in reversed(begun):
                if self.storage.entry(target):
                    self.storage.move(target, source)
            staging.remove_folders(_folders(self.path, new))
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

    def _write(self, path: str, parts: Sizes, mode: str = "wb", **extra: object) -> None:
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
        parts = parse_manifest(self._read(name) or b"").get("parts")
        return {name: None, **parts} if isinstance(parts, dict) else {}
