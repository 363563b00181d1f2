"""Pairs that stay in the partitions of a Bag: on a cluster, or in a graph that has not run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import Task

from daskmr.core.records import Source, Split
from daskmr.engine import graphs
from daskmr.engine.runner import StageOutput
from daskmr.engine.spooling import temporary_folder
from daskmr.io.objects import Blocks, BlockSplit
from daskmr.memory.blocks import Block, Store, stream
from daskmr.shuffle.segments import Output, blocks_of


def _length(outputs: list[Output]) -> int:
    return sum(block.length for block in blocks_of(outputs[0].segments))


def _split(outputs: list[Output], lengths: list[int] | None, partition: int) -> BlockSplit:
    start = None if lengths is None else sum(lengths[:partition])
    blocks = blocks_of(outputs[0].segments)
    return BlockSplit(blocks, _length(outputs), start=start, numbered=lengths is not None)


class Partitions(Source):
    """The plain output of a stage, which the next job on the same Client reads in place."""

    def __init__(self, output: StageOutput, client: Any, numbered: bool = False) -> None:
        self.output = output
        #: The Client that holds the data, or None for a graph.
        self.client = client
        self.numbered = numbered
        self._copy: Blocks | None = None

    def __str__(self) -> str:
        return f"{self.output.bag.npartitions:,} partitions of an earlier job"

    def size(self) -> int:
        return self.output.size

    def has_columns(self) -> bool:
        return any(summary.has_columns for summary in self.output.summaries)

    def inputs(self) -> tuple[list[Task], list[Bag]]:
        """Return what makes a split of each partition, and the Bags that it refers to."""
        bag, lengths = self.output.bag, None
        after = [bag]
        if self.numbered:
            after.append(graphs.gathered("counts", list, graphs.mapped("count", _length, bag)))
            [lengths] = graphs.parts(after[-1])
        tasks = [Task(None, _split, part, lengths, i) for i, part in enumerate(graphs.parts(bag))]
        return tasks, after

    def blocks(self) -> Iterator[Block]:
        """Fetch the blocks from the cluster. Those of a graph are only ever read in place."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return stream(self.blocks())

    def download(self, limit: int | None = None) -> Blocks:
        """Copy the pairs to this machine's disk, once; or only enough for the first ``limit``."""
        if self._copy is not None:
            return self._copy
        folder, blocks, length = temporary_folder(), [], 0
        with closing(Store(lambda: folder.path)) as store:
            for block in self.blocks():
                blocks.append(block._replace(data=store.move(block.data)))
                length += block.length
                if limit is not None and length >= limit:
                    return Blocks(blocks, folder, self.numbered)
        self._copy = Blocks(blocks, folder, self.numbered)
        return self._copy

    def splits(self, count: int) -> Sequence[Split]:
        return self.download().splits(count)
