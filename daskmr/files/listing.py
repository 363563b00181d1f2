"""From paths, patterns, folders and URLs to the files that they mean."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from typing import IO, Any, NamedTuple

from daskmr.context import current
from daskmr.errors import DaskmrError, InputError, MissingInputError, PlanError, shorten
from daskmr.files.compression import split_compression, through
from daskmr.files.storage import (
    LOCAL,
    Entry,
    PathLike,
    Storage,
    StorageOptions,
    discreet,
    explain,
    is_hidden,
    locate,
    safe_cause,
)

Paths = PathLike | Iterable[PathLike]

#: Present in an output folder only while its parts are being replaced.
JOURNAL = "_COMMITTING"
#: How the name of each file in an output folder starts.
PART = "part-"

_MAGIC = re.compile(r"[*?[]")


class InputFile(NamedTuple):
    """A file to read. ``name`` is its path as the user would type it: the key of its records."""

    name: str
    storage: Storage
    path: str
    size: int | None
    compression: str | None

    def __repr__(self) -> str:
        return f"<file {self.name}>"  # The path of a URL may hold a secret.

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file, decompressed. Any failure within becomes an error that names it."""
        try:
            with self.storage.open(self.path) as raw:
                if self.size and raw.seekable():
                    if raw.seek(0, os.SEEK_END) < self.size:
                        raise InputError("it shrank while the job ran", place=self.name)
                    raw.seek(0)
                with (
                    current().gauge.following(raw if raw.seekable() else None),
                    through(self.compression if self.size != 0 else None, raw, "rb") as stream,
                ):
                    yield stream
        except (DaskmrError, MemoryError):
            raise
        except FileNotFoundError:
            problem = "the file was there when the job began, but this worker cannot see it"
            raise MissingInputError(problem, place=self.name) from None
        except EOFError:
            problem = f"the {self.compression} data stops short: the file is cut off"
            raise InputError(problem, place=self.name) from None
        except Exception as error:  # Each codec and each store has exceptions of its own.
            how = f" as {self.compression}" if self.compression else ""
            problem = f"cannot be read{how}: {explain(error)}"
            raise InputError(problem, place=self.name) from safe_cause(error)


def as_names(paths: Paths) -> tuple[str, ...]:
    """Return one path or several as strings."""
    given: list[Any] = [paths]
    if isinstance(paths, Iterable) and not isinstance(paths, str):
        given = list(paths)
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in given):
        shown = shorten([discreet(path) if isinstance(path, str) else path for path in given])
        raise PlanError(f"expected a path, a pattern, a URL or a list of them: {shown}")
    if not given:
        raise MissingInputError("the list of input paths is empty")
    return tuple(os.fspath(path) for path in given)


def list_files(names: Sequence[str], options: StorageOptions = None) -> list[InputFile]:
    """Return the files of each name in turn; those of a folder or a pattern are sorted."""
    files: list[InputFile] = []
    for name in names:
        try:
            files += _expand(name, options)
        except DaskmrError:
            raise
        except Exception as error:
            place = discreet(str(getattr(error, "filename", None) or name))
            raise InputError(f"cannot be read: {explain(error)}", place=place) from safe_cause(
                error
            )
    return files


def _expand(name: str, options: StorageOptions) -> Iterator[InputFile]:
    storage, path = locate(name, options)
    entry, name = storage.entry(path), discreet(name)
    if entry is None:
        typed_root, root, entries = _match(name, storage, path)
    elif entry.is_folder:
        typed_root, root, entries = name, path, list(storage.walk(path))
    else:
        yield _input_file(name, storage, entry)
        return

    if _is_half_replaced(storage, entries, is_pattern=entry is None):
        problem = "a job has not finished replacing this output; wait, or run that job again"
        raise InputError(problem, place=name)
    prefix = os.path.join(typed_root, "")
    for found in sorted(set(entries), key=lambda entry: entry.path.replace(os.sep, "/").split("/")):
        if entry is None or not is_hidden(os.path.basename(found.path)):
            below = found.path[len(root) :].lstrip("/" + os.sep)
            shown = prefix + below if storage is LOCAL else _url_of(found, name, storage, path)
            yield _input_file(shown, storage, found)


def _url_of(found: Entry, name: str, storage: Storage, path: str) -> str:
    """Spell a file's URL as the user spelled ``path``. fsspec's own form leaves out the host."""
    name, path = name.rstrip("/"), path.rstrip("/")
    if "::" not in name and name.endswith(path):
        return discreet(name.removesuffix(path) + found.path)
    return discreet(storage.address(found.path))


def _is_half_replaced(storage: Storage, entries: list[Entry], is_pattern: bool) -> bool:
    paths = [os.path.split(entry.path) for entry in entries]
    # A pattern such as part-* does not match the journal.
    folders = {folder for folder, name in paths if is_pattern and name.startswith(PART)}
    return any(name == JOURNAL for _, name in paths) or any(
        storage.entry(f"{folder}/{JOURNAL}") for folder in folders
    )


def _input_file(name: str, storage: Storage, entry: Entry) -> InputFile:
    path, size, _ = entry
    if storage is LOCAL and size is None:
        raise InputError("workers cannot share a pipe or a device; save it to a file", place=name)
    return InputFile(name, storage, path, size, split_compression(base_name(path))[1])


def base_name(path: str) -> str:
    """Return the last part of a path, or of a URL without its query."""
    return os.path.basename(_without_query(path))


def suffix_of(path: str) -> str:
    """Return the suffix that names a file's format, in lower case: ``.csv`` for ``a.CSV.gz``."""
    return os.path.splitext(split_compression(base_name(path))[0])[1].lower()


def _without_query(path: str) -> str:
    return path.partition("?")[0] if "://" in path else path


def _match(name: str, storage: Storage, path: str) -> tuple[str, str, list[Entry]]:
    """Return the folder in which a pattern starts, as typed and in full, and the matching files."""
    if not _MAGIC.search(_without_query(name) if "://" in path else name):
        raise MissingInputError("no such file or folder", place=name)
    typed_root = name if storage is LOCAL else path
    # Brackets in the name of a folder that exists are not a pattern, nor are those in the cwd.
    while _MAGIC.search(typed_root) and not storage.entry(_full(storage, typed_root)):
        typed_root = os.path.dirname(typed_root)
    root = _full(storage, typed_root)
    pattern = (name if storage is LOCAL else path)[len(typed_root) :].lstrip("/" + os.sep)
    wanted = [part for part in re.split(r"[/\\]", pattern) if is_hidden(part)]

    def shown(found: str) -> bool:
        parts = re.split(r"[/\\]", found[len(root) :])
        hidden = [part for part in parts if is_hidden(part) and part != JOURNAL]
        return all(any(fnmatch(part, want) for want in wanted) for part in hidden)

    entries: list[Entry] = []
    for match in storage.glob(f"{glob.escape(root).rstrip('/')}/{pattern}"):
        if shown(match.path):
            entries += storage.walk(match.path) if match.is_folder else [match]
    entries = [entry for entry in entries if shown(entry.path)]
    if not entries:
        raise MissingInputError("no file has this name or matches it as a pattern", place=name)
    return typed_root, root, entries


def _full(storage: Storage, folder: str) -> str:
    return locate(folder)[1] if storage is LOCAL else folder
