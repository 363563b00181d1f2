"""Estimates of how much memory records take, and batches that are sized by them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from sys import getsizeof
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_POINTER = 8
_FLAT = frozenset({str, int, float, bytes})
# Batches this short stay in the CPU's cache: word count is a sixth slower with 2,000.
_BATCH_LENGTH = 500


def footprint(obj: Any, depth: int = 6) -> int:
    """Estimate the bytes that ``obj`` keeps alive, from a few members of each container."""
    if obj is None or (type(obj) is int and -5 <= obj <= 256):
        return 0
    size = getsizeof(obj)
    if type(obj) in _FLAT or not depth:
        return size
    if type(obj) is tuple and len(obj) == 2:
        return size + footprint(obj[0], depth - 1) + footprint(obj[1], depth - 1)
    if isinstance(obj, tuple | list):
        sample: Sequence[Any] = obj[:: 1 + len(obj) // 5]
    elif isinstance(obj, set | frozenset):
        sample = list(islice(obj, 3))
    elif isinstance(obj, dict):
        sample = list(islice(obj.items(), 8))
    elif not callable(obj) and type(getattr(obj, "__dict__", None)) is dict:
        return size + footprint(vars(obj), depth - 2 if depth > 2 else 0)
    else:
        return size
    sampled = sum([footprint(member, depth - 1) for member in sample])
    return size + sampled * len(obj) // (len(sample) or 1)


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
    sample = items[:: 1 + len(items) // 3]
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
        length = max(1, min(_BATCH_LENGTH, length * 8, target // (_POINTER + footprint(batch[-1]))))
        yield batch
