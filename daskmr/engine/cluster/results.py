"""The pairs of a Result that stay on a cluster, and how the driver and later jobs read them."""

from __future__ import annotations

import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from dask.task_spec import Task
from distributed import Client, rejoin, secede

from daskmr.engine import graphs
from daskmr.engine.cluster import connection, driver_store
from daskmr.engine.cluster.driver_store import DriverStore, Reference
from daskmr.engine.cluster.leases import Lease
from daskmr.engine.cluster.outputs import ClusterOutputs
from daskmr.engine.cluster.tasks import until_cancelled
from daskmr.engine.local.pool import ATTEMPTS
from daskmr.engine.partitions import Partitions
from daskmr.engine.runner import Arguments, StageOutput
from daskmr.errors import ClusterError, DaskmrError
from daskmr.io.objects import Blocks, BlockSplit
from daskmr.memory.blocks import Block, LostBlocks, Store, inlined, load
from daskmr.memory.downloading import download, ranges_by_file
from daskmr.plan.sizing import MB
from daskmr.serialize import RemoteError
from daskmr.shuffle.segments import Output, blocks_of

#: About the most bytes that the driver fetches at once.
_BYTES_AT_ONCE = 16 * MB


class _Stretch(NamedTuple):
    """Some consecutive pairs of a Result, within ``outputs``. The first is pair ``start``."""

    outputs: list[Output]
    skip: int
    length: int
    start: int
    numbered: bool

    def split(self) -> BlockSplit:
        blocks = [block for output in self.outputs for block in blocks_of(output.segments)]
        split = Blocks(blocks, None, self.numbered).between(self.skip, self.skip + self.length)
        return replace(split, start=self.start)


def _in_memory(blocks: Sequence[Block]) -> list[Block]:
    copies = download(ranges_by_file(blocks), Store(None), 16 * _BYTES_AT_ONCE)
    return [inlined(copies.find(block)) for block in blocks]


def _read_or_mend(stretch: _Stretch, mender: Reference, lease: object) -> BlockSplit:
    """In a Bag's task: read ``stretch``, and ask the driver to make again what is lost of it."""
    for attempt in range(ATTEMPTS, 0, -1):
        try:
            split = stretch.split()
            return replace(split, blocks=_in_memory(split.blocks))
        except LostBlocks as loss:
            if attempt == 1:
                raise
            question = stretch.start, stretch.start + stretch.length, sorted(loss.ids)
        # This frees the task's thread meanwhile, which the tasks that the driver runs may need.
        secede()
        answer = pickle.loads(
            until_cancelled(driver_store.download, mender, question, ends_subprocesses=False)
        )
        rejoin()
        if isinstance(answer, RemoteError):
            raise answer.open()
        stretch = answer
    raise AssertionError


class _Numbered(NamedTuple):
    """The outputs of a stage, with the number of the first pair of each and of all their pairs."""

    stage: ClusterOutputs
    starts: list[int]
    numbered: bool

    def stretch(self, start: int, stop: int) -> _Stretch:
        first, last = bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)
        skip = start - self.starts[first]
        return _Stretch(self.stage.outputs[first:last], skip, stop - start, start, self.numbered)

    def mend(self, leases: list[Lease], start: int, stop: int, ids: Iterable[str]) -> bytes:
        """Answer ``_read_or_mend``."""
        try:
            self.stage.mend(LostBlocks(ids, "a task could not read it"), leases)
        except DaskmrError as error:
            return pickle.dumps(RemoteError.of(error))
        except Exception as error:  # A Dask collection that was a job's source may raise anything.
            problem = f"a lost part of a Result could not be made again: {error!r}"
            return pickle.dumps(RemoteError.of(ClusterError(problem)))
        return pickle.dumps(self.stretch(start, stop))


class ClusterPartitions(Partitions):
    """Partitions in files on a cluster. They are removed with ``lease``."""

    client: Client

    def __init__(self, output: StageOutput, client: Client, numbered: bool, lease: Lease) -> None:
        super().__init__(output, client, numbered)
        assert isinstance(output.outputs, ClusterOutputs)
        self._lease = lease
        lengths = (summary.metrics.records_out for summary in output.summaries)
        self._pairs = _Numbered(output.outputs, [0, *accumulate(lengths)], numbered)

    def __len__(self) -> int:
        return self._pairs.starts[-1]

    def in_place(self, count: int, is_lazy: bool) -> Callable[[], Arguments]:
        pairs, count = self._pairs, max(1, min(count, len(self)))
        spans = list(pairwise(len(self) * part // count for part in range(count + 1)))
        if not is_lazy:
            return lambda: ([Task(None, _Stretch.split, pairs.stretch(*s)) for s in spans], [])
        connection.address_of(self.client)
        store = DriverStore(self.client)
        mender, lease = store.put_answerer(partial(pairs.mend, [])), self._lease.for_graph(store)
        arguments = mender, *graphs.partitions_of(lease)
        splits = [Task(None, _read_or_mend, pairs.stretch(*span), *arguments) for span in spans]
        return lambda: (splits, [lease])

    def blocks(self) -> Iterator[Block]:
        connection.address_of(self.client)
        stage = self._pairs.stage
        for partition in range(len(stage)):
            done = 0
            for attempt in range(ATTEMPTS, 0, -1):
                try:
                    for block in _blocks_after(done, stage.outputs[partition]):
                        done += block.length
                        yield block
                    break
                except LostBlocks as loss:
                    connection.address_of(self.client)
                    if attempt == 1:
                        raise
                    stage.mend(loss, [])


def _blocks_after(skip: int, output: Output) -> Iterator[Block]:
    """Fetch the blocks of ``output``, a few at a time, without its first ``skip`` pairs."""
    some, size = list[Block](), 0
    for block in blocks_of(output.segments):
        if 0 < skip < block.length:  # The task has run again, and cut its blocks elsewhere.
            yield Store(None).put(load(block)[skip:])
        elif skip <= 0:
            some.append(block)
            if (size := size + block.nbytes) >= _BYTES_AT_ONCE:
                yield from _in_memory(some)
                some, size = [], 0
        skip -= block.length
    yield from _in_memory(some)
