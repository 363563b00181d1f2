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
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

from daskmr.mounts import visible_path

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

_READ_AHEAD_BYTES = 8 * 2**20
_SECRET = re.compile(
    r"(://[^/:@\s]*:)[^/\s]+(?=@)"
    r"|(https?://)[^/:@\s]+(?=@)"  # A token in the place of a user's name.
    r"|([?&][\w-]*(?:sig|token|key|secret|credential|passw|pwd|jwt|auth(?!ors?=))[\w-]*=)[^&\s]+",
    re.IGNORECASE,
)
_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::.*://)")


class Entry(NamedTuple):
    """A file or a folder. ``size`` is ``None`` where it cannot be read by byte range."""

    path: str
    size: int | None
    is_folder: bool = False


def is_hidden(name: str) -> bool:
    """Tell whether a listing leaves ``name`` out, as it does ``.git`` and ``_SUCCESS``."""
    return name.startswith((".", "_"))


class Storage(ABC):
    """A file system. Its paths are absolute, and ``/`` joins their parts."""

    @abstractmethod
    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        """Open a file, on the driver or on a worker. No folder is made for it."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """Describe ``path``, if it exists."""

    @abstractmethod
    def walk(self, folder: str) -> Iterator[Entry]:
        """Yield the files at any depth below ``folder``, but none inside a hidden folder."""

    @abstractmethod
    def glob(self, pattern: str) -> Iterator[Entry]:
        """Yield the files and folders that match."""

    @abstractmethod
    def children(self, folder: str) -> dict[str, Entry]:
        """Return what is directly in ``folder``, by name. A missing folder is empty."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Rename a file, replacing ``target`` in one step."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file, or a folder with all that is in it, if it exists."""

    @abstractmethod
    def address(self, path: str) -> str:
        """Return the absolute path or the URL."""


class LocalStorage(Storage):
    """The disks of this machine."""

    def __reduce__(self) -> str:
        return "LOCAL"

    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        return open(visible_path(path), mode)

    def _describe(self, path: str) -> Entry:
        status = os.stat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return Entry(path, size, stat.S_ISDIR(status.st_mode))

    def entry(self, path: str) -> Entry | None:
        try:
            return self._describe(path)
        except PermissionError:
            raise
        except OSError:  # Windows calls a name with a * in it invalid, not missing.
            return None

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in above:  # A link back to a folder that is being walked.
            return
        with os.scandir(folder) as listing:
            children = list(listing)
        for child in children:
            if child.is_file():
                yield Entry(child.path, child.stat().st_size)
            elif is_hidden(child.name):
                continue
            elif child.is_dir():
                yield from self.walk(child.path, (*above, real))
            else:
                child.stat()  # A broken link is data that is missing, so let it raise.

    def glob(self, pattern: str) -> Iterator[Entry]:
        for path in glob.iglob(pattern, recursive=True):
            yield self._describe(path)  # A broken link raises, as it does in a folder.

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


class RemoteStorage(Storage):
    """The fsspec file system of ``url``. Each process makes its own connection."""

    def __init__(self, url: str, options: StorageOptions) -> None:
        self._url = url
        self._options = dict(options or {})
        self._is_web = url.startswith("http")

    def connect(self) -> tuple[Any, str]:
        """Return the file system, which fsspec caches, and the URL's path within it."""
        from fsspec.core import url_to_fs

        system, path = url_to_fs(self._url, **self._options)
        system.invalidate_cache()  # It would hide what workers and other jobs have written since.
        return system, path

    @property
    def _system(self) -> Any:
        return self.connect()[0]

    def _describe(self, info: Mapping[str, Any]) -> Entry:
        # A web server may ignore a request for a range.
        size = None if self._is_web else info.get("size")
        return Entry(info["name"], size, info["type"] == "directory")

    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        # Zero streams the file. The default read-ahead of s3fs is many times a small split.
        block_size = 0 if self._is_web else _READ_AHEAD_BYTES
        file: IO[bytes] = self._system.open(path, mode, block_size if mode == "rb" else None)
        return file

    def entry(self, path: str) -> Entry | None:
        try:
            return self._describe({**self._system.info(path), "name": path})
        except FileNotFoundError as error:
            # fsspec calls a web page missing even if the server is down or refuses the request.
            if self._is_web and error.__cause__ and getattr(error.__cause__, "status", 0) != 404:
                raise error.__cause__ from None
            return None

    def walk(self, folder: str) -> Iterator[Entry]:
        for path, info in self._system.find(folder, detail=True).items():
            *folders, name = path[len(folder) :].lstrip("/").split("/")
            # Consoles mark a folder with an empty object whose name ends in a slash.
            if name and not any(map(is_hidden, folders)):
                yield self._describe(info)

    def glob(self, pattern: str) -> Iterator[Entry]:
        return map(self._describe, self._system.glob(pattern, detail=True).values())

    def children(self, folder: str) -> dict[str, Entry]:
        try:
            entries = map(self._describe, self._system.ls(folder, detail=True))
        except FileNotFoundError:
            return {}
        return {entry.path.rpartition("/")[2]: entry for entry in entries}

    def make_folder(self, path: str) -> None:
        """Make a folder where the file system has them. An object store's bucket must exist."""
        if not self._system.async_impl:
            self._system.makedirs(path, exist_ok=True)

    def move(self, source: str, target: str) -> None:
        # Not ``mv``, which would take brackets in a name for a pattern.
        try:
            self._system.cp_file(source, target)
        except NotImplementedError:  # FTP and SFTP cannot copy, and their ``mv`` is a rename.
            self._system.mv(source, target)
        else:
            self._system.rm_file(source)

    def remove(self, path: str) -> None:
        system = self._system
        with suppress(FileNotFoundError):
            for file in system.find(path) if system.isdir(path) else [path]:
                system.rm_file(file)
            if system.isdir(path):  # An object store's folder has gone with its last file.
                system.rm(path, recursive=True)

    def address(self, path: str) -> str:
        if "::" in self._url:
            return f"{self._url.partition('://')[0]}://{path}::{self._url.partition('::')[2]}"
        return str(self._system.unstrip_protocol(path))


def locate(name: str, options: StorageOptions = None) -> tuple[Storage, str]:
    """Return the storage that a path or URL belongs to, and its absolute path there."""
    if name.startswith("file://"):
        from urllib.request import url2pathname

        name = url2pathname(name.removeprefix("file://"))
    if _URL.match(name):
        storage = RemoteStorage(name, options)
        return storage, storage.connect()[1]
    path = os.path.expanduser(name)
    # ``abspath`` would drop "link/..", which is not where the system goes.
    return LOCAL, os.path.realpath(path) if ".." in path else os.path.abspath(path)


def explain(error: BaseException) -> str:
    """Put a failure of the system or of a library in words, without the path."""
    return discreet(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def safe_cause(error: BaseException) -> BaseException | None:
    """Return ``error`` to raise from, unless its traceback would show the secret in a URL."""
    from traceback import format_exception

    text = "".join(format_exception(error))
    return error if discreet(text) == text else None


def discreet(text: str) -> str:
    """Hide the password or the signature of a URL, which would reach keys, logs and reports."""
    return _SECRET.sub(r"\1\2\3***", text) if "://" in text else text
