"""Estimates of how much memory records take, and batches that are sized by them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from sys import getsizeof
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_POINTER = 8
_FLAT = frozenset({str, int, float, bytes})
# Batches this short stay in the CPU's cache: word count is a sixth slower with 2,000.
# The length is prime, so that the samples drift through any pattern in the data.
_BATCH_LENGTH = 499
_FIELDS = 32


def _sample(items: Sequence[T], count: int) -> Sequence[T]:
    # An odd stride, so that items of two alternating kinds are both seen.
    return items[:: len(items) // count | 1]


def footprint(obj: Any, depth: int = 6) -> int:
    """Estimate the bytes that ``obj`` keeps alive: of every field, and of a few items of a list."""
    kind = type(obj)
    if kind in _FLAT:
        return 0 if kind is int and -5 <= obj <= 256 else getsizeof(obj)
    if obj is None or not depth or callable(obj):
        return 0
    size = getsizeof(obj)
    if kind is tuple and len(obj) == 2:
        return size + footprint(obj[0], depth - 1) + footprint(obj[1], depth - 1)
    if isinstance(obj, tuple | list):
        sample, length = _sample(obj, _FIELDS if len(obj) <= _FIELDS else 4), len(obj)
    elif isinstance(obj, set | frozenset | deque):
        sample, length = list(islice(obj, 4)), len(obj)
    elif isinstance(obj, dict):
        sample, length = [*islice(obj, 1), *islice(obj.values(), _FIELDS)], len(obj) + 1
    elif isinstance(nbytes := getattr(obj, "nbytes", None), int):
        # An array counts only the memory that it owns, and one that was unpickled owns none.
        return max(size, nbytes)
    else:
        slots = [name for cls in kind.__mro__ for name in vars(cls).get("__slots__", ())]
        sample = [getattr(obj, name, None) for name in ("__dict__", *slots)]
        length = len(sample)
    return size + sum([footprint(member, depth - 1) for member in sample]) * length // (
        len(sample) or 1
    )


class Grouped(list[tuple[Any, list[Any]]]):
    """A batch that stands for a pair of each key with each of its values, which came from columns.

    A combining table and a hash shuffle take these, and so handle a key once for many values.
    """

    @property
    def pairs(self) -> int:
        return sum(map(len, map(itemgetter(1), self)))


def pair_count(batch: list[Any]) -> int:
    """Return how many records ``batch`` stands for."""
    return batch.pairs if type(batch) is Grouped else len(batch)


def weigh(items: Sequence[Any]) -> int:
    """Estimate the bytes that a list of records takes in memory."""
    if type(items) is Grouped and items:
        key, values = items[len(items) // 2]
        return len(items) * footprint(key) + items.pairs * weigh(values) // len(values)
    sample = _sample(items, 3)
    return len(items) * (_POINTER + sum(map(footprint, sample)) // (len(sample) or 1))


class Batched(Generic[T]):
    """Items that come in lists already, which ``batched`` hands on as they are."""

    def __init__(self, batches: Iterator[list[T]]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.batches)


def batched(items: Iterable[T], budget: int) -> Iterator[list[T]]:
    """Cut ``items`` into lists, none empty, that each take a small share of ``budget``."""
    if isinstance(items, Batched):
        yield from items.batches
        return
    rest, length, target = iter(items), 8, min(budget // 32, 2**21)
    while batch := list(islice(rest, length)):
        length = max(1, min(_BATCH_LENGTH, length * 8, target * len(batch) // weigh(batch)))
        yield batch
