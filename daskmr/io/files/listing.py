"""From paths, patterns, folders and URLs to pinned files.

Links are followed, but not in circles, and a link to what is listed anyway is left out. So are the
hidden and unfinished files that ``storage.py`` names, but not a partition such as ``_day=1``. A
folder whose only data is under names that start with ``_`` is an error, unless it has a
``_SUCCESS``.
"""

from __future__ import annotations

import glob
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from itertools import groupby
from operator import attrgetter
from typing import Any

from daskmr.core.records import before_long_listing
from daskmr.errors import DaskmrError, InputError, MissingInputError, PlanError, shorten
from daskmr.io.files.bundles import Bundle
from daskmr.io.files.compression import ARCHIVE_SUFFIXES, archive_kind, compression_of
from daskmr.io.files.fingerprints import Fingerprint, care
from daskmr.io.files.input_file import InputFile, unbundled
from daskmr.io.files.opening import changed_file
from daskmr.io.files.pinning import FileChanged
from daskmr.io.files.signatures import refuse_all_hidden, refuse_table
from daskmr.io.files.storage import (
    JOURNAL,
    LOCAL,
    PART,
    Entry,
    PathLike,
    Storage,
    StorageOptions,
    base_name,
    describe_error,
    is_hidden,
    redact,
    safe_cause,
    without_query,
)

Paths = PathLike | Iterable[PathLike]
#: A file that has been found but not yet pinned, with its name as the user would type it.
Found = tuple[str, Storage, Entry]

_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::.*://)")
_MAGIC = re.compile(r"[*?[]")
# The files share these bytes equally. One that is within its share gets checksums of all of it.
_CHECKSUM_BYTES = 4 * 2**20
# Opening a file takes as long as the checksum of so many bytes.
_OPENING_BYTES = 2**16
# Listing so many files, or the members of so large an archive, takes long enough to start workers.
_MANY_FILES, _LARGE_ARCHIVE_BYTES = 5000, 2 * 2**20


def locate(name: str, options: StorageOptions = None) -> tuple[Storage, str]:
    """Return the storage that a path or URL belongs to, and its absolute path there."""
    if name.startswith("file://"):
        from urllib.request import url2pathname

        name = url2pathname(name.removeprefix("file://"))
    if _URL.match(name):
        from daskmr.io.files.remote import RemoteStorage, WebStorage

        storage = (WebStorage if name.startswith("http") else RemoteStorage)(name, options)
        return storage, storage.connect()[1]
    if ".." in (path := os.path.expanduser(name)):
        # ``abspath`` would drop "link/..", which is not where the system goes. A link to the file
        # itself stays, since its suffix says how to read it.
        folder, base = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), base)
    return LOCAL, os.path.abspath(path)


def as_names(paths: Paths) -> tuple[str, ...]:
    """Return one path or several as strings."""
    given: list[Any] = [paths]
    if isinstance(paths, Iterable) and not isinstance(paths, str):
        # A set has another order in each process.
        given = sorted(paths, key=str) if isinstance(paths, set | frozenset) else list(paths)
    if not all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in given):
        shown = shorten([redact(path) if isinstance(path, str) else path for path in given])
        raise PlanError(f"expected a path, a pattern, a URL or a list of them: {shown}")
    if not given:
        raise MissingInputError("the list of input paths is empty")
    return tuple(os.fspath(path) for path in given)


def find_files(
    names: Sequence[str], options: StorageOptions = None, archives: bool = False
) -> list[Found]:
    """Return the files of each name in turn; those of a folder or a pattern are sorted.

    Many files of a folder may come as one, whose entry has their ``bundle``.

    With ``archives``, a name may lead into one, as ``data.zip/*.csv`` does, and stands for it.
    """
    files: list[Found] = []
    for name in names:
        try:
            files += _expand_or_enter(name, options) if archives else _expand(name, options)
        except DaskmrError:
            raise
        except Exception as error:
            place = str(getattr(error, "filename", None) or name)
            raise _unreadable(place, error) from safe_cause(error)
    return files


def list_files(
    names: Sequence[str], options: StorageOptions = None, archives: bool = False
) -> list[InputFile]:
    """Find the files that some names stand for, and pin them."""
    return list(unbundled(pin_files(find_files(names, options, archives), archives)))


