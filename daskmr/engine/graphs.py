"""The Bag graphs: layers of tasks, and the ``groupby`` shuffle between them.

Only segments pass through ``groupby``, and those usually just refer to blocks in files. On raw
records it would split equal keys, and hash every key slowly.
"""

from __future__ import annotations

import functools
import itertools
import math
import pickle
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.bag.core import Bag
from dask.base import annotate
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import key_split

from daskmr.errors import redact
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


def mapped(title: str, fn: Callable[[Any], Any], bag: Bag) -> Bag:
    """Return a Bag with the result of ``fn`` for each partition of ``bag``."""
    return layer(title, [(fn, one) for one in partitions_of(bag)], [bag])


def gathered(title: str, fn: Callable[[Any], Any], bag: Bag) -> Bag:
    """Return a Bag whose one partition is the result of ``fn`` for a list of all of ``bag``'s."""
    return layer(title, [(fn, List(*partitions_of(bag)))], [bag])


def partitions_of(*bags: Bag) -> list[TaskRef]:
    """Refer to each partition of ``bags``."""
    return [TaskRef((bag.name, i)) for bag in bags for i in range(bag.npartitions)]


def _unique(title: str) -> str:
    """Name a layer. The dashboard cuts at a hyphen, and its bars show twelve characters.

    >>> _unique("word count stage 2 (reduce total)").split("-")[0]
    '2_reduce_total_in_word_count'
    >>> _unique("word count stage 2 (reduce total) route").split("-")[0]
    '2_route_in_word_count'
    """
    if match := re.fullmatch(r"(.*) stage (\d+) \((.*)\)([ a-z]*)", title, re.DOTALL):
        job, number, steps, purpose = match.groups()
        title = f"{number} {purpose or steps} in {job}"
    # Dask would answer a repeated key from memory.
    return re.sub(r"\W+", "_", redact(title)).strip("_") + f"-{uuid.uuid4().hex}"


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
class _Shard:
    """The segments that go from one partition of a shuffle to another, by the task that gets them.

    Where they are many, they are pickled. Dask moves a shard several times, and thousands of small
    objects would slow that.
    """

    label: int
    segments: dict[int, list[Segment] | bytes]
    nbytes: int = 0

    def __sizeof__(self) -> int:
        return self.nbytes


def _pack(senders: list[list[Output]], route: Route, labels: Sequence[int]) -> list[_Shard]:
    shards: dict[int, _Shard] = {}
    for target, segments in route.deal(itertools.chain.from_iterable(senders)).items():
        label = labels[target % len(labels)]
        shard = shards.setdefault(label, _Shard(label, {}))
        shard.segments[target] = pickle.dumps(segments, 5) if len(labels) > 2 else segments
        shard.nbytes += sum(segment.__sizeof__() for segment in segments)
    return list(shards.values())


def _unpack(groups: Iterable[tuple[int, list[_Shard]]], target: int, label: int) -> list[Segment]:
    found, segments = dict(groups), list[Segment]()
    if found.keys() - {label}:
        raise RuntimeError("this version of Dask places the keys of Bag.groupby in another way")
    for shard in found.get(label, ()):
        share = shard.segments.get(target, [])
        segments += pickle.loads(share) if isinstance(share, bytes) else share
    return segments


def _label(shard: _Shard) -> int:
    return shard.label


def _urgency(key: Any) -> int:
    """Have a partition cut up while it is in memory. Dask would read it back for each piece."""
    return int(key_split(key) == "shuffle-split")


def by_groupby(
    title: str, senders: Sequence[Any], route: Bag, count: int, lanes: int, after: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """Move the segments of ``senders`` to ``count`` tasks, along the ``Route`` in ``route``.

    ``groupby`` adds dozens of tasks for each of its partitions, so the shuffle has only a few, its
    ``lanes``. Each lane has some consecutive senders, and packs their segments as one shard
    for each label. Dask groups the shards by label, and task ``i`` unpacks its own from the group
    of label ``i % lanes``. So only workers ever hold what each sender has for each receiver.

    Return for each task what takes its segments, and the Bags that those refer to.
    """
    labels = _labels(lanes)
    # They are in a layer of their own, so that a large job does not repeat them in every task.
    shared = data_layer(f"{title} labels", [labels])
    cuts = itertools.pairwise(len(senders) * n // lanes for n in range(lanes + 1))
    tasks = [(_pack, List(*senders[a:b]), *partitions_of(route, shared)) for a, b in cuts]
    packed = layer(f"{title} route", tasks, [*after, route, shared])
    with annotate(priority=_urgency):
        shuffled = packed.groupby(_label, shuffle="tasks", max_branch=_MAX_BRANCH)
    groups = partitions_of(shuffled)
    unpacking = ((groups[n % lanes], n, labels[n % lanes]) for n in range(count))
    return [Task(None, _unpack, *arguments) for arguments in unpacking], [shuffled]


def _deal(outputs: list[Output], route: Route) -> list[tuple[int, list[_Shard]]]:
    return [(0, _pack([outputs], route, [0]))]


def dealt(title: str, outputs: Bag, route: Bag, count: int) -> tuple[list[Any], list[Any]]:
    """Do what ``by_groupby`` does, for a few ``outputs`` that are in one partition."""
    bag = layer(f"{title} route", [(_deal, *partitions_of(outputs, route))], [outputs, route])
    return [Task(None, _unpack, *partitions_of(bag), n, 0) for n in range(count)], [bag]
