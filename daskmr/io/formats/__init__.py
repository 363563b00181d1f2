"""The file formats, and how a name or a suffix chooses one.

Each has a row in ``FORMATS``. Its ``read_`` function returns a ``FileSource`` around a ``Reader``,
and its ``Writer`` turns pairs into bytes. Listing, splitting, compression and committing come with
those classes. ``docs/contributing.md`` says how to add a format.

A suffix chooses the reader only on the command line, by ``choosing.py``. In Python a bare path is
text, so each ``read_`` function is public.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from daskmr.core.records import Sink
from daskmr.errors import PlanError, shorten
from daskmr.io.files.compression import CODECS, split_compression
from daskmr.io.files.storage import PathLike, StorageOptions, redact

if TYPE_CHECKING:
    from daskmr.io.naming import NamesOption


class Format(NamedTuple):
    """A file format. Its code is only named here, so that a job imports just what it uses."""

    suffixes: tuple[str, ...]
    reader: str | None
    writer: str | None
    #: A binary format has no text encoding, and its compression is inside the file.
    is_binary: bool = False


FORMATS = {
    "text": Format((), "text:read_text", None),
    "tsv": Format((".tsv",), None, "text_writer:TsvWriter"),
    "txt": Format((".txt",), None, "text_writer:TextWriter"),
    "csv": Format((".csv",), "csv.reader:read_csv", "csv.writer:CsvWriter"),
    "jsonl": Format((".jsonl", ".ndjson"), "jsonl:read_jsonl", "jsonl_writer:JsonWriter"),
    "json": Format((), "json_documents:read_json", None),
    "files": Format((), "whole_files:read_files", None),
    "parquet": Format((".parquet",), "parquet:read_parquet", "parquet.writer:ParquetWriter", True),
}
BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}


def load(format: str, role: str) -> Any:
    """Import the ``"reader"`` or the ``"writer"`` of a format."""
    known = {name: code for name, row in FORMATS.items() if (code := getattr(row, role))}
    if format not in known:
        option = "format=" if role == "writer" else "the format"
        raise PlanError(f"{option} must be one of {', '.join(known)}, not {format!r}")
    module, name = known[format].split(":")
    return getattr(import_module(f"{__name__}.{module}"), name)


def write_to(
    path: PathLike,
    *,
    format: str | None = None,
    key: NamesOption = ...,
    value: NamesOption = ...,
    partition_by: str | Sequence[str] | None = None,
    exact: bool = False,
    compression: str | None = None,
    storage_options: StorageOptions = None,
) -> Sink:
    """Return an output for ``Job.run(output=...)``, with more choices than a bare path has.

    An empty result still has its header. That has the fields of dict values if ``value`` names
    them, if they are those of a ``fold``, or if the job only selects or sorts its source's records.
    An empty partitioned table is one part, outside any folder.

    Args:
        path: a path or a URL. It means a folder of parts if it ends in a slash, has no suffix
            or is a folder already. Otherwise it means one file.
        format: ``"tsv"``, ``"txt"``, ``"csv"``, ``"jsonl"`` or ``"parquet"``. The default is the
            suffix, or else TSV.
        key: the name of the keys' column. A tuple of names spreads a tuple over several columns,
            and ``None`` drops the key.
        value: the same for the values, where a tuple of names also picks the fields of a dict.
            By default a dict is spread into all its fields. With ``key`` or ``value``, a line of
            JSON is one flat record, and TSV has a header.
        partition_by: one or several columns, whose values become ``name=value`` folders.
        exact: leave text as it is in CSV, even if a spreadsheet would run it as a formula.
        compression: ``"gzip"``, ``"bz2"``, ``"xz"`` or ``"zstd"``. The default is the suffix.
        storage_options: passed to the fsspec file system of a URL.
    """
    from daskmr.io.naming import Naming
    from daskmr.io.output import FileSink, FolderSink

    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise PlanError(f"output= must be a path, a URL or write_to(...), not {shorten(path)}")
    name = os.fspath(path)
    stem, implied = split_compression(name.rstrip("/" + os.sep))
    suffix = os.path.splitext(stem)[1].lower()
    is_folder = name.endswith(("/", os.sep)) or os.path.isdir(name) or not (suffix or implied)
    is_folder |= partition_by is not None
    if format is None and suffix and suffix not in BY_SUFFIX and not is_folder:
        raise PlanError(
            f"cannot tell a format from the name {redact(name)!r}: end it in"
            f" {', '.join(BY_SUFFIX)}, or in / for a folder, or use write_to(path, format=...)"
        )
    format = format or BY_SUFFIX.get(suffix, "tsv")
    naming = Naming.of(key, value)
    if partition_by is not None:
        naming = naming.partitioned_by(partition_by)
    writer = load(format, "writer").of(compression or implied, naming, bool(exact))
    if compression is not None and compression not in CODECS:
        raise PlanError(f"compression= must be one of {', '.join(CODECS)}, not {compression!r}")
    if FORMATS[format].is_binary:
        if implied or compression in ("bz2", "xz"):
            raise PlanError(
                f"{format.title()} is compressed inside the file: end the name in .{format}, and"
                " choose with write_to(path, compression='zstd') or 'gzip'"
            )
    elif not is_folder and compression not in (None, implied):
        raise PlanError(f"a {compression} file's name must end in {CODECS[compression].suffix}")
    if naming.omitted:
        from daskmr.io.partitioned import PartitionedSink

        return PartitionedSink(name, writer, storage_options)
    return (FolderSink if is_folder else FileSink)(name, writer, storage_options)


def as_sink(output: PathLike | Sink) -> Sink:
    """Return the sink that ``output=`` means."""
    return output if isinstance(output, Sink) else write_to(output)
