"""Refusing input that would be misread: binary files given as text, and tables with a log.

Much of a binary file decodes, and with ``skip_errors`` or a one-byte encoding all of it passes. Its
insides would then be taken for records.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from daskmr.errors import InputError
from daskmr.io.files.storage import Storage, is_hidden

#: How many of a file's first bytes ``refuse_by_content`` needs.
SIGNATURE_BYTES = 512

_ARCHIVE = "an archive of files; it is read as a folder if its name ends in .zip or .tar[.gz]"
_SEVEN_ZIP = "a 7-Zip archive; unpack it first, or use zip or tar"
_WORKBOOK = "a workbook; save the sheet as CSV"
_PARQUET = "Parquet; use read_parquet"
_LOG_FOLDERS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_IN_A_LOG = re.compile(r"((?:.*/)?)(_delta_log|\.hoodie|metadata(?=/[^/]*\.metadata\.json))/")


def _readable(codec: str, suffix: str) -> str:
    return f"{codec} data; it is decompressed, once, if its name has the suffix {suffix}"


def _unreadable(codec: str) -> str:
    return f"{codec} data; decompress it first, or use gzip, bz2, xz or zstd"


_BY_SUFFIX = {
    ".7z": _SEVEN_ZIP,
    **dict.fromkeys((".xlsx", ".ods"), _WORKBOOK),
    ".parquet": _PARQUET,
    # As Hadoop writes these, they have no signature.
    ".lz4": _unreadable("LZ4"),
    ".lzo": _unreadable("LZO"),
    ".snappy": _unreadable("Snappy"),
}
BINARY_SUFFIXES = tuple(_BY_SUFFIX)
# None of these patterns is a likely way for text to begin.
_BY_CONTENT = {
    rb"\x1f\x8b\x08": _readable("gzip", ".gz"),
    rb"BZh[1-9]1AY&SY": _readable("bz2", ".bz2"),
    rb"\xfd7zXZ\0": _readable("xz", ".xz"),
    rb"\x28\xb5\x2f\xfd": _readable("zstd", ".zst"),
    rb"\x78\x9c": _readable("zlib", ".deflate"),
    rb"\x04\x22\x4d\x18": _unreadable("LZ4"),
    rb"\x89LZO\0": _unreadable("LZO"),
    rb"\xff\x06\0\0sNaPpY": _unreadable("Snappy"),
    rb"PK\x03\x04|.{257}ustar(?:\0|  \0)": _ARCHIVE,
    rb"7z\xbc\xaf": _SEVEN_ZIP,
    rb"\xd0\xcf\x11\xe0": _WORKBOOK,
    rb"PAR1\x15": _PARQUET,
    rb"Obj\x01": "an Avro file",
    rb"SEQ\x06": "a Hadoop sequence file",
    rb"ARROW1\0": "an Arrow file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"%PDF-\d\.\d": "a PDF document",
    rb"\x89PNG\r\n": "a PNG image",
    rb"\xff\xd8\xff": "a JPEG image",
}
_SIGNATURE = re.compile(b"|".join(b"(%s)" % pattern for pattern in _BY_CONTENT), re.DOTALL)
# Text with no byte order mark is known by a NUL beside each of its first letters.
_WIDE_ENCODINGS = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"(?:[\t-~]\0){12}": "utf-16-le",
    rb"(?:\0[\t-~]){12}": "utf-16-be",
}
_WIDE_TEXT = re.compile(b"|".join(b"(%s)" % pattern for pattern in _WIDE_ENCODINGS))


def refuse_by_suffix(name: str, suffix: str) -> None:
    """Raise an error if ``suffix`` shows that the file ``name`` is not text."""
    if what := _BY_SUFFIX.get(suffix):
        raise InputError(f"this is not text but {what}", place=name)


def refuse_by_content(
    name: str, start: bytes, encoding: str | None, has_nuls: bool = False
) -> None:
    """Raise an error if the file ``name``, which begins with ``start``, is not such text.

    ``has_nuls`` says that its records end in NULs, so that those are no sign of UTF-16.
    """
    if match := _SIGNATURE.match(start):
        raise InputError(f"this is not text but {_meaning(match, _BY_CONTENT)}", place=name)
    if encoding == "utf-8" and (match := _WIDE_TEXT.match(start)):
        wide = _meaning(match, _WIDE_ENCODINGS)
        if not (has_nuls and wide.startswith("utf-16-")):
            problem = f"this is {wide.upper()} text; pass encoding={wide!r}"
            raise InputError(problem, place=f"{name}:1")


def refuse_as_archive(name: str, start: bytes) -> None:
    """Raise an error if ``start`` shows what an archive that could not be read is instead."""
    if (match := _SIGNATURE.match(start)) and (what := _meaning(match, _BY_CONTENT)) != _ARCHIVE:
        raise InputError(f"this is not an archive but {what}", place=name) from None


def _meaning(match: re.Match[bytes], table: dict[bytes, str]) -> str:
    """Return what ``table`` says of the one of its patterns that matched."""
    return list(table.values())[(match.lastindex or 0) - 1]


def refuse_table(name: str, storage: Storage, root: str, paths: Iterable[str]) -> None:
    """Raise an error if any of the files ``paths``, found below ``root``, is part of a table.

    Delta Lake and its like keep the files of earlier versions. Only their log says which count.
    """
    folders: set[str] = set()
    for path in paths:
        if path.endswith(".parquet"):
            while (path := os.path.dirname(path)) and path not in folders:
                folders.add(path)
    # A folder such as year=2024 is a partition, so the log is further up.
    tables = sorted(folder for folder in folders if "=" not in os.path.basename(folder))
    logs = [f"{table.rstrip('/')}/{log}" for table in tables for log in _LOG_FOLDERS]
    for path in storage.folders_among(logs, root):
        table, log = os.path.split(path)
        if log != "metadata" or any(".metadata.json" in file for file in storage.children(path)):
            raise _table_error(name, table, log)


def refuse_table_in_archive(name: str, members: Iterable[str], chosen: Collection[str]) -> None:
    """Do what ``refuse_table`` does, for the ``chosen`` among the ``members`` of an archive."""
    if parquet := [path for path in chosen if path.endswith(".parquet")]:
        logs = {match.group(1, 2) for match in map(_IN_A_LOG.match, members) if match}
        for table, log in sorted(logs):
            if any(path.startswith(table) for path in parquet):
                raise _table_error(name, table.rstrip("/") or name, log)


def refuse_all_hidden(name: str, paths: Iterable[str]) -> None:
    """Raise an error if a folder that seems empty has ``paths`` within it that may be its data."""
    hidden = {part for path in paths for part in re.split(r"[/\\]", path) if part.startswith("_")}
    hidden = set(filter(is_hidden, hidden))
    # A job that had nothing to write may leave only its marker.
    if hidden and "_SUCCESS" not in hidden:
        raise InputError(
            f"it has no files but under names that start with _, such as {min(hidden)!r}, and those"
            " are left out; to read them, spell the _ in a path or a pattern",
            place=name,
        )


def _table_error(name: str, table: str, log: str) -> InputError:
    return InputError(
        f"the folder {os.path.basename(table)!r} is {_LOG_FOLDERS[log]} table, whose files also"
        " hold rows that were deleted or replaced; export it with its own library, or pass the"
        " list of its current files",
        place=name,
    )
