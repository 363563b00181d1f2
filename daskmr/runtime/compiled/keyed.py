"""Reading a source that has ``key=`` as columns, for an operator that is not a mapper."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from daskmr.columnar import Unsupported, require
from daskmr.columnar.columns import for_stream
from daskmr.columnar.columns.producing import Columns
from daskmr.plan import operators as ops
from daskmr.runtime.compiled import arguments
from daskmr.runtime.compiled.path_choice import PathChoice
from daskmr.runtime.spec import Attempt
from daskmr.runtime.streams import Places, Stream, read_batches


def read(operator: ops.ReadColumns, attempt: Attempt) -> Stream:
    """Give the pairs of the task's splits as columns, and as rows where a batch makes none.

    If what follows takes the ``keys_only``, the records are not converted.
    """
    memory, places, choice = attempt.memory, Places(), PathChoice()
    room = min(arguments.JOINED_BYTES, memory.share // 16)

    def columns_of(given: arguments.Arguments) -> Columns | None:
        with suppress(Unsupported), choice.trying():
            own_keys, records = given.columns(room if choice.is_going_well else 0)
            require(len(records) and not given.odd_rows, "records that only Python can read")
            keys = for_stream(own_keys())
            records = records.in_transit() if operator.is_moved_next else records
            return Columns(keys, keys if operator.keys_only else for_stream(records))
        return None

    def batches() -> Iterator[Any]:
        source = read_batches(attempt.splits(), memory.batch_bytes)
        for given in arguments.from_files(source, dict, by_file=False):
            if pairs := columns_of(given):
                given.count_as_compiled(len(pairs.keys))
                memory.metrics.tallies["batches read as columns"] += len(given)
                places.at_columns(given.place)
                yield pairs
            else:
                rows = given.rows()
                places.at_rows(rows.locate)
                yield from rows.batches

    return Stream(batches(), places, has_columns=True)
