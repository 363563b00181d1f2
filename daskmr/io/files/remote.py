"""Object stores, web servers and whatever else fsspec can reach.

A download over HTTP may take any time, but fails after five minutes with no data.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from email.utils import parsedate_to_datetime
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlsplit

from daskmr.io.files.compression import compression_of
from daskmr.io.files.pinning import FileChanged, PinnedFile, Version
from daskmr.io.files.storage import PART, Entry, Pin, Storage, StorageOptions, base_name, is_hidden

if TYPE_CHECKING:
    from daskmr.io.files.input_file import InputFile

_READ_AHEAD_BYTES, _SHORT_READ_AHEAD_BYTES = 8 * 2**20, 2**18
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
# To ask about more paths than this is slower than to list them.
_MOST_LOOKUPS = 50
_SILENCE_SECONDS = 300
_PAGE_TYPES = "text/html", "application/xhtml+xml", "application/xml"


class RemoteStorage(Storage):
    """The fsspec file system of ``url``. Each process makes its own connection."""

    def __init__(self, url: str, options: StorageOptions) -> None:
        self._url = url
        self._options = dict(options or {})
        self._extra = _EXTRAS.get(url.partition("://")[0])
        self._read_ahead = _READ_AHEAD_BYTES

    def for_short_reads(self) -> RemoteStorage:
        storage = copy(self)
        storage._read_ahead = _SHORT_READ_AHEAD_BYTES
        return storage

    def _system_options(self) -> dict[str, Any]:
        return self._options

    def connect(self) -> tuple[Any, str]:
        """Return the file system, which fsspec caches, and the URL's path within it."""
        from fsspec.core import url_to_fs

        try:
            system, path = url_to_fs(self._url, **self._system_options())
        except ImportError as error:
            if self._extra is None:
                raise
            advice = f"a package is missing; run: pip install 'daskmr[{self._extra}]'"
            raise ImportError(advice) from error
        system.invalidate_cache()  # It would hide what workers and other jobs have written since.
        return system, path

    @property
    def _system(self) -> Any:
        return self.connect()[0]

    def _describe(self, info: Mapping[str, Any]) -> Entry:
        is_folder = info["type"] == "directory"
        return Entry(info["name"], info.get("size"), is_folder, version=Version.of(info))

    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        # The default read-ahead of s3fs is many times a small split.
        file: IO[bytes] = self._system.open(path, mode, self._read_ahead if mode == "rb" else None)
        return file

    def pin(self, entry: Entry, small_bytes: int, is_live: bool) -> tuple[int | None, Pin]:
        return entry.size, entry.version

    @contextmanager
    def open_pinned(self, path: str, size: int | None, pin: Pin) -> Iterator[PinnedFile]:
        assert isinstance(pin, Version)

        def check(known: Mapping[str, Any] | None = None) -> None:
            if difference := pin.difference(known or self._present_state(path)):
                raise FileChanged(difference)

        with self.open(path) as file:
            # A stream has no details of its own, so its server must be asked.
            check(None if size is None else getattr(file, "details", None))
            try:
                yield PinnedFile(file, size, None)
            except Exception:
                with suppress(OSError):  # The store may be down, which the first error tells best.
                    check()
                raise
            # s3fs makes each request conditional on the ETag that the file had when it was opened.
            if self._extra != "s3":
                check()

    def _present_state(self, path: str) -> Mapping[str, Any]:
        info: Mapping[str, Any] = self._system.info(path)
        return info

    def first_bytes(self, file: InputFile, count: int) -> bytes:
        with self._system.open(file.path, "rb", block_size=count) as stream:
            data: bytes = stream.read(count)
        return data

    def entry(self, path: str) -> Entry | None:
        try:
            entry = self._describe({**self._system.info(path), "name": path})
        except FileNotFoundError:
            return None
        return self._resolve_marker(entry)

    def _resolve_marker(self, entry: Entry) -> Entry:
        """Recognise a folder that a tool has marked with an empty object of the same name."""
        is_marker = entry.size == 0 and not entry.is_folder and self._system.isdir(entry.path)
        return entry._replace(is_folder=True) if is_marker else entry

    def walk(self, folder: str) -> Iterator[Entry]:
        found = self._system.find(folder, detail=True)
        parents = {path.rpartition("/")[0] for path in found}
        for path, info in found.items():
            *folders, name = path[len(folder) :].lstrip("/").split("/")
            is_marker = not name or (info.get("size") == 0 and path in parents)
            if not is_marker and not any(map(is_hidden, folders)):
                yield self._describe(info)._replace(is_hidden=is_hidden(base_name(path)))

    def glob(self, pattern: str) -> Iterator[Entry]:
        for entry in map(self._describe, self._system.glob(pattern, detail=True).values()):
            name = base_name(entry.path)
            # Each look costs a request, and jobs leave many empty parts and markers.
            yield entry if is_hidden(name) or name.startswith(PART) else self._resolve_marker(entry)

    def folders_among(self, paths: Sequence[str], root: str) -> Iterator[str]:
        system, below = self._system, {path for path in paths if path.startswith(f"{root}/")}
        if len(below) > _MOST_LOOKUPS:
            yield from sorted(below.intersection(system.find(root, withdirs=True)))
            paths = [path for path in paths if path not in below]
        for path in paths:
            with suppress(PermissionError):  # Access may be limited to the files themselves.
                if system.isdir(path):
                    yield path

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
        # ``mv`` is the second choice, because it takes brackets in a name for a pattern.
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

    def abort_uploads(self, folder: str) -> None:
        """End the unfinished uploads into ``folder``, which S3 bills but does not list as files."""
        if self._extra != "s3":
            return
        system = self._system
        bucket, key, _ = system.split_path(folder)
        found = system.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{key}/")
        for upload in found.get("Uploads", ()):
            system.abort_mpu(bucket, upload["Key"], upload["UploadId"])

    def address(self, path: str) -> str:
        if "::" in self._url:
            return f"{self._url.partition('://')[0]}://{path}::{self._url.partition('::')[2]}"
        return str(self._system.unstrip_protocol(path))


