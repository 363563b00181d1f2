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
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.bag.core import Bag
from dask.base import annotate
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import key_split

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


def mapped(title: str, fn: Callable[[Any], Any], *bags: Bag) -> Bag:
    """Return a Bag with the result of ``fn`` for each partition of ``bags``."""
    return layer(title, [(fn, part) for part in parts(*bags)], bags)


def gathered(title: str, fn: Callable[[Any], Any], bag: Bag) -> Bag:
    """Return a Bag whose one partition is the result of ``fn`` for a list of all of ``bag``'s."""
    return layer(title, [(fn, List(*parts(bag)))], [bag])


def parts(*bags: Bag) -> list[TaskRef]:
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
    return re.sub(r"\W+", "_", title).strip("_") + f"-{uuid.uuid4().hex}"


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

    Those that hold their own bytes are pickled. Dask spills and moves a shard several times, and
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
        return _loaded_shard, (self.label, shares, self.nbytes)


def _loaded_shard(label: int, shares: dict[int, Any], nbytes: int) -> _Shard:
    # A buffer may be a view that would keep all of its neighbours in memory.
    segments = {to: each if isinstance(each, list) else bytes(each) for to, each in shares.items()}
    return _Shard(label, segments, nbytes)


def _pack(
    senders: list[list[Output]], route: Route, labels: Sequence[int], leave_out: Collection[int]
) -> list[_Shard]:
    shards: dict[int, _Shard] = {}
    for target, segments in route.deal(itertools.chain.from_iterable(senders)).items():
        if target not in leave_out:
            label = labels[target % len(labels)]
            shard = shards.setdefault(label, _Shard(label, {}))
            in_memory = all(isinstance(b.data, bytes) for each in segments for b in each.blocks)
            shard.segments[target] = pickle.dumps(segments, 5) if in_memory else segments
            shard.nbytes += sum(segment.__sizeof__() for segment in segments)
    return list(shards.values())


def _unpack(
    groups: Iterable[tuple[int, list[_Shard]]], target: int, label: int, by_foldby: bool
) -> list[Segment]:
    found, segments = dict(groups), list[Segment]()
    if not by_foldby and found.keys() - {label}:
        raise RuntimeError("this version of Dask places the keys of Bag.groupby in another way")
    for shard in found.get(label, ()):
        share = shard.segments.get(target, [])
        segments += pickle.loads(share) if isinstance(share, bytes) else share
    return segments


def _label(shard: _Shard) -> int:
    return shard.label


def _append(shards: list[_Shard], shard: _Shard) -> list[_Shard]:
    shards.append(shard)
    return shards


def _urgency(key: Any) -> int:
    """Have a partition cut up while it is in memory. Dask would read it back for each piece."""
    return int(key_split(key) == "shuffle-split")


def shuffle(
    title: str,
    senders: Sequence[Bag],
    route: Bag,
    count: int,
    width: int,
    by_foldby: bool,
    leave_out: Collection[int],
) -> tuple[Bag, list[Task]]:
    """Move the segments of ``senders`` to ``count`` tasks, along the ``Route`` in ``route``.

    ``groupby`` adds dozens of tasks for each of its partitions, so the shuffle has only ``width``
    of them. Sender ``i`` packs its segments in partition ``i % width``, as one shard for each
    label. Dask groups the shards by label, and task ``i`` unpacks its own from the group of label
    ``i % width``. The tasks in ``leave_out`` get nothing.

    Return the shuffled Bag, and for each task what takes its segments from it.
    """
    labels = tuple(range(width)) if by_foldby else _labels(width)
    # They are in a layer of their own, so that a large job does not repeat them in every task.
    shared = data_layer(f"{title} labels", [labels])
    outputs, common = parts(*senders), parts(route, shared)
    tasks = [(_pack, List(*outputs[i::width]), *common, leave_out) for i in range(width)]
    packed = layer(f"{title} route", tasks, [*senders, route, shared])
    if by_foldby:
        shuffled = packed.foldby(_label, _append, list, operator.add)
        groups = parts(shuffled) * width
    else:
        with annotate(priority=_urgency):
            shuffled = packed.groupby(_label, shuffle="tasks", max_branch=_MAX_BRANCH)
        groups = parts(shuffled)
    return shuffled, [
        Task(None, _unpack, groups[target % width], target, labels[target % width], by_foldby)
        for target in range(count)
    ]
