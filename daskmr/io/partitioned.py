"""The output that ``partition_by=`` makes: a folder for each value, with a part from each task."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from daskmr.core.context import current
from daskmr.io.files.partitions import Texts, check_count, folder_names, note_type
from daskmr.io.output import FolderSink, StagedFile
from daskmr.io.writers import Batch
from daskmr.memory.budget import TaskMemory

#: What is used outside a job, where there is no task to have a budget.
_BUDGET = 2**28


class FolderColumn(NamedTuple):
    """A column of ``partition_by=`` that some pair had. In a receipt, these follow the files."""

    column: str
    #: The type of its values, unless they were all None.
    kind: type | None


class PartitionedSink(FolderSink):
    """A table whose writer leaves out some columns, because the names of folders hold them."""

    is_partitioned = True

    def _write(
        self, batches: Iterable[Batch], memory: TaskMemory | None
    ) -> Iterator[StagedFile | FolderColumn]:
        from daskmr.io.folder_numbers import Folders
        from daskmr.io.regrouping import Numbered, grouped

        writer, folders, schema = self.writer, Folders(self.writer.naming), None

        def numbered() -> Iterator[Numbered]:
            nonlocal schema
            for batch in batches:
                numbers = folders.of(batch)
                schema, rows = writer.encoded(batch, schema)
                yield Numbered(numbers, writer.movable(rows, len(numbers)), schema)

        def in_schema(part: Numbered) -> Any:
            rows = part.rows.data
            return rows if part.schema == schema else writer.widened(rows, part.schema, schema)

        # No group comes before the last batch has been read, so the schema is the task's widest.
        memory = memory or TaskMemory(current(), _BUDGET, None, None)
        for number, parts in grouped(numbered(), folders.texts.__len__, memory):
            with self.staging.open_on_worker(path := self.staging.new_path()) as file:
                writer.store(map(in_schema, parts), schema, file)
            yield StagedFile(path, schema, folders.texts[number])
        yield from map(FolderColumn._make, folders.kinds.items())

    def _publish(self, receipts: Sequence[list[Any]]) -> tuple[int, Any]:
        columns = self.writer.naming.omitted
        kinds: dict[str, type | None] = {}
        staged: dict[tuple[Texts, int], list[StagedFile]] = defaultdict(list)
        for number, receipt in enumerate(receipts):
            for item in receipt:
                if isinstance(item, FolderColumn):
                    note_type(kinds, *item)
                else:
                    staged[item.folder, number].append(item)
        if not staged:  # With no file at all, readers would find neither a table nor its columns.
            return super()._publish([[]])
        if lacked := [column for column in columns if column not in kinds]:
            present = self.writer.naming.key_names
            raise ValueError(
                f"partition_by= names {lacked[0]!r}, but no value has such a field, and the key's "
                f"columns are {list(present)}"
            )
        paths = _paths(columns, {texts for texts, _ in staged})
        parts = {
            f"{paths[texts]}/{self._part_name(number, len(receipts))}": files
            for (texts, number), files in staged.items()
        }
        return self._replace(parts, {c: (kinds[c] or str).__name__ for c in columns})


def _paths(columns: Sequence[str], folders: set[Texts]) -> dict[Texts, str]:
    check_count(folders)
    names = [folder_names(column, set(texts)) for column, texts in zip(columns, zip(*folders))]
    return {texts: "/".join(map(dict.__getitem__, names, texts)) for texts in folders}
