"""The input of a task that is too large for memory, such as all the values of one huge key.

Dask loads a task's arguments whole. So this input goes round the shuffle: the task takes its
share of one sender's output after another, and writes each to its own disk.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dask.bag.core import Bag
from dask.task_spec import Task, TaskRef
from distributed import Client, Future, worker_client

from daskmr.engine import graphs
from daskmr.memory.blocks import Store
from daskmr.shuffle.routing import Route
from daskmr.shuffle.segments import Output, Segment

_AHEAD = 2


def _share(outputs: list[Output], route: Route, target: int) -> list[Segment]:
    return route.deal(outputs).get(target, [])


@dataclass
class Fetcher:
    """Stands for the segments that the tasks with ``keys`` send to the task ``target``."""

    keys: Sequence[Any]
    route: Route
    target: int

    def _shares(self, client: Client) -> Iterator[Future[list[Segment]]]:
        asked: deque[Future[list[Segment]]] = deque()
        for key in self.keys:
            arguments = TaskRef(key), self.route, self.target
            asked.append(client.submit(_share, *arguments, pure=False, priority=1))
            if len(asked) == _AHEAD:
                yield asked.popleft()
        while asked:
            yield asked.popleft()

    def fetch(self, store: Store) -> list[Segment]:
        """On a worker: return the segments, with their blocks in ``store``."""
        segments = []
        # This frees the task's thread meanwhile, which the tasks that it waits for may need.
        with worker_client() as client:
            for share in self._shares(client):
                segments += [segment.moved(store.move) for segment in share.result()]
                share.release()
        return segments


def _fetcher(keys: Sequence[Any], route: Route, target: int, anchor: object) -> Fetcher:
    return Fetcher(keys, route, target)


def fetchers(
    title: str, senders: Sequence[Bag], route: Route, targets: Sequence[int]
) -> tuple[dict[int, Task], list[Bag]]:
    """Return the input of each task in ``targets``, and the Bags that those refer to."""
    # The scheduler remembers how to compute a task only while another depends on it. Through the
    # anchor the receivers do, yet hold none of the senders' data.
    anchor = graphs.gathered(f"{title} anchor", len, graphs.mapped(f"{title} sent", len, *senders))
    keys = [part.key for part in graphs.parts(*senders)]
    inputs = {t: Task(None, _fetcher, keys, route, t, *graphs.parts(anchor)) for t in targets}
    return inputs, [anchor]
