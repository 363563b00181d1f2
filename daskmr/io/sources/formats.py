"""Choosing a reader by a format's name or by the names of the files."""

from __future__ import annotations

from daskmr.core.records import Source
from daskmr.errors import PlanError
from daskmr.io.files.listing import Paths, as_names, find_files, suffix_of
from daskmr.io.files.storage import StorageOptions
from daskmr.io.sources.csv import read_csv
from daskmr.io.sources.parquet import read_parquet
from daskmr.io.sources.text import read_text

FORMATS = ("text", "csv", "jsonl", "parquet")

_BY_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}


def read_files(
    paths: Paths,
    *,
    format: str | None = None,
    encoding: str | None = None,
    storage_options: StorageOptions = None,
) -> Source:
    """Return a source in one of ``FORMATS``: by default, the one that the files' suffixes name.

    Any other suffix, ``.tsv`` included, means text.
    """
    names = as_names(paths)
    format = format or _by_suffix(names, storage_options)
    if format == "text":
        return read_text(names, encoding=encoding, storage_options=storage_options)
    if format == "csv":
        return read_csv(names, encoding=encoding, storage_options=storage_options)
    if format == "jsonl":
        from daskmr.io.sources.jsonl import read_jsonl  # The only one that imports its library.

        return read_jsonl(names, encoding=encoding, storage_options=storage_options)
    if format != "parquet":
        raise PlanError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    if encoding is not None:
        raise PlanError("a Parquet file has no encoding to choose")
    return read_parquet(names, storage_options=storage_options)


def _by_suffix(names: tuple[str, ...], options: StorageOptions) -> str:
    examples: dict[str, str] = {}
    for file in find_files(names, options):
        examples.setdefault(_BY_SUFFIX.get(suffix_of(file.name), "text"), file.name)
    if len(examples) > 1:
        found = " and ".join(f"{name} is {format}" for format, name in examples.items())
        raise PlanError(f"the inputs are in several formats: {found}; choose one with --format")
    return next(iter(examples), "text")
