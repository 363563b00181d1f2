"""How the command line chooses a reader for its inputs, and passes its flags on to it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

from daskmr.core.records import Source
from daskmr.errors import PlanError
from daskmr.io.files.compression import archive_kind
from daskmr.io.files.input_file import Piece
from daskmr.io.files.listing import Paths, as_names, find_files, pin_files, suffix_of
from daskmr.io.formats import BY_SUFFIX, FORMATS, load


def read_in_format(paths: Paths, *, format: str | None = None, **options: Any) -> Source:
    """Return a source in ``format``, or else in the one that the files' suffixes name.

    Tables in several formats make a union. ``options`` go to the reader, unless they are ``None``.
    """
    names, options = as_names(paths), {n: each for n, each in options.items() if each is not None}
    formats = [format] * len(names) if format else _formats(names, "key" in options)
    runs = groupby(zip(formats, names), lambda each: each[0])
    sources = [_read(own, [name for _, name in run], options) for own, run in runs]
    if len(sources) == 1:
        return sources[0]
    from daskmr.io.unions import Union

    return Union(sources)


def _read(format: str, names: list[str], options: dict[str, Any]) -> Source:
    read = load(format, "reader")
    for name in options.keys() - inspect.signature(read).parameters:
        if name == "encoding":
            raise PlanError(f"a {format.title()} file has no encoding to choose")
        raise PlanError(f"--{name} does not apply to the format {format}; see --format")
    source: Source = read(names, **options)
    return source


def _formats(names: Sequence[str], has_key: bool) -> list[str]:
    """Return the format of each input. Lines cannot be mixed with the records of a table."""
    formats = [input_format([name], has_key) for name in names]
    if "text" in formats and len(set(formats)) > 1:
        return [input_format(names, has_key)] * len(names)
    return formats


def input_format(names: Sequence[str], has_key: bool = False) -> str:
    """Return the one format that the suffixes of some inputs name.

    A suffix that names no reader, such as ``.tsv``, means text. So does ``.json``, which many files
    of lines have, unless the records are to have a key.
    """
    examples: dict[str, str] = {}
    for name in _file_names(names):
        suffix = suffix_of(name)
        format = "json" if has_key and suffix == ".json" else BY_SUFFIX.get(suffix, "text")
        examples.setdefault(format if FORMATS[format].reader else "text", name)
    if len(examples) > 1:
        found = " and ".join(f"{name} is {format}" for format, name in examples.items())
        raise PlanError(f"the inputs are in several formats: {found}; choose one with --format")
    return next(iter(examples), "text")


def _file_names(names: Sequence[str]) -> Iterator[str]:
    """Yield the name of each file, but of only the first in an archive that is slow to list."""
    for found in find_files(names, archives=True):
        if not archive_kind(found[2].path):
            yield found[0]
            continue
        for file in pin_files([found], archives=True):
            if not file.storage.is_unlisted:
                yield file.name
                continue
            with closing(file.storage.pieces(iter([Piece(file)]))) as pieces:
                yield from (piece.file.name for _, piece in zip(range(1), pieces))
