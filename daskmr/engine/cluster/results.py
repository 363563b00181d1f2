"""Pairs that stay on a cluster, and what the driver must keep so that they can be made again."""

from __future__ import annotations

import shutil
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dask.bag.core import Bag
from distributed import Client, Future, futures_of

from daskmr.engine.cluster.driver_store import DriverStore
from daskmr.engine.cluster.waiting import awaiting
from daskmr.engine.partitions import Partitions
from daskmr.engine.runner import temporary_folder
from daskmr.memory.blocks import Block
from daskmr.plan.sizing import MB
from daskmr.shuffle.segments import blocks_of

#: The scheduler remembers every task that a live result came from, so a loop would grow the graph
#: without end. A result that is more stages than this from its origins is copied to the driver.
LONGEST_LINEAGE = 24
_READ_AHEAD_BYTES = 16 * MB

# By future, so that a lineage lasts as long as a Result or any Bag that was made from it.
_lineages: weakref.WeakKeyDictionary[Future[Any], Lineage] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Lineage:
    """How many stages lie behind some results, and the supplies that their tasks drew on."""

    stages: int
    supplies: frozenset[DriverStore]

    @classmethod
    def of(cls, futures: Iterable[Future[Any]]) -> Lineage:
        """Return all that lies behind ``futures``."""
        known = {_lineages[future] for future in futures if future in _lineages}
        stages = max((lineage.stages for lineage in known), default=0)
        return cls(stages, frozenset().union(*(lineage.supplies for lineage in known)))

    def extend(self, supply: DriverStore, futures: Iterable[Future[Any]]) -> None:
        """Note that ``futures`` come from one more stage, which may have drawn on ``supply``."""
        longer = Lineage(self.stages + 1, self.supplies | {supply})
        _lineages.update(dict.fromkeys(futures, longer))


def in_order(bag: Bag) -> list[Future[Any]]:
    """Return the future of each partition of a persisted Bag."""
    by_key = {future.key: future for future in futures_of(bag)}
    return [by_key[bag.name, partition] for partition in range(bag.npartitions)]


class OnWorkers(Partitions):
    """Partitions in the memory, or on the disks, of the workers of the Client ``home``."""

    home: Client

    def blocks(self) -> Iterator[Block]:
        futures = in_order(self.held.bag)
        at_once = max(1, _READ_AHEAD_BYTES * len(futures) // max(1, self.held.size))
        at_once = min(at_once, 16)  # In case the bytes are all in a few neighbours.
        for start in range(0, len(futures), at_once):
            wanted = futures[start : start + at_once]
            with awaiting(self.home, wanted):
                outputs = self.home.gather(wanted)
            for [output] in outputs:
                yield from blocks_of(output.segments)

    def is_due_for_a_copy(self) -> bool:
        """Tell whether the lineage should be cut, and the driver has the disk for that."""
        if Lineage.of(futures_of(self.held.bag)).stages <= LONGEST_LINEAGE:
            return False
        folder = temporary_folder()
        # The next job makes a copy of its own, which outlives this one.
        return 4 * self.held.size < shutil.disk_usage(folder.path).free
