"""Listing the members of a zip or tar archive, as the files of a folder.

The driver lists an archive in which it can seek, so its members are sorted and shared among tasks.
Any other archive, such as a ``.tar.gz``, can only be read from its start. It stays in the listing
as one file, and the task that gets it meets each member in turn. ``members.py`` reads them.

An archive fails the job if it is cut off or fails a checksum. So does one that has a member with a
password or in Deflate64, a sparse file, two members of one name, or a link that leads out of it.
"""

from __future__ import annotations

import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import IO, NamedTuple, NoReturn

from daskmr.errors import InputError, MissingInputError
from daskmr.io.files.compression import archive_kind, compression_of
from daskmr.io.files.input_file import InputFile, Piece, load_whole
from daskmr.io.files.members import Archive, Member, OpenArchive
from daskmr.io.files.partitions import Manifest, parse_manifest, types_in_table
from daskmr.io.files.signatures import (
    SIGNATURE_BYTES,
    refuse_all_hidden,
    refuse_as_archive,
    refuse_table_in_archive,
)
from daskmr.io.files.storage import MANIFEST, Pin, is_hidden, without_query

#: Archives are opened within each other to this depth. A crafted one can hold itself.
_DEEPEST = 4
_BLOCK_BYTES = 2**16
_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800
_LONGEST_LINK = 4096
#: A tar's header for a regular file whose name has no prefix: the name, the size and the checksum.
_PLAIN_HEADER = re.compile(
    rb"(.{100}).{24}([0-7]{11})\0.{12}(([0-7]{6})\0 )0.{188}\0.{166}", re.DOTALL
)
#: GNU's header may have the time of access where that of POSIX has the prefix of the name.
_GNU_HEADER = re.compile(rb".{257}ustar  \0.{80}([0-7]{11})", re.DOTALL)


class _Stored(NamedTuple):
    """An entry of an archive: a member's bytes, or a link to another entry."""

    path: str
    member: Member | None
    size: int = 0
    link: str | None = None
    #: Why it cannot be read, if it cannot.
    fault: str | None = None


class Unlisted(Archive):
    """Stands in the listing for the members of an archive that can only be read from its start."""

    can_cut, is_unlisted = False, True

    def __init__(self, file: InputFile, pattern: str) -> None:
        super().__init__(file)
        self._pattern = pattern

    def open_pinned(self, path: str, size: int | None, pin: Pin) -> NoReturn:
        raise TypeError("only the members that pieces() gives can be opened")

    def pieces(self, listed: Iterator[Piece]) -> Generator[Piece, None, None]:
        for _ in listed:
            with self.opened() as archive:
                for file in _files(archive, self._pattern):
                    if archive_kind(file.path):
                        yield from Unlisted(file, "").pieces(iter([Piece(file)]))
                    else:
                        yield Piece(file)


def members_of(file: InputFile, pattern: str) -> list[InputFile]:
    """Return what takes the place of the archive ``file`` in a listing.

    A ``pattern`` that is not empty chooses among its members.
    """
    if file.compression or file.size is None:
        return [_unlisted(file, pattern)]
    with Archive(file).opened() as opened:
        files = list(_files(opened, pattern))
    in_order = sorted(files, key=lambda member: member.path.split("/"))
    # Reading far ahead pays only if the next member is the next in the archive.
    if in_order != files:
        file = file._replace(storage=file.storage.for_short_reads())
    archive = Archive(file)
    in_order = [InputFile(member.name, archive, *member[2:]) for member in in_order]
    return [_unlisted(one, "") if archive_kind(one.path) else one for one in in_order]


def _unlisted(file: InputFile, pattern: str) -> InputFile:
    # Like a member's, its name and its pin say all that its records depend on.
    name = f"{without_query(file.name).rstrip('/')}/{pattern}" if pattern else file.name
    return file._replace(name=name, storage=Unlisted(file, pattern), pin=Member(0, file.pin))


