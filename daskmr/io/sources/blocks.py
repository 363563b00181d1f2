"""Splits and batches of pairs that are in blocks: a list, or an earlier stage's output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from daskmr.core.context import current
from daskmr.core.records import BATCH_BYTES, Batch, Pair, Split
from daskmr.memory.blocks import Block, load


@dataclass
class PairBatch(Batch):
    """Pairs that were in memory. The first is record number ``start``, if numbers mean anything."""

    items: list[Pair]
    start: int | None = None

    def records(self) -> list[Pair]:
        return self.items

    def pairs(self, records: Iterator[Pair]) -> Iterator[Pair]:
        return records

    def place(self, index: int) -> str | None:
        return None if self.start is None else f"record {self.start + index}"


@dataclass
class BlockSplit(Split):
    """The pairs in some blocks, without the first ``skip`` and up to ``length`` of them."""

    blocks: Sequence[Block]
    length: int
    skip: int = 0
    #: The number of its first record in the whole source, or None for a stage's output.
    start: int | None = None
    #: Whether the blocks hold bare items, whose keys are their numbers.
    numbered: bool = False

    def batches(self, size: int = BATCH_BYTES) -> Iterator[Batch]:
        done, skip = 0, self.skip
        current().progress.records += self.length
        for block in self.blocks:
            items = load(block)[skip : skip + self.length - done]
            start = None if self.start is None else self.start + done
            done, skip = done + len(items), 0
            yield PairBatch(list(enumerate(items, start or 0)) if self.numbered else items, start)

    def __str__(self) -> str:
        if self.start is None:
            return f"{self.length:,} pairs of the stage before"
        return f"records {self.start} to {self.start + self.length - 1}"
