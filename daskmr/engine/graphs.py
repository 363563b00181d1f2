"""The Bag graphs: layers of tasks, and the ``foldby`` and ``groupby`` shuffles between them.

Only segments of serialized blocks pass through those two. On raw records they would split equal
keys, share accumulators and hash every key slowly.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import pickle
import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.bag.core import Bag
from dask.base import annotate
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import key_split

from daskmr.engine.names import task_name
from daskmr.shuffle.routing import Route
from daskmr.shuffle.segments import Output, Segment

# `groupby` shuffles in as many stages as it needs to keep each task's inputs under this number.
_MAX_BRANCH = 16


def layer(title: str, tasks: Iterable[Sequence[Any]], after: Iterable[Any] = ()) -> Bag:
    """Return a Bag with a partition for each ``(function, *arguments)`` in ``tasks``.

    Arguments may refer to the collections in ``after``.
    """
    name = _unique(title)
    graph: dict[Any, Any] = {(name, i): Task((name, i), *task) for i, task in enumerate(tasks)}
    return Bag(HighLevelGraph.from_collections(name, graph, list(after)), name, len(graph))


def data_layer(title: str, values: Iterable[Any]) -> Bag:
    """Return a Bag whose partitions are ``values``, taken as they are."""
    name = _unique(title)
    graph: dict[Any, Any] = {
        (name, i): DataNode((name, i), value) for i, value in enumerate(values)
    }
    return Bag(HighLevelGraph.from_collections(name, graph), name, len(graph))


def _unique(title: str) -> str:
    # Dask would answer a repeated key from memory.
    return f"{task_name(title)}-{uuid.uuid4().hex}"


def parts(bag: Bag) -> list[TaskRef]:
    """Refer to each partition of ``bag``."""
    return [TaskRef((bag.name, i)) for i in range(bag.npartitions)]


@functools.lru_cache(maxsize=32)
def _labels(count: int) -> tuple[int, ...]:
    """Return, for each partition of a ``groupby`` over ``count``, a key that lands there.

    ``groupby`` chooses its own number of partitions, and places a key by its token.
    """
    stages = math.ceil(math.log(count) / math.log(_MAX_BRANCH)) or 1
    total = (math.ceil(count ** (1 / stages)) if stages > 1 else count) ** stages
    found: dict[int, int] = {}
    for label in itertools.takewhile(lambda _: len(found) < total, itertools.count()):
        found.setdefault(int(tokenize(label), 16) % total, label)
    return tuple(found[target] for target in range(count))


@dataclass(slots=True)
class _Bundle:
    """The segments that go down one lane, by the task that gets them.

    Those that hold their own bytes are pickled. Dask spills and moves a bundle several times, and
    thousands of small blocks would slow that, and leave the worker's heap too scattered to shrink.
    """

    label: int
    segments: dict[int, list[Segment] | bytes]
    nbytes: int = 0

    def __sizeof__(self) -> int:
        return self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask writes such buffers as they are. Other bytes it copies, and searches through.
        shares = {
            target: pickle.PickleBuffer(share) if isinstance(share, bytes) else share
            for target, share in self.segments.items()
        }
        return _loaded_bundle, (self.label, shares, self.nbytes)


def _loaded_bundle(label: int, shares: dict[int, Any], nbytes: int) -> _Bundle:
    # A buffer may be a view that would keep all of its neighbours in memory.
    segments = {
        to: share if isinstance(share, list) else bytes(share) for to, share in shares.items()
    }
    return _Bundle(label, segments, nbytes)


def _address(
    senders: list[list[Output]], route: Route, labels: Sequence[int], leave_out: Collection[int]
) -> list[_Bundle]:
    bundles: dict[int, _Bundle] = {}
    for target, segments in route.deal(itertools.chain.from_iterable(senders)).items():
        if target not in leave_out:
            label = labels[target % len(labels)]
            bundle = bundles.setdefault(label, _Bundle(label, {}))
            in_memory = all(isinstance(b.data, bytes) for p in segments for b in p.blocks)
            bundle.segments[target] = pickle.dumps(segments, 5) if in_memory else segments
            bundle.nbytes += sum(segment.__sizeof__() for segment in segments)
    return list(bundles.values())


def _label(bundle: _Bundle) -> int:
    return bundle.label


def _append(bundles: list[_Bundle], bundle: _Bundle) -> list[_Bundle]:
    bundles.append(bundle)
    return bundles


def _urgency(key: Any) -> int:
    """Have a partition cut up while it is in memory. Dask would read it back for each piece."""
    return int(key_split(key) == "shuffle-split")


def _unpack(
    groups: Iterable[tuple[int, list[_Bundle]]], target: int, label: int, alone: bool
) -> list[Segment]:
    found = dict(groups)
    if alone and found.keys() - {label}:
        raise RuntimeError("this version of Dask places the keys of Bag.groupby in another way")
    shares = (bundle.segments.get(target, []) for bundle in found.get(label, ()))
    return [
        p for share in shares for p in (pickle.loads(share) if isinstance(share, bytes) else share)
    ]


def shuffle(
    title: str,
    senders: Sequence[Bag],
    route: Bag,
    count: int,
    lanes: int,
    by_foldby: bool,
    leave_out: Collection[int] = (),
) -> tuple[Bag, list[Task]]:
    """Move the segments of ``senders`` to ``count`` tasks, along the ``Route`` in ``route``.

    Senders and receivers take turns among ``lanes`` partitions, since ``groupby`` adds dozens of
    tasks for each of its own. Return the shuffled Bag, and for each task what takes its segments
    from it. The tasks in ``leave_out`` get nothing.
    """
    labels = tuple(range(lanes)) if by_foldby else _labels(lanes)
    # In a layer of their own, so that a large job does not repeat them in every task.
    shared = data_layer(f"{title} labels", [labels])
    outputs = [part for sender in senders for part in parts(sender)]
    tasks = [
        (_address, List(*outputs[lane::lanes]), *parts(route), *parts(shared), leave_out)
        for lane in range(lanes)
    ]
    addressed = layer(f"{title} route", tasks, [*senders, route, shared])
    if by_foldby:
        shuffled = addressed.foldby(_label, _append, list, operator.add)
        holders = parts(shuffled) * lanes
    else:
        with annotate(priority=_urgency):
            shuffled = addressed.groupby(_label, shuffle="tasks", max_branch=_MAX_BRANCH)
        holders = parts(shuffled)
    return shuffled, [
        Task(None, _unpack, holders[target % lanes], target, labels[target % lanes], not by_foldby)
        for target in range(count)
    ]
