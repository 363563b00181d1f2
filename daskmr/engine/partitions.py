"""Pairs that stay where a stage left them: on a cluster, or in a graph that has not run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from dask.task_spec import Task

from daskmr.core.records import Source, Split
from daskmr.engine import graphs
from daskmr.engine.runner import Arguments, StageOutput
from daskmr.engine.spooling import temporary_folder
from daskmr.io.objects import Blocks, BlockSplit
from daskmr.memory.blocks import Block, Store, stream
from daskmr.shuffle.segments import Output, blocks_of


def _length(outputs: list[Output]) -> int:
    return split_of(outputs).length


def split_of(
    outputs: list[Output], lengths: list[int] | None = None, number: int = 0
) -> BlockSplit:
    """Return one partition as a split. Given the ``lengths`` of all, its items get numbers."""
    start = None if lengths is None else sum(lengths[:number])
    blocks = blocks_of(outputs[0].segments)
    length = sum(block.length for block in blocks)
    return BlockSplit(blocks, length, start=start, numbered=lengths is not None)


class Partitions(Source):
    """The plain output of a stage, which the next job on the same Client reads in place."""

    def __init__(self, output: StageOutput, client: Any, numbered: bool = False) -> None:
        self.output = output
        #: The Client that holds the data, or None for a graph.
        self.client = client
        self.numbered = numbered
        self._copy: Blocks | None = None

    def __str__(self) -> str:
        return f"{len(self.output.outputs):,} partitions of an earlier job"

    def size(self) -> int:
        return self.output.size

    def has_columns(self) -> bool:
        return any(summary.has_columns for summary in self.output.summaries)

    def in_place(self, count: int, is_lazy: bool) -> Callable[[], Arguments]:
        """Return what describes its splits to a graph: ``count`` of them, if it can be cut anew.

        A graph that ``is_lazy`` runs when no job is there to look after it.
        """
        (refs, after), lengths = self.output.outputs.in_graph(), None
        if self.numbered:
            counts = graphs.layer("count", [(_length, ref) for ref in refs], after)
            after = [*after, graphs.gathered("counts", list, counts)]
            [lengths] = graphs.partitions_of(after[-1])
        splits = [Task(None, split_of, ref, lengths, n) for n, ref in enumerate(refs)]
        return lambda: (splits, after)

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
