"""The outputs of a job: a file or a folder of parts, in one of several formats."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING

from daskmr.core.records import Sink
from daskmr.errors import PlanError, shorten
from daskmr.io.files.compression import CODECS, split_compression
from daskmr.io.files.storage import PathLike, StorageOptions, discreet
from daskmr.io.sinks.output import FileSink, FolderSink

if TYPE_CHECKING:
    from daskmr.io.sinks.base import Writer

# A writer's module loads when it is chosen, since some need pyarrow.
_WRITERS = {
    "tsv": ("text", "TsvWriter"),
    "txt": ("text", "TextWriter"),
    "csv": ("csv", "CsvWriter"),
    "jsonl": ("jsonl", "JsonWriter"),
    "parquet": ("parquet", "ParquetWriter"),
}
_SUFFIXES = {f".{name}": name for name in _WRITERS} | {".ndjson": "jsonl"}


def write_to(
    path: PathLike,
    *,
    format: str | None = None,
    compression: str | None = None,
    storage_options: StorageOptions = None,
) -> Sink:
    """Return an output for ``Job.run(output=...)``, with more choices than a bare path has.

    Args:
        path: a path or a URL. It means a folder of parts if it ends in a slash, has no suffix
            or is a folder already. Otherwise it means one file.
        format: ``"tsv"``, ``"txt"``, ``"csv"``, ``"jsonl"`` or ``"parquet"``. The default is the
            suffix, or else TSV.
        compression: ``"gzip"``, ``"bz2"``, ``"xz"`` or ``"zstd"``. The default is the suffix.
        storage_options: passed to the fsspec file system of a URL.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise PlanError(f"output= must be a path, a URL or write_to(...), not {shorten(path)}")
    name = os.fspath(path)
    stem, implied = split_compression(name.rstrip("/" + os.sep))
    suffix = os.path.splitext(stem)[1].lower()
    is_folder = name.endswith(("/", os.sep)) or os.path.isdir(name) or not (suffix or implied)
    if format is None and suffix and suffix not in _SUFFIXES and not is_folder:
        raise PlanError(
            f"cannot tell a format from the name {discreet(name)!r}: end it in"
            f" {', '.join(_SUFFIXES)}, or in / for a folder, or use write_to(path, format=...)"
        )
    format = format or _SUFFIXES.get(suffix, "tsv")
    if format not in _WRITERS:
        raise PlanError(f"format= must be one of {', '.join(_WRITERS)}, not {format!r}")
    if compression is not None and compression not in CODECS:
        raise PlanError(f"compression= must be one of {', '.join(CODECS)}, not {compression!r}")
    if format == "parquet":
        if implied or compression in ("bz2", "xz"):
            raise PlanError(
                "Parquet is compressed inside the file: end the name in .parquet, and choose"
                " with write_to(path, compression='zstd') or 'gzip'"
            )
    elif not is_folder and compression not in (None, implied):
        raise PlanError(f"a {compression} file's name must end in {CODECS[compression].suffix}")
    module, kind = _WRITERS[format]
    writer: Writer = getattr(import_module(f"daskmr.io.sinks.{module}"), kind)(
        compression or implied
    )
    return (FolderSink if is_folder else FileSink)(name, writer, storage_options)


def as_sink(output: PathLike | Sink) -> Sink:
    """Return the sink that ``output=`` means."""
    return output if isinstance(output, Sink) else write_to(output)
