"""The ``name=value`` folders of a partitioned table, as Hive, Spark, DuckDB and Arrow spell them.

A folder's name is only text. So daskmr lists the types of its own tables' columns in the manifest,
from which its readers give the values back as they were written.

A column's name starts with a letter or a digit, and may also have spaces, ``_`` and ``-``. It holds
``None`` and one of text, integers, floats, decimals, bools, dates or datetimes. Values are escaped:
``"a/b"`` is ``k=a%2Fb``, and ``".."`` is ``k=.%2E``. ``"us"`` and ``"US"``, which some disks do not
tell apart, are ``k=us`` and ``k=%55%53``. ``""`` is ``k=``, which Spark does not read.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote

from daskmr.errors import InputError, shorten
from daskmr.io.files.storage import JOURNAL, MANIFEST, Storage, is_hidden, without_query

#: The manifest's entry for the types of the columns.
TYPES = "folder types"
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
#: What no reader takes for a hidden name. DuckDB undoes no escapes before the equals sign.
COLUMN_NAME = re.compile(r"[^\W_][\w -]*")
#: The types that a column may have, subclasses first, each with the function that reads its text.
KINDS: dict[type, Callable[[str], Any]] = {
    str: str,
    bool: "true".__eq__,
    int: int,
    float: float,
    Decimal: Decimal,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
}
_PARSERS = {kind.__name__: parse for kind, parse in KINDS.items()}
_FOLDER = re.compile(r"([^=]+)=([^=]*)")
# Windows drops a dot or a space from the end of a name.
_UNSAFE = re.compile(r"[^\w .,@()~-]|[ .]\Z")
_NOT_CASELESS = re.compile(r"[^a-z0-9_-]")
_OWN_PART = re.compile(r"part-\d{5,}\..*")
_LONGEST_NAME = 255
MOST_FOLDERS = 100_000

#: What names one folder: the text of each of the columns, or None for a gap.
Texts = tuple[str | None, ...]
Manifest = dict[str, Any]


def check_count(folders: Collection[Texts]) -> None:
    """Refuse a table of more folders than anyone could want."""
    if len(folders) > MOST_FOLDERS:
        raise ValueError(
            f"partition_by= would make over {MOST_FOLDERS:,} folders; choose a column with fewer "
            "values, such as a day in place of a moment"
        )


def note_type(kinds: dict[str, type | None], column: str, kind: type | None) -> None:
    """Add a column's type to ``kinds``. A second type is refused, since 1 and "1" look alike."""
    known = kinds[column] = kinds.get(column) or kind
    if known and kind and known is not kind:
        names = " and ".join(sorted([known.__name__, kind.__name__]))
        raise TypeError(
            f"column {column!r} has both {names}, but a column of folders holds one type; convert "
            "the values"
        )


def _escaped(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())


def _escaped_if_needed(match: re.Match[str]) -> str:
    """Spark reads each escape as one character, so those beyond ASCII stay if they can."""
    character = match[0]
    return _escaped(character) if character.isascii() or not character.isprintable() else character


def folder_name(column: str, text: str | None, is_caseless: bool = False) -> str:
    """Return a name that any file system takes, and that no listing leaves out."""
    if text is None:
        return f"{column}={HIVE_NULL}"
    try:
        if is_caseless:
            spelled = _NOT_CASELESS.sub(lambda match: _escaped(match[0]), text)
        else:
            spelled = _UNSAFE.sub(_escaped_if_needed, text)
    except UnicodeEncodeError:
        raise ValueError(f"{column}={shorten(text)} is not valid text for a folder") from None
    # Some versions of DuckDB read NULL as they do Hive's own word.
    if spelled == HIVE_NULL or spelled.upper() == "NULL" or is_hidden(f"{column}={spelled}"):
        spelled = spelled[:-1] + _escaped(spelled[-1])
    if len((name := f"{column}={spelled}").encode()) > _LONGEST_NAME:
        raise ValueError(
            f"{column}={shorten(text)} is too long for a folder's name, which has at most "
            f"{_LONGEST_NAME} bytes"
        )
    return name


def folder_names(column: str, texts: Collection[str | None]) -> dict[str | None, str]:
    """Return a name for each of a column's distinct values.

    The disks of macOS and Windows do not tell ``US`` from ``us``, nor one way to spell an accent
    from another. Values that would share a folder there have all but their small letters escaped.
    """
    names = {text: folder_name(column, text) for text in texts}
    folded = {text: normalize("NFD", name).upper().casefold() for text, name in names.items()}
    times = Counter(folded.values())
    return names | {t: folder_name(column, t, True) for t in names if times[folded[t]] > 1}


def folder_columns(name: str, types: Mapping[str, str]) -> dict[str, Any]:
    """Return the columns that a partitioned table keeps in the path ``name``, as ``year=2024``.

    A value is ``None`` for Hive's null, and otherwise text, unless ``types`` names its type.
    """
    path = without_query(name).replace(os.sep, "/")
    matches = filter(None, map(_FOLDER.fullmatch, path.split("/")[:-1]))
    texts = {unquote(m[1]): None if m[2] == HIVE_NULL else unquote(m[2]) for m in matches}
    parsers = {column: _PARSERS.get(kind, str) for column, kind in types.items()}
    return {c: None if text is None else parsers.get(c, str)(text) for c, text in texts.items()}


def types_in_table(path: str, manifest_in: Callable[[str], Manifest]) -> Mapping[str, str] | None:
    """Return the types of the columns in the folders of a file, if a manifest lists it."""
    *folders, base = path.replace(os.sep, "/").split("/")
    depth = len(folders)
    while depth and _OWN_PART.fullmatch(base) and _FOLDER.fullmatch(folders[depth - 1]):
        depth -= 1
    # The table's own folder may be named like a partition too.
    for top in range(depth, len(folders)):
        manifest = manifest_in("/".join(folders[:top]))
        if "/".join([*folders[top:], base]) in manifest.get("parts", ()):
            return manifest.get(TYPES)
    return None


def parse_manifest(data: bytes) -> Manifest:
    """Return what a manifest says, or nothing if it is another program's file of that name."""
    with suppress(ValueError, LookupError, TypeError):
        if (content := json.loads(data))["written by"] == "daskmr":
            return dict(content)
    return {}


class Tables:
    """Finds which of daskmr's partitioned tables some files are in. It asks each folder once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._manifests: dict[str, Manifest] = {}

    def types_of(self, name: str, path: str) -> Mapping[str, str] | None:
        """Do ``types_in_table`` for the file at ``path``, which messages call ``name``."""
        return types_in_table(path, lambda folder: self._manifest_in(folder, name))

    def _manifest_in(self, folder: str, name: str) -> Manifest:
        if folder not in self._manifests:
            self._manifests[folder] = {}
            # Access may be limited to one partition.
            with suppress(FileNotFoundError, PermissionError):
                if self._storage.entry(f"{folder}/{JOURNAL}"):
                    problem = "a job has not finished replacing this table"
                    raise InputError(f"{problem}; wait, or run that job again", place=name)
                with self._storage.open(f"{folder}/{MANIFEST}") as file:
                    self._manifests[folder] = parse_manifest(file.read())
        return self._manifests[folder]