def pin_files(found: Sequence[Found], archives: bool) -> list[InputFile]:
    """Pin each file as it is now. With ``archives``, the members of each take its place.

    A bundle stays one if its files need nothing more than their status.
    """
    count = sum(entry.file_count for _, _, entry in found)
    files, share = [], _CHECKSUM_BYTES // (count or 1)
    recent_seconds, room, trusts_status = care.get()
    since, is_long = time.time_ns() - recent_seconds * 10**9, count >= _MANY_FILES
    if is_long:
        before_long_listing.get()()

    def may_stay(bundle: Bundle, path: str) -> bool:
        has_live = max(bundle.modified) > since and min(bundle.sizes) + _OPENING_BYTES <= room
        return is_long and trusts_status and not has_live

    for name, storage, entry in _taken_apart(found, may_stay):
        path, size, _, pin, _, inside, bundle = entry
        is_live = is_pinned = False
        if type(pin) is Fingerprint:
            if size is None:
                problem = "workers cannot share a pipe or a device; save it to a file"
                raise InputError(problem, place=name)
            if is_live := pin.modified > since and size + _OPENING_BYTES <= room:
                room -= size + _OPENING_BYTES
            is_pinned = is_long and trusts_status and pin.is_settled and not is_live
        if not is_pinned:
            try:
                size, pin = storage.pin(entry, share, is_live)  # type: ignore[assignment]
            except FileChanged as change:
                raise changed_file(name, change) from None
            except OSError as error:
                raise _unreadable(name, error) from error
        compression = compression_of(without_query(path) if "?" in path else path)
        file = tuple.__new__(InputFile, (name, storage, path, size, compression, pin, None, bundle))
        if archives and archive_kind(path):
            from daskmr.io.files.archives import members_of

            if not compression and (size or 0) >= _LARGE_ARCHIVE_BYTES:
                before_long_listing.get()()
            files += members_of(file, inside)
        else:
            files.append(file)
    has_columns = any("=" in file.name for file in files)
    return list(_with_folder_types(unbundled(files))) if has_columns else files


def _taken_apart(
    found: Iterable[Found], may_stay: Callable[[Bundle, str], bool]
) -> Iterator[Found]:
    """Yield what was ``found``, with the files of each bundle that may not stay one."""
    for name, storage, entry in found:
        if (bundle := entry.bundle) is None or may_stay(bundle, entry.path):
            yield name, storage, entry
            continue
        for own, path, pin in zip(bundle.beside(name), bundle.beside(entry.path), bundle.pins()):
            yield own, storage, Entry(path, pin.size, False, pin)


def _with_folder_types(files: Iterable[InputFile]) -> Iterator[InputFile]:
    from daskmr.io.files.partitions import Tables

    for storage, some in groupby(files, attrgetter("storage")):
        if not isinstance(storage, Storage):  # A member got its types when it was listed.
            yield from some
            continue
        tables = Tables(storage)
        for file in some:
            try:
                yield file._replace(folder_types=tables.types_of(file.name, file.path))
            except OSError as error:
                raise _unreadable(file.name, error) from safe_cause(error)


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"cannot be read: {describe_error(error)}", place=redact(name))


def _expand_or_enter(name: str, options: StorageOptions) -> list[Found]:
    """Do ``_expand``. If that finds nothing, see whether ``name`` leads into an archive."""
    try:
        return _expand(name, options)
    except MissingInputError:
        suffixes = "|".join(map(re.escape, ARCHIVE_SUFFIXES))
        if not (match := re.fullmatch(rf"(.*?(?:{suffixes}))[/\\](.+)", name, re.IGNORECASE)):
            raise
        found = _expand(match[1], options)
        if not all(archive_kind(entry.path) for _, _, entry in found):
            raise
    return [(shown, storage, entry._replace(inside=match[2])) for shown, storage, entry in found]


