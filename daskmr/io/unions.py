"""``union``: the pairs of several inputs, one input after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from daskmr.core.classes import lazy_dataclass
from daskmr.core.records import BATCH_BYTES, RecordBatch, Source, Split

#: Each part is cut this many times finer than the tasks are, so that its splits fill them evenly.
_FINER = 4


class Union(Source):
    """Sources laid end to end. None of them is a union."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts = parts

    def __str__(self) -> str:
        return describe(self._parts)

    def __repr__(self) -> str:
        return f"<{self}>"

    def parts(self) -> Sequence[Source]:
        return self._parts

    def size(self) -> int:
        return sum(part.size() for part in self._parts)

    def pinned(self) -> Source:
        return Union([part.pinned() for part in self._parts])

    def files(self) -> Sequence[str]:
        return [path for part in self._parts for path in part.files()]

    def columnar(self) -> type | None:
        first, *others = (part.columnar() for part in self._parts)
        return first if all(kind is first for kind in others) else None

    def is_repeatable(self) -> bool:
        return all(part.is_repeatable() for part in self._parts)

    def has_keys(self) -> bool:
        return all(part.has_keys() for part in self._parts)

    def has_columns(self) -> bool:
        return any(part.has_columns() for part in self._parts)

    def splits(self, count: int) -> Sequence[Split]:
        cut = [part.splits(share) for part, share in zip(self._parts, self.shares(count))]
        return [_UnionSplit(splits) for splits in self.dealt(cut, count)]

    def shares(self, count: int) -> list[int]:
        sizes = [part.size() for part in self._parts]
        wanted = _FINER * count if count > 1 else 1
        return [-(-wanted * size // (sum(sizes) or 1)) or 1 for size in sizes]

    def dealt(self, splits: Sequence[Sequence[Any]], count: int) -> list[list[Any]]:
        """Lay the splits end to end, and give each to the task that its middle is in."""
        sizes = [part.size() + 1 for part in self._parts]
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


def describe(parts: Sequence[object]) -> str:
    """Name a union by its first parts."""
    more = f", and {len(parts) - 3:,} more" if len(parts) > 3 else ""
    return ", then ".join(map(str, parts[:3])) + more
