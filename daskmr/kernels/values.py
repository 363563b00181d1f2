"""The values of a key that do not fit in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from daskmr.errors import shorten
from daskmr.kernels.blocks import Block, Store, load, stream
from daskmr.kernels.weights import batched
from daskmr.portable import Unsent


class SpilledValues(Sequence[Any]):
    """A read-only sequence whose items are loaded from disk, a block at a time, when it is read."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._length = 0

    def write(self, values: Iterable[Any], store: Store, budget: int) -> SpilledValues:
        """Add ``values`` at the end."""
        for batch in batched(values, budget):
            self._blocks.append(store.put(batch))
            self._length += len(batch)
        return self

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return stream(self._blocks)

    def __reversed__(self) -> Iterator[Any]:
        return chain.from_iterable(reversed(load(block)) for block in reversed(self._blocks))

    def __getitem__(self, index: Any) -> Any:
        wanted = range(self._length)[index]
        if isinstance(wanted, range):
            if wanted.step < 0:
                return self[wanted[-1] : wanted[0] + 1 : -wanted.step][::-1] if wanted else []
            return list(islice(self._from(wanted.start), 0, len(wanted) * wanted.step, wanted.step))
        return next(self._from(wanted))

    def _from(self, start: int) -> Iterator[Any]:
        for number, block in enumerate(self._blocks):
            if start < block.length:
                return islice(stream(self._blocks[number:]), start, None)
            start -= block.length
        return iter(())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return repr(list(self))

    def description(self) -> Unsent:
        """Describe the values for an error, which cannot carry them all."""
        return Unsent(f"{self._length:,} values, starting {shorten(self[:5])}")
