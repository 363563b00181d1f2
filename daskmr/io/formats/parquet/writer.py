"""Writing Parquet, with one schema for all parts. A driver needs Arrow only if theirs differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import IO, Any

from daskmr.core.classes import lazy_dataclass
from daskmr.io.writers import Batch, EncodedRows, OpenFiles, Writer


@lazy_dataclass(frozen=True)
class Schema:
    """An Arrow schema in two forms: one that compares, and one that keeps pandas' own types."""

    serialized: bytes
    pickled: bytes = field(compare=False)


class ParquetWriter(Writer):
    """Columns whose types come from the values. ``compression`` is the one inside the file."""

    def part_suffix(self) -> str:
        return ".parquet"

    def encoded(self, batch: Batch, schema: Schema | None) -> tuple[Schema, Any]:
        from daskmr.io.formats.parquet import encoding

        return encoding.encoded(batch, schema, self.naming)

    def store(self, encoded: Iterable[Any], schema: Schema, file: IO[bytes]) -> None:
        from daskmr.io.formats.parquet import encoding

        encoding.store(encoded, schema, self.compression, file)

    def movable(self, encoded: Any, count: int) -> EncodedRows:
        from daskmr.io.formats.parquet import encoding

        return encoding.TableRows(encoded)

    def widened(self, encoded: Any, schema: Schema, wider: Schema) -> Any:
        from daskmr.io.formats.parquet import encoding

        return encoding.widened_table(encoded, wider)

    def common_schema(self, schemas: Sequence[Schema]) -> Schema:
        if len(schemas) == 1:
            return schemas[0]
        from daskmr.io.formats.parquet import encoding

        return encoding.common_schema(schemas, self.naming)

    def merge(self, files: OpenFiles, schema: Schema, target: IO[bytes]) -> None:
        from daskmr.io.formats.parquet.joining import join

        join(self._in_schema(files, schema), target)

    def _in_schema(self, files: OpenFiles, schema: Schema) -> Iterator[IO[bytes]]:
        """Yield one or more files that have the same rows, all in ``schema``."""
        file = None
        for file, own in files:
            yield from [file] if own == schema else self._rewritten(file, schema)
        if file is None:
            yield from self._rewritten(None, schema)

    def _rewritten(self, file: IO[bytes] | None, schema: Schema) -> Iterator[IO[bytes]]:
        from daskmr.io.formats.parquet import encoding

        return encoding.rewritten(file, schema, self.compression)
