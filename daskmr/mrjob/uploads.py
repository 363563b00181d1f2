"""The files that a job asks to have in the working folder of each task."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from daskmr.core.mounts import visible_path
from daskmr.errors import MissingInputError, PlanError
from daskmr.mrjob.util import expand_path, unarchive

Kind = Literal["file", "folder", "archive"]


@dataclass(frozen=True)
class Upload:
    """A file or a folder at ``path`` on the driver, which tasks know by ``name``."""

    kind: Kind
    path: str
    name: str
    #: For workers on other machines: the contents and the mode of each file, by relative path.
    carried: dict[str, tuple[bytes, int]] | None = None

    def files(self) -> list[Path]:
        """Return the file, or those in the folder."""
        if self.kind != "folder":
            return [Path(self.path)]
        walk = os.walk(self.path, followlinks=True)
        return [Path(folder, name) for folder, _, names in walk for name in names]

    def carrying(self) -> Upload:
        """Return an upload that holds its own data."""
        carried = {
            os.path.relpath(file, self.path): (file.read_bytes(), file.stat().st_mode)
            for file in self.files()
        }
        return replace(self, carried=carried)

    def place(self, folder: str) -> None:
        """Put a copy in ``folder``, so that a task that changes it harms no one else."""
        target, source = Path(folder, self.name), visible_path(self.path)
        if self.kind == "archive":
            unarchive(io.BytesIO(self.carried["."][0]) if self.carried else source, target)
        elif self.carried is None:
            (shutil.copytree if self.kind == "folder" else shutil.copy)(source, target)
        else:
            if self.kind == "folder":
                target.mkdir()
            for relative, (data, mode) in self.carried.items():
                (target / relative).parent.mkdir(parents=True, exist_ok=True)
                (target / relative).write_bytes(data)
                (target / relative).chmod(mode)


class Uploads:
    """Collects uploads, and gives each a name of its own."""

    def __init__(self) -> None:
        self._by_name: dict[str, Upload] = {}

    def add(self, kind: Kind, given: str, *, may_rename: bool = False) -> str:
        """Add ``path`` or ``path#name``, and return its name in the working folder."""
        typed, _, chosen = given.rpartition("#") if "#" in given else (given, "", "")
        path = os.path.abspath(expand_path(typed.removeprefix("file://")) or "")
        if not (os.path.isdir if kind == "folder" else os.path.isfile)(path):
            raise MissingInputError(f"no such {kind} to give to the tasks", place=typed)
        name = base = chosen.rstrip("/") or os.path.basename(path)
        if name != os.path.basename(name) or name in (".", ".."):
            raise PlanError(f"the name after # in {given!r} must be a plain file name")
        copies = 0
        while (other := self._by_name.setdefault(name, Upload(kind, path, name))).path != path:
            if chosen or not may_rename:
                raise PlanError(f"{other.path} and {path} are both {name!r}; rename one: path#name")
            copies += 1
            stem, suffix = os.path.splitext(base)
            name = f"{stem}-{copies}{suffix}"
        return name

    def extend(self, kind: Kind, paths: Iterable[str]) -> list[str]:
        """Add several, and return their names."""
        return [self.add(kind, path) for path in paths]

    def collected(self, *, carry: bool) -> tuple[Upload, ...]:
        """Return the uploads, with their data if they must ``carry`` it."""
        return tuple(item.carrying() if carry else item for item in self._by_name.values())
