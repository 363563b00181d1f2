"""One interface to the local disk and to whatever fsspec can reach.

The local disk does not go through fsspec: importing it would delay every worker's start.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import stat
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from io import FileIO
from operator import attrgetter
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias

from daskmr.core.mounts import visible_path
from daskmr.errors import redact as redact
from daskmr.io.files.bundles import FEWEST_FILES, MOST_FILES, Bundle
from daskmr.io.files.fingerprints import Fingerprint
from daskmr.io.files.pinning import FileChanged, PinnedFile, Version

if TYPE_CHECKING:
    from daskmr.io.files.input_file import InputFile, Piece
    from daskmr.io.files.members import Member

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None
#: What a file is compared with when it is read.
Pin: TypeAlias = "Fingerprint | Version | Member | None"

#: Present in an output folder only while its parts are being replaced.
JOURNAL = "_COMMITTING"
#: How the name of each file in an output folder starts.
PART = "part-"
#: The file in which an output folder lists its parts.
MANIFEST = ".daskmr.json"

# How Hadoop, Flink, gsutil, WinSCP and Chrome end the name of a file that they are still writing.
_UNFINISHED = "._COPYING_", ".inprogress", ".gstmp", ".filepart", ".crdownload"
# Folder markers of EMR, and what Windows keeps beside a user's files.
_NOT_DATA = "_$folder$", "Thumbs.db", "desktop.ini"
_HIDDEN_ENDS = _UNFINISHED + _NOT_DATA


class Entry(NamedTuple):
    """A file or a folder. ``size`` is ``None`` where it cannot be read by byte range."""

    path: str
    size: int | None
    is_folder: bool = False
    #: What the listing alone tells of the file.
    version: Fingerprint | Version | None = None
    #: Whether ``walk`` found it under a name that listings leave out.
    is_hidden: bool = False
    #: For an archive, the path or the pattern within it that was asked for.
    inside: str = ""
    #: The files that it stands for, if it was listed in a bundle.
    bundle: Bundle | None = None

    @property
    def file_count(self) -> int:
        """How many files it stands for."""
        return len(self.bundle.names) if self.bundle else 1


def is_hidden(name: str) -> bool:
    """Tell whether a listing leaves ``name`` out, as it does ``.git`` and ``_SUCCESS``."""
    if name.startswith("_") and "=" not in name:  # A name such as _day=1 is a table's partition.
        return True
    # Office keeps ~$sales.csv beside a file that it has open.
    return name.startswith((".", "~$")) or name.endswith(_HIDDEN_ENDS)


def without_query(path: str) -> str:
    """Return a path as it is, or a URL up to its question mark."""
    return path.partition("?")[0] if "://" in path else path


def base_name(path: str) -> str:
    """Return the last part of a path, or of a URL without its query."""
    return without_query(path).rpartition("/")[2].rpartition(os.sep)[2]


class Readable(ABC):
    """What holds input files: a file system, or an archive."""

    #: Whether several tasks may each read a part of one of its files.
    can_cut = True
    #: Whether its files pass by in one stream, so that it is slow to open one again.
    is_streamed = False
    #: Whether its one file in a listing stands for others, which only ``pieces`` finds.
    is_unlisted = False

    @abstractmethod
    def open_pinned(
        self, path: str, size: int | None, pin: Pin
    ) -> AbstractContextManager[PinnedFile]:
        """Open a file as it was pinned. If it proves to differ, raise ``FileChanged``."""

    @abstractmethod
    def first_bytes(self, file: InputFile, count: int) -> bytes:
        """Return the start of a file."""

    @abstractmethod
    def address(self, path: str) -> str:
        """Return the absolute path or the URL: of the file, or of the archive that holds it."""

    def at_once(self, file: InputFile) -> bytes | None:
        """Return all of a small file, if there is a quick way and it is surely just as pinned."""
        return None

    def pieces(self, listed: Iterator[Piece]) -> Generator[Piece, None, None]:
        """On a worker: give some of its pieces in the form in which they are read, one by one."""
        yield from listed

    def for_short_reads(self) -> Readable:
        """Return the same files, for a reader that jumps about in them."""
        return self


class Storage(Readable):
    """A file system. Its paths are absolute, and ``/`` joins their parts."""

    @abstractmethod
    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        """Open a file, on the driver or on a worker. No folder is made for it."""

    @abstractmethod
    def pin(self, entry: Entry, small_bytes: int, is_live: bool) -> tuple[int | None, Pin]:
        """In the driver: return a file's size and its pin. See ``Fingerprint.of``."""

    def first_bytes(self, file: InputFile, count: int) -> bytes:
        with self.open(file.path) as stream:
            return stream.read(count)

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """Describe ``path``, if it exists."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[Entry]:
        """Yield the files at any depth below ``folder``, but none inside a hidden folder."""

    def walk_in_bundles(self, folder: str) -> Iterator[Entry]:
        """Do what ``walk`` does, but let one entry stand for many files where that is quicker."""
        return self.walk(folder)

    @abstractmethod
    def glob(self, pattern: str) -> Iterator[Entry]:
        """Yield the files and folders that match."""

    def glob_in_bundles(self, folder: str, pattern: str) -> Iterator[Entry]:
        """Do what ``glob`` does below ``folder``, with bundles as in ``walk_in_bundles``."""
        return self.glob(f"{glob.escape(folder).rstrip('/')}/{pattern}")

    @abstractmethod
    def folders_among(self, paths: Sequence[str], root: str) -> Iterator[str]:
        """Yield those of ``paths`` that are folders. Most of them lie below ``root``."""

    @abstractmethod
    def children(self, folder: str) -> dict[str, Entry]:
        """Return what is directly in ``folder``, by name. A missing folder is empty."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Rename a file, replacing ``target`` in one step."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file, or a folder with all that is in it, if it exists."""


class LocalStorage(Storage):
    """The disks of this machine."""

    def __reduce__(self) -> str:
        return "LOCAL"

    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        return open(visible_path(path), mode)

    def pin(self, entry: Entry, small_bytes: int, is_live: bool) -> tuple[int | None, Pin]:
        assert isinstance(entry.version, Fingerprint)
        if (pin := Fingerprint.of(entry.path, small_bytes, is_live)) is None:
            return None, None
        # Some file systems give an open file another number than they give its path.
        if pin.inode != entry.version.inode != os.stat(entry.path).st_ino:
            raise FileChanged("another file has taken its place")
        return pin.size, pin

    def open_pinned(self, path: str, size: int | None, pin: Pin) -> PinnedFile:
        # With a buffer, a check could see bytes that are no longer in the file.
        file = FileIO(visible_path(path))
        return PinnedFile(file, size, pin if isinstance(pin, Fingerprint) else None)

    def at_once(self, file: InputFile) -> bytes | None:
        pin = file.pin
        return pin.content(visible_path(file.path)) if isinstance(pin, Fingerprint) else None

    def _describe(self, path: str) -> Entry:
        status = os.stat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return Entry(path, size, stat.S_ISDIR(status.st_mode), Fingerprint.of_status(status))

    def entry(self, path: str) -> Entry | None:
        try:
            return self._describe(path)
        except PermissionError:
            raise
        except OSError:  # Windows calls a name with a * in it invalid, not missing.
            return None

    def _tree(self, top: str) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        """Yield each folder from ``top`` down that is not hidden, with what is in it.

        Links are followed last, and never to a folder that has been seen or is above ``top``.
        """
        real_top = os.path.join(os.path.realpath(top), "")
        waiting, seen = deque([top]), set[str]()
        while waiting:
            folder = waiting.popleft()
            real = os.path.join(os.path.realpath(folder), "")
            if seen and (real in seen or real_top.startswith(real)):
                continue
            seen.add(real)
            with os.scandir(folder) as listing:
                children = list(listing)
            yield folder, children
            for child in sorted(filter(os.DirEntry.is_dir, children), key=os.fspath):
                if not is_hidden(child.name):
                    (waiting.append if child.is_symlink() else waiting.appendleft)(child.path)

    def walk(self, folder: str) -> Iterator[Entry]:
        for _, children in self._tree(folder):
            yield from self._files_among(children)

    def walk_in_bundles(self, folder: str) -> Iterator[Entry]:
        folders = [children for _, children in self._tree(folder)]
        # A listing has to compare each link with each file.
        has_links = any(any(map(os.DirEntry.is_symlink, children)) for children in folders)
        for children in folders:
            yield from self._files_among(children) if has_links else self._bundles_among(children)

    def glob_in_bundles(self, folder: str, pattern: str) -> Iterator[Entry]:
        is_name = not re.search(r"[/\\]|\*\*", pattern)
        if is_name and (names := set(glob.iglob(pattern, root_dir=folder))):
            with os.scandir(folder) as listing:
                matches = [child for child in listing if child.name in names]
            # What a listing does about links, folders and unfinished output takes each file's name.
            are_files = all(child.is_file(follow_symlinks=False) for child in matches)
            if are_files and not os.path.lexists(os.path.join(folder, JOURNAL)):
                return self._bundles_among(matches)
        return super().glob_in_bundles(folder, pattern)

    def _bundles_among(self, children: list[os.DirEntry[str]]) -> Iterator[Entry]:
        children.sort(key=attrgetter("name"))
        for start in range(0, len(children), MOST_FILES):
            some = children[start : start + MOST_FILES]
            if _are_plain_files(some) and (bundle := Bundle.of(some)):
                name, pin = bundle.largest()
                yield Entry(
                    some[bundle.names.index(name)].path, pin.size, False, pin, bundle=bundle
                )
            else:
                yield from self._files_among(some)

    def _files_among(self, children: Sequence[os.DirEntry[str]]) -> Iterator[Entry]:
        for child in children:
            # A broken link is data that is missing, so it raises unless it is hidden.
            if not (hidden := is_hidden(child.name)) or os.path.isfile(child):
                status = os.stat(child.path)
                if stat.S_ISREG(status.st_mode):
                    pin = Fingerprint.of_status(status)
                    yield tuple.__new__(Entry, (child.path, pin.size, False, pin, hidden, "", None))

    def glob(self, pattern: str) -> Iterator[Entry]:
        # The ``**`` of the standard library follows links in circles.
        head, *tail = re.split(r"(?<=[/\\])\*\*(?:[/\\]+|$)", pattern, maxsplit=1)
        for path in glob.iglob(head):
            if not tail or not tail[0]:
                yield self._describe(path)  # A broken link raises, as it does in a folder.
                continue
            for folder, _ in self._tree(path):
                yield from self.glob(os.path.join(glob.escape(folder), tail[0]))

    def folders_among(self, paths: Sequence[str], root: str) -> Iterator[str]:
        return filter(os.path.isdir, paths)

    def children(self, folder: str) -> dict[str, Entry]:
        names = os.listdir(folder) if os.path.isdir(folder) else []
        paths = {name: f"{folder}/{name}" for name in names}
        return {name: self.entry(path) or Entry(path, None) for name, path in paths.items()}

    def move(self, source: str, target: str) -> None:
        os.replace(source, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.remove(path)

    def address(self, path: str) -> str:
        return path


LOCAL = LocalStorage()


def _are_plain_files(children: Sequence[os.DirEntry[str]]) -> bool:
    """Tell whether there are enough for a bundle, and none is a folder or is hidden."""
    are_files = len(children) >= FEWEST_FILES and all(map(os.DirEntry.is_file, children))
    return are_files and not any(map(is_hidden, map(attrgetter("name"), children)))


def describe_error(error: BaseException) -> str:
    """Put a failure of the system or of a library in words, without the path."""
    return redact(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def safe_cause(error: BaseException) -> BaseException | None:
    """Return ``error`` to raise from, unless its traceback would show the secret in a URL."""
    from traceback import format_exception

    text = "".join(format_exception(error))
    return error if redact(text) == text else None
