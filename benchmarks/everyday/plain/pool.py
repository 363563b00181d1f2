"""A `multiprocessing.Pool`: a range of the input for each core, then a share of the keys."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from multiprocessing import Pool
from typing import Any, NamedTuple
from zlib import crc32

import cloudpickle

from benchmarks.everyday.plain.loop import through
from benchmarks.everyday.plain.steps import Accumulate, Each, Group, Join, Sort, Step, Top, write
from benchmarks.jobs import Pairs
from benchmarks.reading import CORES

Share = Callable[[], Pairs]  # the pairs of one task, worked out wherever it is called

_pool: Any = None


class Parts(NamedTuple):
    """What the workers gave, still pickled, since the parent seldom needs to look."""

    pickles: list[bytes]

    def pairs(self) -> Pairs:
        return chain.from_iterable(map(pickle.loads, self.pickles))


@contextmanager
def started(figures: dict[str, float]) -> Iterator[None]:
    global _pool
    with Pool(CORES) as _pool:
        yield


def _call(task: bytes) -> Any:
    return pickle.loads(task)()


def _in_workers(tasks: Iterable[Callable[[], Any]]) -> list[Any]:
    """cloudpickle carries the lambdas and closures that a program for a pool would have named."""
    return list(_pool.imap(_call, map(cloudpickle.dumps, tasks)))


def _after(share: Share, step: Step) -> Pairs:
    return through(share(), [step])


def _pickled(share: Share) -> bytes:
    return pickle.dumps(list(share()), pickle.HIGHEST_PROTOCOL)


def _written(share: Share, path: str) -> None:
    write(share(), path)


def _scattered(share: Share, step: Group | Accumulate, parts: int) -> list[bytes]:
    """Python's own hash of a string differs between spawned processes."""
    tables: list[dict[Any, Any]] = [{} for _ in range(parts)]
    for key, state in step.to_send(share()):
        tables[crc32(repr(key).encode()) % parts][key] = state
    return [pickle.dumps(table, pickle.HIGHEST_PROTOCOL) for table in tables]


def _reduced(tables: tuple[bytes, ...], step: Group | Accumulate) -> Pairs:
    merge = step.merge
    states = pickle.loads(tables[0])
    for table in tables[1:]:
        for key, state in pickle.loads(table).items():
            states[key] = merge(states[key], state) if key in states else state
    return step.finish(states.items())


def _shares(source: Any, steps: Iterable[Step]) -> list[Share]:
    shares: list[Share]
    if isinstance(source, Parts):
        shares = [partial(pickle.loads, part) for part in source.pickles]
    else:
        shares = [partial(source.pairs, part, CORES) for part in range(CORES)]
    for step in steps:
        if isinstance(step, Each | Join):  # every task gets the whole of a join's other side
            shares = [partial(_after, share, step) for share in shares]
        elif isinstance(step, Sort | Top):  # each task does its own part, and one merges them
            runs = _in_workers(partial(_pickled, partial(_after, s, step)) for s in shares)
            shares = [partial(_after, Parts(runs).pairs, step)]
        else:
            parts = 1 if step.alone else CORES
            sent = _in_workers(partial(_scattered, share, step, parts) for share in shares)
            shares = [partial(_reduced, tables, step) for tables in zip(*sent)]
    return shares


def run(source: Any, steps: Iterable[Step]) -> Parts:
    return Parts(_in_workers(partial(_pickled, share) for share in _shares(source, steps)))


def save(source: Any, steps: Iterable[Step], path: str) -> None:
    os.mkdir(path)
    _in_workers(
        partial(_written, share, os.path.join(path, f"part-{number:05}"))
        for number, share in enumerate(_shares(source, steps))
    )


def collect(held: Parts) -> Pairs:
    return held.pairs()
