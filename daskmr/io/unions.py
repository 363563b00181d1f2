"""``union``: the pairs of several inputs, one input after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import BATCH_BYTES, RecordBatch, Source, Split

#: Each source is cut this many times finer than the tasks are, so that its splits fill them evenly.
_FINER = 4


class Union(Source):
    """Sources laid end to end. None of them is a union."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources

    def __str__(self) -> str:
        return describe(self._sources)

    def __repr__(self) -> str:
        return f"<{self}>"

    def sources(self) -> Sequence[Source]:
        return self._sources

    def size(self) -> int:
        return sum(source.size() for source in self._sources)

    def pinned(self) -> Source:
        return Union([source.pinned() for source in self._sources])

    def files(self) -> Sequence[str]:
        return [path for source in self._sources for path in source.files()]

    def columnar(self) -> type | None:
        first, *others = (source.columnar() for source in self._sources)
        return first if all(kind is first for kind in others) else None

    def is_repeatable(self) -> bool:
        return all(source.is_repeatable() for source in self._sources)

    def has_keys(self) -> bool:
        return all(source.has_keys() for source in self._sources)

    def has_columns(self) -> bool:
        return any(source.has_columns() for source in self._sources)

    def splits(self, count: int) -> Sequence[Split]:
        cut = [source.splits(share) for source, share in zip(self._sources, self.shares(count))]
        return [_UnionSplit(splits) for splits in self.dealt(cut, count)]

    def shares(self, count: int) -> list[int]:
        sizes = [source.size() for source in self._sources]
        wanted = _FINER * count if count > 1 else 1
        return [-(-wanted * size // (sum(sizes) or 1)) or 1 for size in sizes]

    def dealt(self, splits: Sequence[Sequence[Any]], count: int) -> list[list[Any]]:
        """Lay the splits end to end, and give each to the task that its middle is in."""
        sizes = [source.size() + 1 for source in self._sources]
        tasks: list[list[Any]] = [[] for _ in range(count)]
        before, total = 0, sum(sizes)
        for size, own in zip(sizes, splits):
            for number, split in enumerate(own):
                middle = before + size * (2 * number + 1) // (2 * len(own))
                tasks[middle * count // total].append(split)
            before += size
        return list(filter(None, tasks))


@lazy_dataclass
class _UnionSplit(Split):
    splits: Sequence[Split]

    def batches(self, size: int = BATCH_BYTES) -> Iterator[RecordBatch]:
        return chain.from_iterable(split.batches(size) for split in self.splits)

    def __str__(self) -> str:
        return describe(self.splits)


def describe(sources: Sequence[object]) -> str:
    """Name a union by its first sources."""
    more = f", and {len(sources) - 3:,} more" if len(sources) > 3 else ""
    return ", then ".join(map(str, sources[:3])) + more
