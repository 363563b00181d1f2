"""``runner.fs``: the files of this machine, named by paths, globs or ``file:///`` URIs."""

from __future__ import annotations

import glob
import hashlib
import os
import posixpath
import shutil
from collections.abc import Iterator

from daskmr.io.files.storage import MANIFEST
from daskmr.mrjob.cat import decompress
from daskmr.mrjob.parse import is_uri, urlparse


class LocalFilesystem:
    """Lists, reads and changes local files. A URI of any other kind raises ``OSError``."""

    def can_handle_path(self, path: str) -> bool:
        """Tell whether ``path`` is on this machine."""
        return not is_uri(path) or path.startswith("file:///")

    def _local(self, path: str) -> str:
        if not self.can_handle_path(path):
            raise OSError(f"runner.fs has only this machine's files, and cannot reach {path}")
        return path.removeprefix("file://")

    def ls(self, path_glob: str) -> Iterator[str]:
        """Yield the files that match, and those at any depth in folders that match, in order."""
        scheme = "file://" if is_uri(path_glob) else ""
        for match in sorted(glob.glob(self._local(path_glob))):
            if not os.path.isdir(match):
                yield scheme + match
            for folder, _, names in sorted(os.walk(match, followlinks=True)):
                # The manifest describes an output folder, and would pass for a part of the output.
                files = sorted(set(names) - {MANIFEST})
                yield from (scheme + os.path.join(folder, name) for name in files)

    def cat(self, path_glob: str) -> Iterator[bytes]:
        """Yield the decompressed contents of what ``ls`` lists, with ``b""`` between files."""
        for number, path in enumerate(self.ls(path_glob)):
            if number:
                yield b""
            with open(self._local(path), "rb") as file:
                yield from decompress(file, path)

    def du(self, path_glob: str) -> int:
        """Return the bytes in what ``ls`` lists."""
        return sum(map(os.path.getsize, self.ls(self._local(path_glob))))

    def exists(self, path_glob: str) -> bool:
        """Tell whether a file or a folder matches."""
        return bool(glob.glob(self._local(path_glob)))

    def join(self, path: str, *paths: str) -> str:
        """Join the parts of a path or a URI. A part that is a URI starts afresh."""
        for part in paths:
            if is_uri(part):
                path = part
            elif is_uri(path):
                uri = urlparse(path)
                path = f"{uri.scheme}://{uri.netloc}{posixpath.join(uri.path or '/', part)}"
            else:
                path = os.path.join(path, part)
        return path

    def md5sum(self, path: str) -> str:
        """Return a file's MD5 digest, in hexadecimal."""
        with open(self._local(path), "rb") as file:
            return hashlib.file_digest(file, "md5").hexdigest()

    def mkdir(self, path: str) -> None:
        """Make a folder and its parents, unless they exist."""
        os.makedirs(self._local(path), exist_ok=True)

    def put(self, src: str, path: str) -> None:
        """Copy the file ``src`` to the file ``path``."""
        shutil.copyfile(src, self._local(path))

    def rm(self, path_glob: str) -> None:
        """Delete the files and folders that match."""
        for match in glob.glob(self._local(path_glob)):
            (shutil.rmtree if os.path.isdir(match) else os.remove)(match)

    def touchz(self, path: str) -> None:
        """Make an empty file. It is an error if one with contents is there."""
        with open(self._local(path), "ab") as file:
            if file.tell():
                raise FileExistsError(f"{path} exists, and is not empty")
