"""Replacing the parts in an output folder, all or none.

``_SUCCESS`` lists the parts that daskmr wrote, and only those are ever replaced. A commit first
creates a journal, which keeps other commits and daskmr's readers out. It then moves the old marker
and parts aside, moves the new parts in, and moves the new marker in last. A failure moves
everything back. If the process is killed instead, the journal stays, and tells the next run which
parts are daskmr's.
"""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from contextlib import suppress

from daskmr.errors import OutputError
from daskmr.files.listing import JOURNAL
from daskmr.files.staging import Staging, unique_name
from daskmr.files.storage import Storage

MARKER = "_SUCCESS"

_PATIENCE_SECONDS = 60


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
        listed = self._listed(MARKER) | self._listed(JOURNAL)
        names = sorted(name for name in present if name.startswith("part-") or name == MARKER)
        for name in names:
            if name not in listed or present[name].is_folder:
                raise OutputError(
                    f"{self.name} holds {name}, which daskmr did not write and will not replace;"
                    " move it away or choose another folder"
                )
        return names

    def replace(self, parts: Mapping[str, str], staging: Staging) -> None:
        """Publish staged files, given by their new names, in place of the earlier output."""
        journal = f"{self.path}/{JOURNAL}"
        marker = staging.new_path()
        self._write(marker, list(parts))
        arrivals = [
            (staging.adopt(path, f"{self.path}/{name}"), f"{self.path}/{name}")
            for name, path in {**parts, MARKER: marker}.items()
        ]
        self._lock()
        begun: list[tuple[str, str]] = []
        try:
            old = self.own_files()
            self._write(marker, [*old, *parts], run=unique_name())
            self.storage.move(marker, journal)
            for move in [(f"{self.path}/{name}", staging.new_path()) for name in old] + arrivals:
                begun.append(move)
                self.storage.move(*move)
        except BaseException:
            for source, target in reversed(begun):
                if self.storage.entry(target):
                    self.storage.move(target, source)
            if self._abandoned is None:
                self.storage.remove(journal)
            raise
        self.storage.remove(journal)

    def _lock(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            journal = self._read(JOURNAL)
            if journal is None:
                self._abandoned = None
                with suppress(FileExistsError):
                    self._write(f"{self.path}/{JOURNAL}", [], "xb", run=unique_name())
                    return
            elif journal == self._abandoned:  # Unchanged for the whole job: its writer is dead.
                return
            time.sleep(0.05)
        raise OutputError(f"another job is replacing {self.name}, and has not finished")

    def _write(self, path: str, names: list[str], mode: str = "wb", **extra: str) -> None:
        content = {"written by": "daskmr", "parts": names, **extra}
        with self.storage.open(path, mode) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")

    def _read(self, name: str) -> bytes | None:
        try:
            with self.storage.open(f"{self.path}/{name}") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def _listed(self, name: str) -> set[str]:
        with suppress(ValueError, LookupError, TypeError):
            content = json.loads(self._read(name) or b"")
            if content["written by"] == "daskmr":
                return {name, *content["parts"]}
        return set()