def _files(archive: OpenArchive, pattern: str) -> Iterator[InputFile]:
    """Yield the members that ``pattern`` chooses, in the order of the archive."""
    name = without_query(archive.file.name).rstrip("/")
    if archive.depth > _DEEPEST:
        raise InputError(f"archives lie within each other more than {_DEEPEST} deep", place=name)
    wanted, seen = _parts(pattern), dict[str, _Stored]()
    chosen: dict[str, Member | None] = {}
    manifests = cache(lambda: _manifests(archive.file))

    def manifest_in(folder: str) -> Manifest:
        return manifests().get(folder, {})

    for entry in _entries(archive, seen):
        if not _is_chosen(wanted, entry.path.split("/")):
            continue
        place = f"{name}/{entry.path}"
        if entry.link is not None:
            # As in a folder, a link to what is read anyway is left out.
            if (target := _target(entry, seen)) is None:
                raise InputError(f"this links to {entry.link!r}, outside the archive", place=place)
            if target.member is None or target.path in chosen:
                continue
            entry = target._replace(path=entry.path)
        if entry.path in chosen:
            # If ``tar`` is given a file twice, as by ``find``, it stores a link to the first.
            if chosen[entry.path] == entry.member:
                continue
            raise InputError("the archive holds two members of this name; unpack it", place=place)
        if entry.fault:
            raise InputError(entry.fault, place=place)
        chosen[entry.path] = entry.member
        compression = compression_of(entry.path)
        types = types_in_table(entry.path, manifest_in) if "=" in entry.path else None
        yield InputFile(place, archive, entry.path, entry.size, compression, entry.member, types)
    refuse_table_in_archive(name, seen, chosen)
    if wanted and not chosen:
        problem = "no member has this name or matches it as a pattern"
        raise MissingInputError(problem, place=f"{name}/{pattern}")
    if not chosen:
        refuse_all_hidden(name, seen)


def _manifests(file: InputFile) -> dict[str, Manifest]:
    """Return the manifests of the tables in the archive ``file``, by folder.

    This takes a pass of its own, since a manifest may be stored after its parts.
    """
    found = {}
    with Archive(file).opened() as archive:
        for entry in _entries(archive, {}):
            folder, base = posixpath.split(entry.path)
            if base == MANIFEST and entry.member and not entry.fault:
                name = f"{without_query(file.name)}/{entry.path}"
                member = InputFile(name, archive, entry.path, entry.size, None, entry.member)
                with member.open() as stream:
                    found[folder] = parse_manifest(load_whole(member, stream))
    return found


def _entries(archive: OpenArchive, seen: dict[str, _Stored]) -> Iterator[_Stored]:
    """Yield the files, and then the links, whose targets may come later. Note all in ``seen``."""
    links = []
    for entry in _zip_entries(archive) if archive.is_zip else _tar_entries(archive, seen):
        seen[entry.path] = entry
        if entry.link is not None:
            links.append(entry)
        elif entry.member:
            yield entry
    yield from links


def _parts(path: str) -> list[str]:
    """Return the names in a path. Some Windows tools store a backslash between them."""
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _plain(path: str) -> str:
    return "/".join(_parts(path))