def _expand(name: str, options: StorageOptions) -> list[Found]:
    """Return the files that one path, folder, pattern or URL stands for."""
    storage, path = locate(name, options)
    entry, name = storage.entry(path), redact(name)
    if entry is None:
        typed_root, root, entries = _match(name, storage, path)
    # In an object store, "logs" can be a file and "logs/" a folder.
    elif entry.is_folder or (name.endswith("/") and any(storage.folders_among([path], path))):
        typed_root, root, entries = name, path, list(_counted(storage.walk_in_bundles(path)))
    else:
        return [(name, storage, entry)]

    if _is_half_replaced(storage, entries, is_pattern=entry is None):
        problem = "a job has not finished replacing this output; wait, or run that job again"
        raise InputError(problem, place=name)
    refuse_table(name, storage, root, (found.path for found in entries))
    # A pattern may spell out a hidden name, and may match both a folder and a file in it.
    if entry is None:
        entries = list({found.path: found for found in entries}.values())
    else:
        entries = [found for found in entries if not found.is_hidden]
    if not entries:
        hidden = storage.glob(f"{glob.escape(root).rstrip('/')}/**/_*")
        refuse_all_hidden(name, (found.path[len(root) :] for found in hidden))
    if storage is LOCAL:
        entries = _without_aliases(entries, root)
    # NUL is the lowest character, so this compares the paths folder by folder.
    entries.sort(key=lambda e: e.path.replace(os.sep, "\0").replace("/", "\0"))
    if storage is not LOCAL:
        return [(_url_of(found, name, storage, path), storage, found) for found in entries]
    prefix, start, marks = os.path.join(typed_root, ""), len(root), "/" + os.sep
    named = ((prefix + found.path[start:].lstrip(marks), storage, found) for found in entries)
    # The last suffix of a compressed file or of an archive does not tell what is in it.
    return list(_taken_apart(named, lambda _, at: not (compression_of(at) or archive_kind(at))))


def _counted(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield ``entries``. Once their files prove to be many, have the workers start."""
    count = 0
    for entry in entries:
        if count < _MANY_FILES <= (count := count + entry.file_count):
            before_long_listing.get()()
        yield entry


def _without_aliases(entries: list[Entry], root: str) -> list[Entry]:
    """Leave out a name that leads, through a link, to a file that is listed under its own name."""
    inodes = list(map(attrgetter("version.inode"), entries))
    if len(counts := Counter(inodes)) == len(entries):
        return entries
    repeated = [entry.path for entry, inode in zip(entries, inodes) if counts[inode] > 1]
    real_root = os.path.realpath(root)
    direct = {path: os.path.join(real_root, os.path.relpath(path, root)) for path in repeated}
    targets = {path: os.path.realpath(path) for path in repeated}
    own = {target for path, target in targets.items() if target == direct[path]}
    aliases = {path for path, target in targets.items() if target in own and target != direct[path]}
    return [entry for entry in entries if entry.path not in aliases]


def _url_of(found: Entry, name: str, storage: Storage, path: str) -> str:
    """Spell a file's URL as the user spelled ``path``. fsspec's own form leaves out the host."""
    name, path = name.rstrip("/"), path.rstrip("/")
    if "::" not in name and name.endswith(path):
        return redact(name.removesuffix(path) + found.path)
    return redact(storage.address(found.path))


def _is_half_replaced(storage: Storage, entries: list[Entry], is_pattern: bool) -> bool:
    """Tell whether any of the files is in an output folder whose commit has not finished."""
    paths = [os.path.split(e.path) for e in entries if is_pattern or e.path.endswith(JOURNAL)]
    # A pattern such as part-* does not match the journal.
    folders = {folder for folder, name in paths if is_pattern and name.startswith(PART)}
    return any(name == JOURNAL for _, name in paths) or any(
        storage.entry(f"{folder}/{JOURNAL}") for folder in folders
    )


def suffix_of(path: str) -> str:
    """Return the suffix that names a file's format, in lower case: ``.csv`` for ``a.CSV.gz``."""
    stem, dot, suffix = base_name(path).rpartition(".")
    if compression_of(dot + suffix):
        stem, dot, suffix = stem.rpartition(".")
    return dot + suffix.lower() if stem else ""


def _match(name: str, storage: Storage, path: str) -> tuple[str, str, list[Entry]]:
    """Return the folder in which a pattern starts, as typed and in full, and the matching files."""
    if not _MAGIC.search(without_query(name) if "://" in path else name):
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
    for match in _counted(storage.glob_in_bundles(root, pattern)):
        if shown(match.path):
            entries += storage.walk(match.path) if match.is_folder else [match]
    entries = [entry for entry in entries if shown(entry.path)]
    if not entries:
        raise MissingInputError("no file has this name or matches it as a pattern", place=name)
    return typed_root, root, entries


def _full(storage: Storage, folder: str) -> str:
    return locate(folder)[1] if storage is LOCAL else folder
