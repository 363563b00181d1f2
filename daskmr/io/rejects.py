"""The output that ``rejects=`` names: a line of JSON for each record that was set aside.

``record`` is always text, so that the file is a table. It is what the mapper got, as JSON unless it
was text, or else the line that could not be parsed, with its bad bytes escaped. The file is empty
if no record was bad. Within the output's folder, its name must start with ``_``. For a store's
options, ``rejects=`` takes ``write_to(url, storage_options=...)``.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from daskmr.core.records import Pair, Sink
from daskmr.errors import PlanError, shorten
from daskmr.io.files.listing import suffix_of
from daskmr.io.files.storage import PathLike
from daskmr.io.formats import FORMATS, as_sink, write_to
from daskmr.io.json_form import as_json
from daskmr.io.output import FileSink, FolderSink, StagedSink
from daskmr.io.writers import LineWriter

_OTHER_SUFFIXES = {
    suffix for name, format in FORMATS.items() if "json" not in name for suffix in format.suffixes
}


class _RejectsWriter(LineWriter):
    """Writes each value, which is a ``Rejected``, as a record."""

    suffix = ".jsonl"

    def encode(self, pairs: list[Pair]) -> bytes:
        text = "".join(
            as_json({"place": place, "record": _text_of(record), "error": error}) + "\n"
            for _, (place, record, error) in pairs
        )
        return text.encode("utf-8", "backslashreplace")  # JSON's own escape for a lone surrogate.


def _text_of(record: object) -> str:
    """Return some text for any record: that it is bad must not fail the job after all.

    Bad records have no shape in common, and a reader of tables wants one type in a column.
    """
    if isinstance(record, bytes):
        return record.decode("utf-8", "backslashreplace")
    try:
        return record if isinstance(record, str) else as_json(record)
    except (TypeError, ValueError, RecursionError):
        return shorten(record)


def rejects_sink(rejects: PathLike | Sink, output: PathLike | Sink | None) -> Sink:
    """Return the sink that ``rejects=`` means, in a run that also has this ``output``."""
    if isinstance(rejects, _OfSeveralJobs):
        return rejects
    given = rejects if isinstance(rejects, Sink) else write_to(rejects, format="jsonl")
    if (
        not isinstance(given, FileSink | FolderSink)
        or not given.writer.naming.is_default
        or given.writer.suffix != ".jsonl"
        or suffix_of(given.name) in _OTHER_SUFFIXES
    ):
        raise PlanError(f"rejects= is written as JSON Lines, so name a .jsonl file, not {given}")
    other = None if output is None else as_sink(output)
    if isinstance(other, StagedSink) and other.address() == given.address():
        raise PlanError(f"rejects= and output= are both {given}")
    if isinstance(other, FolderSink) and other.would_list(given):
        raise PlanError(
            f"rejects= is in the folder {other}, whose readers would take it for data; put it "
            "elsewhere, or start its name with _"
        )
    return given.written_by(_RejectsWriter(given.writer.compression))


class _OfSeveralJobs(Sink):
    """Collects what jobs would commit to a sink, which the first of them prepares."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.files: list[Any] | None = None

    def __str__(self) -> str:
        return str(self._sink)

    def prepare(self, inputs: Sequence[str]) -> None:
        if self.files is None:
            self._sink.prepare(inputs)
            self.files = []

    def write(self, partition: int, batches: Iterable[Any], memory: Any = None) -> Any:
        return self._sink.write(partition, batches)

    def commit(self, receipts: Sequence[Any]) -> dict[str, int]:
        self.files = [file for files in (self.files, *receipts) for file in files or ()]
        return {}

    def abort(self) -> None:
        """Keep the files of earlier jobs, since this one may start again."""

    def folders(self) -> Sequence[str]:
        return self._sink.folders()


@contextmanager
def shared_rejects(rejects: PathLike | Sink, output: PathLike | Sink | None) -> Iterator[Sink]:
    """Yield a ``rejects=`` for all the jobs of the block, and publish it when they have ended."""
    sink = rejects_sink(rejects, output)
    shared = _OfSeveralJobs(sink)
    try:
        yield shared
        sink.commit([shared.files])
    finally:
        sink.abort()