def _is_chosen(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Tell whether a member matches a pattern, or lies in a folder that does."""
    if not pattern or not parts:
        return not pattern and not any(map(is_hidden, parts))
    first, name = pattern[0], parts[0]
    if first == "**":
        is_here = _is_chosen(pattern[1:], parts)
        return is_here or (not is_hidden(name) and _is_chosen(pattern, parts[1:]))
    is_match = fnmatchcase(name, first) and (is_hidden(first) or not is_hidden(name))
    return (is_match or first == name) and _is_chosen(pattern[1:], parts[1:])


def _target(entry: _Stored, seen: dict[str, _Stored]) -> _Stored | None:
    """Return the file or the folder that a symbolic link leads to, if the archive has it."""
    for _ in seen:  # Links may go round in a circle.
        if entry.link is None:
            return entry
        path = posixpath.normpath(posixpath.join(posixpath.dirname(entry.path), entry.link))
        if path not in seen:
            is_folder = path == "." or any(other.startswith(f"{path}/") for other in seen)
            return _Stored(path, None) if is_folder else None
        entry = seen[path]
    return None


def _zip_entries(archive: OpenArchive) -> Iterator[_Stored]:
    with _naming_damage(archive):
        directory = archive.directory
    for info in directory.infolist():
        name = info.filename
        if not name.isascii() and not info.flag_bits & _HAS_UTF8_NAME:
            with suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
                name = name.encode("cp437").decode()
        path = _plain(name)
        mode = info.external_attr >> 16
        if name.endswith(("/", "\\")) or stat.S_ISDIR(mode):
            yield _Stored(path, None)
        elif info.flag_bits & _ENCRYPTED:
            fault = "this member has a password; unpack the archive first"
            yield _Stored(path, Member(info.header_offset, archive.file.pin), fault=fault)
        elif stat.S_ISLNK(mode) and info.file_size < _LONGEST_LINK:
            yield _Stored(path, None, link=directory.read(info).decode(errors="replace"))
        else:
            packing = info.compress_size, info.compress_type, info.CRC
            member = Member(info.header_offset, archive.file.pin, *packing)
            yield _Stored(path, member, info.file_size)


def _tar_entries(archive: OpenArchive, seen: dict[str, _Stored]) -> Iterator[_Stored]:
    stream = archive.stream
    with _naming_damage(archive), tarfile.open(None, "r:", stream, encoding="utf-8") as tar:
        for info in tar:
            path = _plain(_name_of(info, stream))
            if info.issym():
                yield _Stored(path, None, link=info.linkname)
            elif info.islnk():  # It is a second name for an earlier member.
                earlier = seen.get(_plain(info.linkname), _Stored(path, None, link=info.linkname))
                yield earlier._replace(path=path)
            elif info.isfile() and not info.name.endswith("/"):  # Old tars mark folders only so.
                fault = "this member is a sparse file; unpack the archive first"
                member = Member(info.offset_data, archive.file.pin)
                yield _Stored(path, member, info.size, fault=fault if info.issparse() else None)
            else:
                yield _Stored(path, None)
            # A global pax header may change all the members that follow it.
            if not tar.pax_headers:
                yield from _plain_entries(archive, tar)
        # ``tarfile`` takes a header that is damaged or cut off for the end of the archive.
        if not _is_end(stream, tar.offset):
            raise tarfile.ReadError("it is cut off or damaged, or another archive follows it")


def _name_of(info: tarfile.TarInfo, stream: IO[bytes]) -> str:
    """Return an entry's name. In GNU's incremental tars, ``tarfile`` puts a time before it."""
    stream.seek(info.offset_data - tarfile.BLOCKSIZE)
    gnu = _GNU_HEADER.match(stream.read(tarfile.BLOCKSIZE))
    return info.name.removeprefix(f"{gnu[1].decode()}/") if gnu else info.name


def _plain_entries(archive: OpenArchive, tar: tarfile.TarFile) -> Iterator[_Stored]:
    """Move ``tar`` past the plain files that come next, several times faster than it would go."""
    while True:
        archive.stream.seek(tar.offset)
        if not (match := _PLAIN_HEADER.match(header := archive.stream.read(tarfile.BLOCKSIZE))):
            return
        name, digits, field, checksum = match.groups()
        # A header's checksum is the sum of its bytes, with spaces in place of the checksum itself.
        # The low half of an Adler-32 is one more than such a sum, and is quick to get.
        if (zlib.adler32(header) & 0xFFFF) - 1 - sum(field) + 8 * ord(" ") != int(checksum, 8):
            return
        if (name := name.partition(b"\0")[0]).endswith(b"/"):
            return
        path = _plain(name.decode("utf-8", tar.errors))
        start, size = tar.offset + tarfile.BLOCKSIZE, int(digits, 8)
        tar.offset = start + size + -size % tarfile.BLOCKSIZE
        yield _Stored(path, Member(start, archive.file.pin), size)


def _is_end(stream: IO[bytes], offset: int) -> bool:
    """Tell whether a tar has its closing block of zeros at ``offset``, and only zeros after it."""
    stream.seek(offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        return False
    while block := stream.read(_BLOCK_BYTES):
        if block.strip(b"\0"):
            return False
    return True


@contextmanager
def _naming_damage(archive: OpenArchive) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        refuse_as_archive(archive.file.name, archive.file.read(SIGNATURE_BYTES))
        problem = f"not a whole {'zip' if archive.is_zip else 'tar'} archive: {error}"
        raise InputError(problem, place=archive.file.name) from None