class WebStorage(RemoteStorage):
    """A web server. It may ignore a request for a range, so each file is read as one stream."""

    def _system_options(self) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        # By default aiohttp gives up five minutes after it asked, even while data is arriving.
        timeout = ClientTimeout(None, sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        client = {"timeout": timeout, **(self._options.get("client_kwargs") or {})}
        return self._options | {"client_kwargs": client}

    def _describe(self, info: Mapping[str, Any]) -> Entry:
        version = Version.of(info)
        if version.field == "Last-Modified" and _is_now(str(version.value)):
            version = Version(version.size)  # A page that is made on demand is always new.
        return Entry(info["name"], None, info["type"] == "directory", version=version)

    def entry(self, path: str) -> Entry | None:
        try:
            info = self._system.info(path)
        except FileNotFoundError as error:
            # fsspec calls a page missing even if the server is down or refuses the request.
            if error.__cause__ and getattr(error.__cause__, "status", 0) != 404:
                raise error.__cause__ from None
            return None
        # A server redirects the URL of a folder to one that ends in a slash.
        url = urlsplit(info.get("url", path))
        if not os.path.basename(url.path) and not url.query and info.get("mimetype") in _PAGE_TYPES:
            raise IsADirectoryError(
                "this is a folder's index page, not data; name the files, or end the URL in a"
                " pattern such as *.txt"
            )
        return self._describe({**info, "name": path})

    def open(self, path: str, mode: str = "rb") -> IO[bytes]:
        request: dict[str, Any] = {}
        if compression_of(base_name(path)):
            # Many servers label a .gz file "Content-Encoding: gzip". It must be decoded only once.
            headers = {**self._options.get("headers", {}), "Accept-Encoding": "identity"}
            request = {"headers": headers, "auto_decompress": False}
        system = type(self)(self._url, self._options | request)._system
        file: IO[bytes] = system.open(path, mode, block_size=0)
        return file

    def _present_state(self, path: str) -> Mapping[str, Any]:
        try:
            return super()._present_state(path)
        except FileNotFoundError:  # A signed URL may expire while its file is still arriving.
            return {}

    def folders_among(self, paths: Sequence[str], root: str) -> Iterator[str]:
        return iter(())  # Many servers answer any path with a page.


def _is_now(http_date: str) -> bool:
    try:
        return parsedate_to_datetime(http_date).timestamp() > time.time() - 2
    except ValueError:
        return True
