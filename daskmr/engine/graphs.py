"""The Bag graphs: layers of tasks, and the ``foldby`` and ``groupby`` shuffles between them.

Only parcels of serialized blocks pass through those two. On raw records they would split equal
keys, share accumulators and hash every key slowly.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from dask.bag.core import Bag
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize

from daskmr.engine.routes import Route
from daskmr.kernels.parcels import Output, Parcel

Labelled = tuple[int, list[Parcel]]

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
    # The dashboard cuts a name at a hyphen. Dask would answer a repeated key from memory.
    return re.sub(r"\W+", "_", title).strip("_") + "-" + uuid.uuid4().hex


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


def _address(
    outputs: list[Output], route: Route, labels: Sequence[int], leave_out: Collection[int]
) -> list[Labelled]:
    dealt = route.deal(outputs).items()
    return [(labels[target], parcels) for target, parcels in dealt if target not in leave_out]


def _concatenate(lists: list[list[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


def _label(item: Labelled) -> int:
    return item[0]


def _append(items: list[Labelled], item: Labelled) -> list[Labelled]:
    items.append(item)
    return items


def _unpack(groups: Iterable[tuple[int, list[Labelled]]], label: int, alone: bool) -> list[Parcel]:
    found = dict(groups)
    if alone and found.keys() - {label}:
        raise RuntimeError("this version of Dask places the keys of Bag.groupby in another way")
    return _concatenate([parcels for _, parcels in found.get(label, ())])


def shuffle(
    title: str,
    senders: Sequence[Bag],
    route: Bag,
    count: int,
    by_foldby: bool,
    leave_out: Collection[int] = (),
) -> tuple[Bag, list[Task]]:
    """Move the parcels of ``senders`` to ``count`` tasks, along the ``Route`` in ``route``.

    Return the shuffled Bag, and for each task what takes its parcels from it. The tasks in
    ``leave_out`` get nothing.
    """
    labels = tuple(range(count)) if by_foldby else _labels(count)
    # In a layer of their own, so that a large job does not repeat them in every task.
    shared = data_layer(f"{title} labels", [labels])
    outputs = [part for sender in senders for part in parts(sender)]
    tasks = [(_address, part, *parts(route), *parts(shared), leave_out) for part in outputs]
    addressed = layer(f"{title} route", tasks, [*senders, route, shared])
    if by_foldby:
        shuffled = addressed.foldby(_label, _append, list, operator.add)
        holders = parts(shuffled) * count
    else:
        # `groupby` has as many partitions as it is given, and tasks by the square of that.
        refs = parts(addressed)
        edges = [len(refs) * target // count for target in range(count + 1)]
        merged = [(_concatenate, List(*refs[a:b])) for a, b in itertools.pairwise(edges)]
        even = addressed if len(refs) == count else layer(f"{title} merge", merged, [addressed])
        shuffled = even.groupby(_label, shuffle="tasks", max_branch=_MAX_BRANCH)
        holders = parts(shuffled)
    return shuffled, [Task(None, _unpack, *each, not by_foldby) for each in zip(holders, labels)]
